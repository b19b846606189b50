"""Handles for removing hooks."""

from clorch._core.hooks import RemovableHandle

__all__ = ["RemovableHandle"]
