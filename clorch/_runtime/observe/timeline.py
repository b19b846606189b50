"""Where the executors report what they spend time on, while a profiler listens."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from clorch._runtime.ir.program import Program

# It gets what was done ("trace", "compile", "load", "run" or "run op by op"), the program, the start and the end.
listener: Callable[[str, Program, float, float], None] | None = None


def report(deed: str, program: Program, start: float) -> None:
    if listener is not None:
        listener(deed, program, start, time.perf_counter())


@contextlib.contextmanager
def span(deed: str, program: Program) -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        report(deed, program, start)
