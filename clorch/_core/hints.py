"""Speed hints. They are checked and remembered, but XLA sizes its own thread pools."""

from __future__ import annotations

import os
from typing import Any

from clorch._core.checks import integer

_given: dict[str, Any] = {}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _thread_count(count: Any, function: str) -> int:
    if isinstance(count, bool | float) or not hasattr(count, "__index__") or count < 1:
        raise RuntimeError(f"{function} expects a positive integer, but got {count!r}")
    return integer(count, "count")


def set_num_threads(count: int, /) -> None:
    _given["threads"] = _thread_count(count, "set_num_threads")


def get_num_threads() -> int:
    return _given.get("threads") or _threads_in_environment() or cores()


def _threads_in_environment() -> int:
    counts = (os.environ.get(name, "") for name in ("MKL_NUM_THREADS", "OMP_NUM_THREADS"))
    return next((int(count) for count in counts if count.isdecimal()), 0)


def set_num_interop_threads(count: int, /) -> None:
    _given["interop threads"] = _thread_count(count, "set_num_interop_threads")


def get_num_interop_threads() -> int:
    return _given.get("interop threads") or cores()


def set_flush_denormal(mode: bool, /) -> bool:
    """Return False, which says that the choice is not available: XLA always flushes on the CPU, and NumPy never."""
    if not isinstance(mode, bool):
        raise RuntimeError(f"set_flush_denormal expects a bool, but got {type(mode).__name__}")
    return False
