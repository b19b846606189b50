"""For the launcher and `spawn`: ranks that end with their parent, signals, and finding the rank that failed first."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1

# The handlers that `raising_on` has displaced.
_displaced: dict[int, Any] = {}
# While signals are held, what each that came will do.
_held: list[Callable[[], None]] | None = None


def die_with_parent(parent: int) -> None:
    """A parent that is killed cannot stop its ranks."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:  # It died while this process was starting.
            os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def raising_on(numbers: Sequence[int], raise_for: Callable[[int], None]) -> Iterator[None]:
    """A signal that is ignored, as under `nohup`, stays so. Only the main thread can handle any."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(number: int, frame: object) -> None:
        if _held is None:
            raise_for(number)
        else:
            _held.append(lambda: raise_for(number))

    try:
        for number in set(numbers):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                _displaced[number] = signal.signal(number, handle)
        yield
    finally:
        restore_signals()


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """For starting a process, which an exception would leave running and unknown. A signal mask would pass to it."""
    global _held
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    came: list[Callable[[], None]] = []
    _held = came
    try:
        yield
    finally:
        _held = None
    if came:
        came[0]()


def restore_signals() -> None:
    global _held
    _held = None
    while _displaced:
        signal.signal(*_displaced.popitem())


def culprit(statuses: Sequence[int | None], reports: Sequence[Path]) -> int:
    """The index of the rank whose failure caused the others'. The order in which they were seen to end cannot tell.

    A rank that vanishes makes the others raise, and XLA aborts those that outlive rank 0.
    """

    def lateness(index: int) -> tuple[int, int]:
        if reports[index].exists():
            return 1, reports[index].stat().st_mtime_ns
        return 3 if not statuses[index] else 2 if statuses[index] == -signal.SIGABRT else 0, 0

    return min(range(len(statuses)), key=lateness)
