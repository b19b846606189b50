"""The names that a model's state has without the steps that wrappers add."""

from __future__ import annotations

from typing import Any

from clorch.nn.parallel import DistributedDataParallel

# The children in which `compile`, activation checkpointing and the first FSDP keep a module.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def _children(module: Any) -> dict[str, Any]:
    return getattr(module, "_modules", {})


def _owner(module: Any, step: str, modifiers: str) -> Any:
    """The module that has `step`. Some leave a child out of their keys, and say which by their method `modifiers`."""
    while step not in (children := _children(module)):
        stated = getattr(module, modifiers)().get(step) if hasattr(type(module), modifiers) else None
        hidden = next((name for name in (stated, *_WRAPPED) if name in children), None)
        if hidden is None:
            break
        module = children[hidden]
    return module


def plain_name(model: Any, key: str, modifiers: str) -> str:
    kept = []
    for step in key.split("."):
        model = _owner(model, step, modifiers)
        if step not in _WRAPPED and not (isinstance(model, DistributedDataParallel) and step == "module"):
            kept.append(step)
        model = _children(model).get(step)
    return ".".join(kept)
