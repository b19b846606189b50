"""Serves the module names that pickles from clorch 0.1.0 hold, from where their contents are now."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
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
    "_core.graph": "_core.tape.node",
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
    "_ops.arranging.strided_only": "_operators.arranging.sparse_forms",
    "_pickling": "storage._pickling",
    "_runtime.devices": "_runtime.ir.devices",
    "_runtime.dtypes": "_runtime.ir.dtypes",
    "_runtime.segment": "_runtime.record.segment",
    "_storage_methods": "storage._tensor_methods",
    "_streams": "accelerator._streams",
    "_symbolic": "compiler._symbolic",
    "utils._pytree._nodes": "_core.support.tree_nodes",
    "vision.models._registry": "vision.models._api",
} | {f"nn.functional._{name}": f"_operators.neural.{name}" for name in _FUNCTIONAL.split()}
# For a module that was split, where its other names went.
_SPLIT_OFF = {"clorch._operators.neural.classification": "clorch._operators.neural.linear_loss"}


def install() -> None:
    sys.meta_path.append(_MovedModules())  # Last, so that a real module always wins.


def new_home(module: str) -> str | None:
    """What a module is called now, or None if it has not moved."""
    package, _, inner = module.partition(".")
    if module.startswith("clorch._ops.") and inner not in _MOVED:
        return f"{new_home('clorch._ops')}{module.removeprefix('clorch._ops')}"
    return f"clorch.{_MOVED[inner]}" if package == "clorch" and inner in _MOVED else None


def is_stand_in(spec: ModuleSpec | None) -> bool:
    return spec is not None and isinstance(spec.loader, _MovedModules)


def names_that_left(module: str, home: str, *names: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module that still exists."""

    def __getattr__(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module '{module}' has no attribute '{name}'")
        return getattr(importlib.import_module(home), name)

    return __getattr__


class _MovedModules:
    """Finds and loads stand-ins."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        home = new_home(name)
        if home is None or importlib.util.find_spec(home) is None:
            return None
        return ModuleSpec(name, self, loader_state=home, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        # A `__getattr__` would not do, as it is never asked for a method such as `__repr__`.
        home = module.__spec__.loader_state
        for source in filter(None, (home, _SPLIT_OFF.get(home))):
            vars(module).update(vars(importlib.import_module(source)) | vars(module))
