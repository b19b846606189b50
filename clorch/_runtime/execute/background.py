"""Compiles on another thread what the policy has decided to use later. Whoever needs it sooner waits for it."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Sequence
from typing import Any

from clorch._runtime.execute import hot
from clorch._runtime.ir.program import Program

_lock = threading.RLock()
_queue: collections.deque[Any] = collections.deque()
_worker: threading.Thread | None = None


def prepare(programs: Sequence[Program]) -> None:
    global _worker
    with _lock:
        _queue.extend(map(hot.key_for, programs))
        if _worker is None:
            # It is no daemon, since XLA crashes if Python ends under it.
            worker = threading.Thread(target=_work, name="clorch-compiler", daemon=False)
            with contextlib.suppress(RuntimeError):  # No thread can start, as when the interpreter is shutting down.
                worker.start()
                _worker = worker


def _work() -> None:
    global _worker
    while True:
        with _lock:
            if not _queue or not threading.main_thread().is_alive():
                _worker = None
                return
            key = _queue.popleft()
        with contextlib.suppress(Exception):  # It fails again, and is reported, at the line that needs the program.
            hot.executable_for(key)


def wait() -> None:
    worker = _worker
    if worker is not None and worker is not threading.current_thread():
        worker.join()
