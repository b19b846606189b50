"""Rearranges the pool of threads that XLA's CPU programs share: their floating-point mode, and how many work."""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
import time
from typing import Any, NamedTuple

from clorch._runtime.execute import ffi

# How long a visited thread waits for the others, at each attempt. A busy one may be waiting for it in turn.
_PATIENCE_SECONDS = [0.05 * 2**attempt for attempt in range(10)]
_SECONDS_TO_LEAVE = 2e-5
# More than a `fenv_t` or a `sem_t` takes anywhere.
_OPAQUE_BYTES = 128

_libc = ctypes.PyDLL("ucrtbase" if os.name == "nt" else None)


def _present_mode() -> Any:
    mode = ctypes.create_string_buffer(_OPAQUE_BYTES)
    _libc.fegetenv(mode)
    return mode


_PYTHONS_MODE = _present_mode()


def keep_subnormals() -> None:
    """On this thread."""
    _libc.fesetenv(_PYTHONS_MODE)


class Arrangement(NamedTuple):
    keeps_subnormals: bool
    # How many threads may work, or None for all.
    working: int | None


AS_FOUND = Arrangement(False, None)
present = AS_FOUND

_lock = threading.Lock()


def arrange(pool: ffi.Pool, wanted: Arrangement) -> None:
    global present
    with _lock:
        if wanted == present:
            return
        _parking.release()
        if wanted.keeps_subnormals == present.keeps_subnormals or _Visit(pool, wanted.keeps_subnormals).succeeds():
            _parking.park(pool, 0 if wanted.working is None else pool.size() - wanted.working)
            present = wanted


class _Visit:
    """Sets the mode of each thread. A thread waits for the others, which leaves the remaining tasks to them."""

    latest: _Visit

    def __init__(self, pool: ffi.Pool, keeps_subnormals: bool) -> None:
        self.pool, self.size = pool, pool.size()
        # The program that gives the pool back is compiled as other JAX code is, so its thread has XLA's own mode.
        self.mode = _PYTHONS_MODE if keeps_subnormals else _present_mode()
        self.visited: set[int] = set()
        self.complete, self.patience = threading.Event(), 0.0
        self.unfinished = 0

    def succeeds(self) -> bool:
        _Visit.latest = self
        for patience in _PATIENCE_SECONDS if self.size else ():
            self.patience = patience
            for _ in range(self.size):
                self.unfinished += 1
                self.pool.schedule(_arrive)
            if self.complete.wait(2 * self.patience):
                break
        # Python would kill a thread that is still in a task at exit, and XLA would then wait for it for ever.
        while self.complete.is_set() and self.unfinished:
            time.sleep(_SECONDS_TO_LEAVE)
        return len(self.visited) >= self.size


@ffi.Task
def _arrive(_: Any) -> None:
    visit = _Visit.latest
    _libc.fesetenv(visit.mode)
    visit.visited.add(threading.get_ident())
    if len(visit.visited) >= visit.size:
        visit.complete.set()
    visit.complete.wait(visit.patience)
    visit.unfinished -= 1


class _Parking:
    """A pool cannot shrink, but a thread whose task is `sem_wait` does nothing else."""

    def __init__(self) -> None:
        self.semaphore, self.parked = (ctypes.c_int64 * (_OPAQUE_BYTES // 8))(), 0
        self.is_available = hasattr(_libc, "sem_init") and _libc.sem_init(self.semaphore, 0, 0) == 0

    def park(self, pool: ffi.Pool, count: int) -> None:
        for _ in range(count if self.is_available else 0):
            pool.schedule(ctypes.cast(_libc.sem_wait, ffi.Task), ctypes.addressof(self.semaphore))
            self.parked += 1

    def release(self) -> None:
        while self.parked:
            self.parked -= 1
            _libc.sem_post(self.semaphore)

    def close(self) -> None:
        """XLA joins its threads at exit."""
        self.is_available = False
        self.release()


_parking = _Parking()
atexit.register(_parking.close)
