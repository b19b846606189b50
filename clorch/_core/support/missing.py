"""What a module does about a name that it has not defined."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import PathFinder
from types import FrameType
from typing import Any

from clorch._runtime.system.naming import other_names, rename_member, stands_in


def missing_names(module: str, lazy: Mapping[str, str] | None = None) -> Callable[[str], Any]:
    """A module-level `__getattr__`. `lazy` maps each name that loads on first use to the submodule that provides it.

    The public modules that a package has imported by now get one too.
    """

    def __getattr__(name: str) -> Any:
        if lazy is None or name not in lazy:
            asker = sys._getframe().f_back
            if not _may_be_listed(module, name, asker):
                raise AttributeError(f"module '{known_as(module)}' has no attribute '{name}'")
            found = importlib.import_module("clorch._compat.lookup").find(module, name, asker)
        else:
            home = importlib.import_module(f"{module}.{lazy[name]}")
            found = home if lazy[name] == name else getattr(home, name)
        if stands_in():
            rename_member(module, name, found)
        setattr(sys.modules[module], name, found)
        return found

    _share_with_submodules(module)
    return __getattr__


def known_as(module: str) -> str:
    return (module, *other_names(module))[-1]


def _may_be_listed(module: str, name: str, asker: FrameType | None) -> bool:
    """Python's imports probe for names all the time, which is no reason to read the tables."""
    function = asker and asker.f_code.co_name
    if name == "__path__":  # Listed modules may lie beneath one that is no package here.
        return function in ("_find_and_load_unlocked", "find_spec")
    if name == "__all__":  # `import *` must bring torchvision's refused models too.
        return module.startswith("clorch.vision.")
    if function == "_handle_fromlist" and PathFinder.find_spec(f"{module}.{name}", sys.modules[module].__path__):
        return False
    return not name[:2] == name[-2:] == "__"


def _share_with_submodules(package: str) -> None:
    members = getattr(sys.modules.get(package), "__dict__", {})
    for name in list(members) if "__path__" in members else ():
        inner = None if name.startswith("_") else sys.modules.get(f"{package}.{name}")
        if inner is not None and "__getattr__" not in vars(inner):
            vars(inner)["__getattr__"] = missing_names(f"{package}.{name}")
