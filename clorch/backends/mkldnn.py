"""oneDNN's tensor layout, which clorch does not have."""

from clorch._core.missing import missing_names

__all__ = ["deterministic", "enabled", "is_available"]

enabled = True
deterministic = False


def is_available() -> bool:
    return False


__getattr__ = missing_names(__name__)
