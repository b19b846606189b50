"""Explains why a library that was compiled against PyTorch's C++ cannot be imported."""

from __future__ import annotations

import re
import sys
from importlib import machinery
from types import ModuleType

from clorch._core.support.refusals import compiled_extension

# What the dynamic linker says of PyTorch's libraries, or of their symbols.
_ABOUT_PYTORCH = re.compile(r"\blib(torch\w*|c10\w*)\.(so|dylib)|\b_?_ZNK?(2at|3c10|5torch)|\baoti_torch_")


class _ExtensionLoader(machinery.ExtensionFileLoader):
    def create_module(self, spec: machinery.ModuleSpec) -> ModuleType:
        try:
            return super().create_module(spec)
        except ImportError as error:
            if _ABOUT_PYTORCH.search(str(error)):
                raise compiled_extension(spec.name.partition(".")[0], self.path) from None
            raise


def explain_failures() -> None:
    """The hook goes just ahead of Python's own for folders, and differs from it only in that message."""
    hook = machinery.FileFinder.path_hook(
        (_ExtensionLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
    names = [getattr(each, "__qualname__", None) for each in sys.path_hooks]
    if hook.__qualname__ in names:
        sys.path_hooks.insert(len(names) - 1 - names[::-1].index(hook.__qualname__), hook)
        for folder in sys.path:  # An extension may lie right in one of them.
            if type(sys.path_importer_cache.get(folder)) is machinery.FileFinder:
                del sys.path_importer_cache[folder]
