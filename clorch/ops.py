"""Operators by namespace: PyTorch's in `aten`, and those that `torch.library` has defined."""

from __future__ import annotations

import os
import sys
from typing import Any, NoReturn

from clorch._core.support.refusals import compiled_extension
from clorch._dispatching import namespaces
from clorch._dispatching.namespaces import aten

__all__ = ["aten"]


def load_library(path: str | os.PathLike[str]) -> NoReturn:
    if not os.path.exists(str(path)):  # Libraries try optional extensions, and expect this.
        raise OSError(f"There is no library at {path}. clorch could not run a PyTorch extension anyway")
    raise compiled_extension(sys._getframe(1).f_globals.get("__name__", "").partition(".")[0], os.fspath(path))


def __getattr__(name: str) -> Any:
    """As in PyTorch, every namespace exists, and is empty until an operator is defined in it."""
    if name.startswith("__"):
        raise AttributeError(f"module 'torch.ops' has no attribute '{name}'")
    return globals().setdefault(name, namespaces.namespace(name))
