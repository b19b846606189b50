"""Whether the code that this thread is running stands for a script, for a trace, or for plain Python."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

SCRIPT = object()


class _ThisThread(threading.local):
    # None, `SCRIPT`, or the reads of a trace.
    within: Any = None


this_thread = _ThisThread()


@contextlib.contextmanager
def running_as(within: Any) -> Iterator[None]:
    outer, this_thread.within = this_thread.within, within
    try:
        yield
    finally:
        this_thread.within = outer


def is_scripting() -> bool:
    return this_thread.within is SCRIPT


def is_tracing() -> bool:
    return this_thread.within not in (None, SCRIPT)
