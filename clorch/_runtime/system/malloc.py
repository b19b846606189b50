"""Has glibc keep as much freed memory as clorch's runs keep asking for.

Faulting it in again can cost more than the step itself. Whatever is beyond that need goes back to the system.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import os
import platform
from collections.abc import Iterator
from typing import Any

from clorch._runtime.system import tuning

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -2, -3, -4
# What glibc's own settings can grow to. It maps each larger block, unless it may map none.
_LARGEST_BLOCK, _LEAST_KEPT, _USUAL_MMAP_MAX = 32 << 20, 64 << 20, 65536
_MOST_KEPT = 2**31 - 1
# A thread's heap comes in pieces of this size, which only a padding as large keeps.
_PIECE = 64 << 20
# The need is what this many of the latest runs asked for, so that a large tensor made once is not kept.
_REPEATS = 4
# Below this, glibc keeps a block anyway.
SMALL_BYTES = 128 << 10

_latest: collections.deque[int] = collections.deque([0] * _REPEATS, 32)
_kept = 0
_unmapped_runs: set[object] = set()


@contextlib.contextmanager
def reusing(nbytes: int) -> Iterator[None]:
    """Around a run that allocates `nbytes` in all."""
    libc, token = _glibc(), object()
    try:
        if libc:
            _latest.append(nbytes)
            need = sorted(_latest)[-_REPEATS]
            _keep(libc, need)
            if _LARGEST_BLOCK < nbytes <= 2 * need:
                _unmapped_runs.add(token)
                libc.mallopt(_M_MMAP_MAX, 0)
        yield
    finally:
        if token in _unmapped_runs:
            _unmapped_runs.discard(token)
            if not _unmapped_runs:
                libc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)


def _keep(libc: Any, need: int) -> None:
    global _kept
    earlier, wanted = _kept, min(max(2 * need, _LEAST_KEPT), _MOST_KEPT)
    if not earlier // 2 < wanted <= earlier:
        _kept = wanted
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, wanted)
        libc.mallopt(_M_TOP_PAD, min(wanted // 2, _PIECE))
        if wanted < earlier:
            libc.malloc_trim(0)


@contextlib.contextmanager
def handing_back() -> Iterator[None]:
    """Around a compilation. NumPy, the compiler and XLA's threads cannot reuse what another's heap has kept."""
    libc = _glibc()
    if libc:
        libc.malloc_trim(0)
    yield
    if libc:
        libc.malloc_trim(0)


@functools.cache
def _glibc() -> Any:
    """None if its settings are not clorch's to change."""
    users_own = any(name.startswith("MALLOC_") for name in os.environ) or "malloc" in os.getenv("GLIBC_TUNABLES", "")
    return ctypes.PyDLL(None) if tuning.is_enabled() and not users_own and platform.libc_ver()[0] == "glibc" else None
