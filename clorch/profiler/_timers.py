"""Named timers."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from clorch._runtime.record import segment
from clorch.profiler._recorder import record_function
from clorch.profiler._table import aligned, duration


class Timing(NamedTuple):
    """Times are in seconds."""

    calls: int
    total: float
    shortest: float
    longest: float


class Timers:
    """`with timers(name):` times a block, and `@timers(name)` a function. `timers[name]` gives the figures.

    A timer finishes all pending work when it starts and when it stops, so each block becomes a program of its own.
    """

    def __init__(self) -> None:
        self._timings: dict[str, Timing] = {}
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        segment.synchronize()
        start = time.perf_counter()
        with record_function(name):
            yield
            segment.synchronize()
        seconds = time.perf_counter() - start
        with self._lock:
            calls, total, shortest, longest = self._timings.get(name, (0, 0.0, seconds, seconds))
            self._timings[name] = Timing(calls + 1, total + seconds, min(shortest, seconds), max(longest, seconds))

    def __getitem__(self, name: str) -> Timing:
        return self._timings[name]

    def report(self) -> str:
        """A table, with the largest total first."""
        rows = []
        for name, timing in sorted(self._timings.items(), key=lambda item: -item[1].total):
            seconds = (timing.total, timing.total / timing.calls, timing.shortest, timing.longest)
            rows.append([name, str(timing.calls), *(duration(each * 1e6) for each in seconds)])
        return "\n".join(aligned(["Timer", "Calls", "Total", "Mean", "Shortest", "Longest"], rows))
