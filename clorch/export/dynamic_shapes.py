"""Sizes that may vary."""

from clorch._core.support.missing import missing_names
from clorch._exporting.dimensions import Dim

__all__ = ["Dim", "dims"]


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    return tuple(Dim(name, min=min, max=max) for name in names)


__getattr__ = missing_names(__name__)
