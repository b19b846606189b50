"""Hints about the order in which `einsum` contracts its operands."""

from contextlib import AbstractContextManager
from typing import Any

from clorch._core.support.missing import missing_names
from clorch.backends._flags import flags_within, replace_flags

__all__ = ["enabled", "flags", "is_available", "set_flags", "strategy"]

enabled = True
strategy = "auto"


def is_available() -> bool:
    """JAX depends on the opt_einsum package."""
    return True


def set_flags(_enabled: bool | None = None, _strategy: str | None = None) -> tuple[Any, ...]:
    return replace_flags(__name__, enabled=_enabled, strategy=_strategy)


def flags(enabled: bool | None = None, strategy: str | None = None) -> AbstractContextManager[None]:
    return flags_within(__name__, enabled=enabled, strategy=strategy)


__getattr__ = missing_names(__name__)
