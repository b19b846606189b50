"""The import hooks that give each of clorch's modules a second name under `torch` or `torchvision`."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from clorch._core.support.renamed import is_stand_in

_SHIM = str(Path(__file__).parent / "shim")
_PACKAGE_PARENT = str(Path(__file__).parents[3])
_OWN_PACKAGES = {"torch": "clorch", "torchvision": "clorch.vision"}


def install() -> None:
    """Make `torch` mean clorch, and `torchvision` clorch.vision, here and in the Python processes started from here."""
    imported = sys.modules.get("torch")
    if imported is not None and imported is not sys.modules["clorch"]:
        raise RuntimeError(
            f"clorch.install() came too late: {imported!r} is already imported. "
            "Restart the interpreter, and call it before anything imports torch"
        )
    if _aliases not in sys.meta_path:
        sys.meta_path.insert(0, _aliases)
        sys.meta_path.append(_Missing())
    _alias_loaded_modules()
    _reach_children()


def own_name(name: str) -> str:
    """The name in clorch of a module under `torch` or `torchvision`. Other names are unchanged."""
    package, dot, rest = name.partition(".")
    return _OWN_PACKAGES.get(package, package) + dot + rest


def _other_names(own: str) -> list[str]:
    """What a module of clorch is also called, with the name that users know last."""
    packages = _OWN_PACKAGES.items()
    return [alias + own.removeprefix(package) for alias, package in packages if f"{own}.".startswith(f"{package}.")]


def _alias_loaded_modules() -> None:
    # Importing a submodule binds it in its parent. Done a second time under the alias, that would displace a
    # function that shares the submodule's name.
    for name, module in list(sys.modules.items()):
        if name.startswith("clorch") and not is_stand_in(getattr(module, "__spec__", None)):
            sys.modules.update(dict.fromkeys(_other_names(name), module))


def _reach_children() -> None:
    """A subprocess reads PYTHONPATH, and multiprocessing hands its children `sys.path`."""
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry != _SHIM]
    os.environ["PYTHONPATH"] = os.pathsep.join([_SHIM, *others] if others != [""] else [_SHIM])
    if _SHIM not in sys.path:
        sys.path.insert(0 if sys.flags.safe_path else 1, _SHIM)
    if _PACKAGE_PARENT not in sys.path:
        sys.path.append(_PACKAGE_PARENT)


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        own = importlib.util.find_spec(own_name(name)) if own_name(name) != name else None
        if own is None or is_stand_in(own):  # Those names are only for pickles, which never spell them with `torch`.
            return None
        alias = ModuleSpec(name, self, origin=own.origin)
        alias.submodule_search_locations = own.submodule_search_locations
        return alias

    def exec_module(self, module: ModuleType) -> None:
        # An import yields whatever is in sys.modules afterwards, so `module` is only a placeholder.
        importlib.import_module(own_name(module.__name__))
        _alias_loaded_modules()


class _Missing(importlib.abc.MetaPathFinder):
    """The last finder. It explains why an import from clorch is about to fail."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        names = _other_names(own_name(name))
        # `importlib.util.find_spec` only asks, and must get None.
        if names and sys._getframe(2).f_code.co_name != "find_spec":
            raise ModuleNotFoundError(
                f"No module or name '{names[-1]}'. If PyTorch has it, clorch does not provide it yet",
                name=names[-1],
            )


_aliases = _Aliases()
