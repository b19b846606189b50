"""The error for a name that a module lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def missing_names(module: str) -> Callable[[str], Any]:
    """A module-level `__getattr__`."""

    def __getattr__(name: str) -> Any:
        raise AttributeError(
            f"module '{module.replace('clorch', 'torch', 1)}' has no attribute '{name}'. "
            "If PyTorch has it, clorch does not provide it yet"
        )

    return __getattr__
