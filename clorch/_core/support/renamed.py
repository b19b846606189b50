"""Serves the module names that pickles from clorch 0.1.0 hold, from where their contents are now."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any

_FUNCTIONAL = """
    activation adaptive_pooling added_losses attention bags chunking classification convolution distance dropout
    embedding gates grid grouped instance_normalization likelihood linear multi_head normalization padding patches
    pooling ranking recurrence regression resampling scaled sequence_loss softmax transposed_convolution
    unpooling
"""
# Only modules that define a public object, or a part of one. `_ops` stands for the modules inside it too.
_MOVED = {
    "_asarray": "storage._asarray",
    "_core.generator": "_core.settings.generator",
    "_core.graph": "_core.tape.graph",
    "_core.hints": "_core.settings.thread_settings",
    "_core.hooks": "_core.tape.hooks",
    "_core.limits": "_core.support.limits",
    "_core.overriding": "_core.dispatch.overriding",
    "_core.precision": "_core.settings.precision",
    "_core.printing": "_core.tensor.printing",
    "_core.size": "_core.tensor.size",
    "_core.versions": "_core.support.versions",
    "_execution": "_core.settings.execution",
    "_explain": "_tools.explain",
    "_launcher": "_tools.launcher",
    "_launcher.aliases": "_tools.launcher.aliases",
    "_notebook": "_tools.notebook",
    "_ops": "_operators",
    "_pickling": "storage._pickling",
    "_runtime.devices": "_runtime.ir.devices",
    "_runtime.dtypes": "_runtime.ir.dtypes",
    "_runtime.segment": "_runtime.record.segment",
    "_storage_methods": "storage._tensor_methods",
    "_streams": "accelerator._streams",
    "_symbolic": "compiler._symbolic",
    "utils._pytree._nodes": "_core.support.tree_nodes",
} | {f"nn.functional._{name}": f"_operators.neural.{name}" for name in _FUNCTIONAL.split()}
# Modules that still exist, with the names that left each and their new home.
_SPLIT = {
    "clorch._core.tensor": (["Tensor"], "clorch._core.tensor.base"),
    "clorch.func._derivatives": (["jvp", "linearize"], "clorch.func._forward"),
}


def install() -> None:
    # A stand-in comes last, so that a real module always wins.
    sys.meta_path[:] = [_SplitModules(), *sys.meta_path, _MovedModules()]
    for name in _SPLIT.keys() & sys.modules.keys():
        _completed(sys.modules[name])


def new_home(module: str) -> str | None:
    """What a module is called now, or None if it has not moved."""
    if module.startswith("clorch._ops."):
        return f"{new_home('clorch._ops')}{module.removeprefix('clorch._ops')}"
    package, _, inner = module.partition(".")
    return f"clorch.{_MOVED[inner]}" if package == "clorch" and inner in _MOVED else None


def is_stand_in(spec: ModuleSpec | None) -> bool:
    return spec is not None and isinstance(spec.loader, _MovedModules)


def _completed(module: ModuleType) -> ModuleType:
    names, home = _SPLIT[module.__name__]

    def __getattr__(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module '{module.__name__}' has no attribute '{name}'")
        return getattr(importlib.import_module(home), name)

    vars(module)["__getattr__"] = __getattr__
    return module


class _SplitModules:
    """Finds what Python would, and adds the names that left."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _SPLIT else None
        if spec is not None:
            vars(spec.loader)["create_module"] = lambda spec: _completed(ModuleType(spec.name))
        return spec


class _MovedModules:
    """Finds and loads stand-ins."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        home = new_home(name)
        if home is None or _is_from_import() or importlib.util.find_spec(home) is None:
            return None
        return ModuleSpec(name, self, loader_state=home, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        # A `__getattr__` would not do, as it is never asked for a method such as `__repr__`.
        home = importlib.import_module(module.__spec__.loader_state)
        vars(module).update(vars(home) | vars(module))
        _keep_out_of_parent(module)


def _is_from_import() -> bool:
    """Whether this is `from torch import _ops`, which asks for clorch's name but means PyTorch's module."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_filename.startswith("<frozen importlib"):
        if frame.f_code.co_name == "_handle_fromlist":
            return True
        frame = frame.f_back
    return False


def _keep_out_of_parent(stand_in: ModuleType) -> None:
    """An import ends by binding the module in its parent. Have the parent ignore that one assignment."""
    parent = sys.modules[stand_in.__name__.rpartition(".")[0]]
    usual: Any = type(parent)

    def __setattr__(self: ModuleType, name: str, value: Any) -> None:
        if isinstance(value, ModuleType) and is_stand_in(value.__spec__):
            ModuleType.__setattr__(self, "__class__", usual)
        else:
            usual.__setattr__(self, name, value)

    parent.__class__ = type(usual.__name__, (usual,), {"__setattr__": __setattr__})
