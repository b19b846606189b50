"""Process-wide settings that wait until needed and yield to the user's own. `CLORCH_TUNING=0` turns them off."""

from __future__ import annotations

import ctypes
import functools
import os
import platform

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4
_KEPT_BYTES = 2**31 - 1
_GROWTH_BYTES = 64 << 20

_backend_started = False
_backend_lost_in_fork = False


def before_backend_starts() -> None:
    global _backend_started
    require_usable_backend()
    if not _backend_started and _enabled():
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        keep_freed_memory()
    _backend_started = True


def require_usable_backend() -> None:
    if _backend_lost_in_fork:
        raise RuntimeError(
            "This op needs XLA, which cannot run in a process forked after XLA started. "
            "Use the 'spawn' start method (multiprocessing_context='spawn' for a DataLoader), or num_workers=0"
        )


def backend_is_usable() -> bool:
    return not _backend_lost_in_fork


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back, since faulting them in again can cost more than the step itself."""
    users_own = any(name.startswith("MALLOC_") for name in os.environ) or "malloc" in os.getenv("GLIBC_TUNABLES", "")
    if users_own or not _enabled() or platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    mallopt(_M_TOP_PAD, _GROWTH_BYTES)


def _enabled() -> bool:
    return os.environ.get("CLORCH_TUNING") != "0"


def _note_fork() -> None:
    global _backend_lost_in_fork
    _backend_lost_in_fork = _backend_started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
