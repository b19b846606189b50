"""Handles for removing hooks."""

from clorch._core.tape.hooks import RemovableHandle

__all__ = ["RemovableHandle"]
