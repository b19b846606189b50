"""OpenMP, which XLA does not use."""

from clorch._core.support.missing import missing_names

__all__ = ["is_available"]


def is_available() -> bool:
    return False


__getattr__ = missing_names(__name__)
