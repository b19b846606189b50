"""The classes of a profile's events."""

from __future__ import annotations

from clorch._core.support.missing import missing_names
from clorch.profiler._events import EventList, FunctionEvent, FunctionEventAvg, Interval, Kernel

__all__ = ["EventList", "FunctionEvent", "FunctionEventAvg", "Interval", "Kernel"]

__getattr__ = missing_names(__name__)
