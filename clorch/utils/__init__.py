"""Data loading, hooks and other utilities."""

from clorch._core.missing import missing_names

__getattr__ = missing_names(__name__)
