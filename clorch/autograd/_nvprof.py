"""Reads the database that `nvprof` writes for a program which ran under PyTorch's `emit_nvtx`."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from typing import Any

from clorch.profiler._events import EventList, FunctionEvent

# A range is two markers with one id, of which only the first has a name.
_RANGES = """
    SELECT opening.id, names.value, opening.timestamp, closing.timestamp
    FROM CUPTI_ACTIVITY_KIND_MARKER opening
    JOIN CUPTI_ACTIVITY_KIND_MARKER closing ON closing.id = opening.id AND closing.name = 0
    JOIN StringTable names ON names._id_ = opening.name
    WHERE opening.name != 0
"""
_LAUNCHES = """
    SELECT names.value, kernel.end - kernel.start
    FROM CUPTI_ACTIVITY_KIND_RUNTIME launch
    JOIN CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL kernel ON kernel.correlationId = launch.correlationId
    JOIN StringTable names ON names._id_ = kernel.name
    WHERE launch.start > ? AND launch.end < ?
"""


class EnforceUnique:
    """Raises if it sees a key twice."""

    def __init__(self) -> None:
        self.seen: set[tuple[Any, ...]] = set()

    def see(self, *key: Any) -> None:
        if key in self.seen:
            raise RuntimeError(f"{key} was seen twice")
        self.seen.add(key)


def parse_nvprof_trace(path: str | os.PathLike[str]) -> list[FunctionEvent]:
    """An event for each range, with the kernels that were launched in it."""
    events, unique = [], EnforceUnique()
    with contextlib.closing(sqlite3.connect(path)) as database:
        for number, name, start, end in database.execute(_RANGES).fetchall():
            unique.see(number)
            events.append(event := FunctionEvent(number, name, 0, start, end, node_id=0))
            for kernel, duration in database.execute(_LAUNCHES, (start, end)):
                event.append_kernel(kernel, 0, duration)
    return sorted(events, key=lambda event: event.time_range.start)


def load_nvprof(path: str | os.PathLike[str]) -> EventList:
    return EventList(parse_nvprof_trace(path))
