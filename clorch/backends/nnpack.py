"""NNPACK's convolutions, which clorch does not call. The switch is a hint."""

from contextlib import AbstractContextManager

from clorch._core.support.missing import missing_names
from clorch.backends._flags import flags_within, replace_flags

__all__ = ["flags", "is_available", "set_flags"]

_enabled = True


def is_available() -> bool:
    return False


def set_flags(_enabled: bool) -> tuple[bool, ...]:
    return replace_flags(__name__, _enabled=_enabled)


def flags(enabled: bool = False) -> AbstractContextManager[None]:
    return flags_within(__name__, _enabled=enabled)


__getattr__ = missing_names(__name__)
