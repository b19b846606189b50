"""PyTorch's private names, its other paths to what clorch has, and the names that only refuse.

Tables say what each module holds beyond its source. They are read when a module or a name is first not found.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType


def install() -> None:
    sys.meta_path.append(_ListedModules())  # Last, so that a real module always wins.


class _ListedModules:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("clorch.") or name.startswith(__name__):
            return None
        return importlib.import_module("clorch._compat.lookup").spec_of(name)
