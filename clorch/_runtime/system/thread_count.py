"""How many threads a computation may use."""

from __future__ import annotations

import functools
import os

chosen: int | None = None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def allowed() -> int:
    return chosen or _in_environment() or cores()


def for_xla() -> int | None:
    """None if XLA's own choice stands, as it does when its own variable is set."""
    return chosen or (None if _sizes_itself() else _in_environment())


@functools.cache
def _sizes_itself() -> bool:
    return "PJRT_NPROC" in os.environ


@functools.cache
def _in_environment() -> int | None:
    # OpenMP takes a list, of which the first is for the outermost level.
    counts = (os.environ.get(name, "").partition(",")[0].strip() for name in ("MKL_NUM_THREADS", "OMP_NUM_THREADS"))
    return next((int(count) for count in counts if count.isdecimal() and int(count)), None)
