"""Handles for removing hooks."""

from clorch._core.support.missing import missing_names
from clorch._core.tape.hooks import RemovableHandle

__all__ = ["RemovableHandle"]


__getattr__ = missing_names(__name__)
