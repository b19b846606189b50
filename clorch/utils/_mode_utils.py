"""The block in which nothing is dispatched."""

from clorch._core.support.missing import missing_names
from clorch._dispatching.modes import no_dispatch

__all__ = ["no_dispatch"]

__getattr__ = missing_names(__name__)
