"""Operators by namespace: PyTorch's in `aten`, and those that `torch.library` has defined."""

from __future__ import annotations

from typing import Any

from clorch._core.support.refusals import refusal
from clorch._dispatching import namespaces
from clorch._dispatching.namespaces import aten

__all__ = ["aten"]

load_library = refusal("ops.load_library", "it is compiled against PyTorch, and clorch cannot run it")


def __getattr__(name: str) -> Any:
    """As in PyTorch, every namespace exists, and is empty until an operator is defined in it."""
    if name.startswith("__"):
        raise AttributeError(f"module 'torch.ops' has no attribute '{name}'")
    return globals().setdefault(name, namespaces.namespace(name))
