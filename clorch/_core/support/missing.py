"""What a module does about a name that it has not defined."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any


def missing_names(module: str, lazy: Mapping[str, str] | None = None) -> Callable[[str], Any]:
    """A module-level `__getattr__`. `lazy` maps each name that loads on first use to the submodule that provides it.

    The public modules that a package has imported by now get one too.
    """

    def __getattr__(name: str) -> Any:
        if name.startswith("__") and name.endswith("__") and name not in (lazy or ()):
            raise AttributeError(f"module '{known_as(module)}' has no attribute '{name}'")
        if lazy is None or name not in lazy:
            found = importlib.import_module("clorch._compat.lookup").find(module, name, sys._getframe().f_back)
        else:
            home = importlib.import_module(f"{module}.{lazy[name]}")
            found = home if lazy[name] == name else getattr(home, name)
        setattr(sys.modules[module], name, found)
        return found

    _share_with_submodules(module)
    return __getattr__


def known_as(module: str) -> str:
    return module.replace("clorch.vision", "torchvision").replace("clorch", "torch", 1)


def _share_with_submodules(package: str) -> None:
    members = getattr(sys.modules.get(package), "__dict__", {})
    for name in list(members) if "__path__" in members else ():
        inner = None if name.startswith("_") else sys.modules.get(f"{package}.{name}")
        if inner is not None and "__getattr__" not in vars(inner):
            vars(inner)["__getattr__"] = missing_names(f"{package}.{name}")
