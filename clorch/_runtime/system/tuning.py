"""Process-wide settings that wait until needed and yield to the user's own. `CLORCH_TUNING=0` turns them off."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
from collections.abc import Iterator

_USUAL_THRESHOLD = 700 if sys.version_info < (3, 13) else 2000
_HIGHEST_THRESHOLD = 1 << 16

_postponed_until = -1
_backend_started = False
_backend_lost_in_fork = False


def before_backend_starts() -> None:
    global _backend_started
    require_usable_backend()
    if not _backend_started and is_enabled():
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    _backend_started = True


def require_usable_backend() -> None:
    if _backend_lost_in_fork:
        raise RuntimeError(
            "This op needs XLA, which cannot run in a process forked after XLA started. "
            "Use the 'spawn' start method (multiprocessing_context='spawn' for a DataLoader), or num_workers=0"
        )


def backend_is_usable() -> bool:
    return not _backend_lost_in_fork


def postpone_collection(objects: int) -> None:
    """Leave this many new objects out of the collector's count, until it runs or the step ends.

    A step's tape is thousands of objects that die together. Collecting while it grows would take a third longer.
    """
    global _postponed_until
    present = gc.get_threshold()[0]
    if present in (_USUAL_THRESHOLD, _postponed_until) and present < _HIGHEST_THRESHOLD and is_enabled():
        if _on_collection not in gc.callbacks:
            gc.callbacks.append(_on_collection)
        _postponed_until = present + objects
        gc.set_threshold(_postponed_until)


def resume_collection() -> None:
    if gc.get_threshold()[0] == _postponed_until:
        gc.set_threshold(_USUAL_THRESHOLD)


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Around a large import, which makes many objects and no garbage."""
    pauses = gc.isenabled() and is_enabled()
    try:
        if pauses:
            gc.disable()
        yield
    finally:
        if pauses:
            gc.enable()


def _on_collection(phase: str, details: object) -> None:
    resume_collection()


@functools.cache
def is_enabled() -> bool:
    return os.environ.get("CLORCH_TUNING") != "0"


def _note_fork() -> None:
    global _backend_lost_in_fork
    _backend_lost_in_fork = _backend_started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
