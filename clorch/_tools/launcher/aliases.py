"""The import hooks that give each of clorch's modules a second name under `torch` or `torchvision`."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from clorch._core.support.renamed import is_stand_in
from clorch._runtime.system.naming import other_names, own_name, rename_declared, rename_module
from clorch._tools.launcher import extensions

SHIM = str(Path(__file__).parent / "shim")
_PACKAGE_PARENT = str(Path(__file__).parents[3])


def install() -> None:
    """Make `torch` mean clorch, and `torchvision` clorch.vision, here and in the Python processes started from here."""
    stand_in()
    _reach_children()


def stand_in() -> None:
    """The same for this process alone, which is enough in an activated environment."""
    imported = sys.modules.get("torch")
    if imported is not None and imported is not sys.modules["clorch"]:
        raise RuntimeError(
            f"clorch.install() came too late: {imported!r} is already imported. "
            "Restart the interpreter, and call it before anything imports torch"
        )
    if _aliases not in sys.meta_path:
        sys.meta_path.insert(0, _aliases)
        sys.meta_path.append(_Missing())
        extensions.explain_failures()
    for name, module in list(sys.modules.items()):
        if name.startswith("clorch") and other_names(name) and not is_stand_in(getattr(module, "__spec__", None)):
            _adopt(name, module)
    rename_declared()


def _adopt(own: str, module: ModuleType) -> None:
    # Importing a submodule binds it in its parent. Done a second time under the alias, that would displace a
    # function that shares the submodule's name. So every alias is there as soon as its module is.
    sys.modules.update(dict.fromkeys(other_names(own), module))
    rename_module(own, module)


def _reach_children() -> None:
    """A subprocess reads PYTHONPATH, and multiprocessing hands its children `sys.path`."""
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry != SHIM]
    os.environ["PYTHONPATH"] = os.pathsep.join([SHIM, *others] if others != [""] else [SHIM])
    if SHIM not in sys.path:
        sys.path.insert(0 if sys.flags.safe_path else 1, SHIM)
    if _PACKAGE_PARENT not in sys.path:
        sys.path.append(_PACKAGE_PARENT)


class _AdoptingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _adopt(self.name, sys.modules.get(self.name, module))


class _Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith("clorch."):
            return _adopting(PathFinder.find_spec(name, path))
        own = importlib.util.find_spec(own_name(name)) if own_name(name) != name else None
        if own is None or is_stand_in(own):  # Those names are only for pickles, which never spell them with `torch`.
            return None
        alias = ModuleSpec(name, self, origin=own.origin)
        alias.submodule_search_locations = own.submodule_search_locations
        return alias

    def exec_module(self, module: ModuleType) -> None:
        # An import yields whatever is in sys.modules afterwards, so `module` is only a placeholder.
        own = own_name(module.__name__)
        loaded = importlib.import_module(own)
        if sys.modules.get(module.__name__) is not loaded:  # It has no source file, or is part of a circle.
            sys.modules.update(dict.fromkeys(other_names(own), loaded))
            if not isinstance(getattr(loaded, "__loader__", None), _AdoptingLoader):
                rename_module(own, loaded)

    def get_code(self, name: str) -> CodeType | None:
        """For `python -m torch.distributed.run`."""
        own: Any = importlib.util.find_spec(own_name(name))
        return own.loader.get_code(own.name) if hasattr(own.loader, "get_code") else None


def _adopting(spec: ModuleSpec | None) -> ModuleSpec | None:
    if spec is None or type(spec.loader) is not SourceFileLoader:
        return None
    spec.loader = _AdoptingLoader(spec.name, spec.loader.path)
    return spec


class _Missing(importlib.abc.MetaPathFinder):
    """The last finder. It explains why an import from clorch is about to fail."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        names, caller = other_names(own_name(name)), sys._getframe(2)
        # `importlib.util.find_spec` only asks, and must get None.
        if names and caller.f_code.co_name != "find_spec":
            kind = ImportError if _is_after_from(caller) else ModuleNotFoundError
            raise kind(
                f"No module or name '{names[-1]}'. If PyTorch has it, clorch does not provide it yet", name=names[-1]
            )


def _is_after_from(frame: FrameType | None) -> bool:
    """In `from torch import name`, Python would swallow a ModuleNotFoundError and its explanation."""
    while frame is not None and frame.f_code.co_filename == "<frozen importlib._bootstrap>":
        if frame.f_code.co_name == "_handle_fromlist":
            return True
        frame = frame.f_back
    return False


_aliases = _Aliases()
