"""Finds the source of installed modules, without importing any."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import importlib.util
import re
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from typing import NamedTuple

_TOP_LEVEL = re.compile(r"^(\w+)(?:/|\.py,)", re.MULTILINE)
_LINKED = re.compile(rb"lib(torch(_cpu|_python)?|c10)\.(so|dylib)")


class Place(NamedTuple):
    module: str
    file: str | None
    """A namespace package has none."""
    folders: tuple[str, ...] | None
    """Only a package has these."""

    def needs_pytorch_itself(self) -> bool:
        """Whether this is an extension that links to PyTorch. Such a file names its libraries near its start."""
        if self.file is None or not self.file.endswith(tuple(EXTENSION_SUFFIXES)):
            return False
        with contextlib.suppress(OSError), open(self.file, "rb") as extension:
            return _LINKED.search(extension.read(2**24)) is not None
        return False


class Installed:
    @functools.cached_property
    def _unrelated(self) -> set[str]:
        """The packages of distributions whose description and requirements never mention PyTorch, such as NumPy."""
        packages: dict[bool, set[str]] = {False: set(), True: set()}
        for distribution in importlib.metadata.distributions():
            try:
                described, files = (distribution.read_text(name) or "" for name in ("METADATA", "RECORD"))
            except (OSError, ValueError):
                continue
            packages["torch" in described.lower()].update(_TOP_LEVEL.findall(files))
        return packages[False] - packages[True]

    def package(self, name: str, beside: str) -> Place | None:
        """A top-level module that may use PyTorch. As for a script, the folder `beside` it comes first."""
        if name in sys.stdlib_module_names or name == "clorch":
            return None
        own = PathFinder.find_spec(name, [beside])
        if own is not None and own.origin:
            return _place(name, own)
        if name in self._unrelated:
            return None
        try:
            return _place(name, importlib.util.find_spec(name) or own)
        except (ImportError, ValueError):
            return None

    def inside(self, package: Place, name: str) -> Place | None:
        if not package.folders or not name.isidentifier():
            return None
        # By its last part alone, since a namespace package would look for its parent among the imported modules.
        return _place(f"{package.module}.{name}", PathFinder.find_spec(name, package.folders))


def _place(module: str, spec: ModuleSpec | None) -> Place | None:
    if spec is None:
        return None
    folders = spec.submodule_search_locations
    return Place(module, spec.origin if spec.has_location else None, None if folders is None else tuple(folders))
