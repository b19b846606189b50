"""The executables kept in memory, and the counters behind `clorch.kernel_cache.stats()`."""

from __future__ import annotations

import dataclasses
import threading
from collections import OrderedDict
from typing import Any

from clorch._runtime.system import mappings

_MOST_PROGRAMS = 2048
_MOST_BYTES = 1 << 30
# Counting mappings takes milliseconds, and this much code takes about a thousand.
_BYTES_BETWEEN_COUNTS = 1 << 20


@dataclasses.dataclass
class _Counters:
    hits: int = 0
    misses: int = 0
    compile_seconds: float = 0.0
    bytes: int = 0


class _Prepared(threading.local):
    # How many programs this thread has compiled or loaded, and the seconds that took with their tracing.
    so_far = (0, 0.0)


prepared = _Prepared()
_lock = threading.RLock()
counters = _Counters()
executables: OrderedDict[Any, Any] = OrderedDict()
_bytes_since_count = 0


def recall(key: Any) -> Any:
    with _lock:
        executable = executables.get(key)
        if executable is not None:
            executables.move_to_end(executable.key)
    return executable


def remember(executable: Any) -> None:
    global _bytes_since_count
    with _lock:
        if executables.setdefault(executable.key, executable) is executable:
            counters.bytes += executable.nbytes
            _bytes_since_count += executable.nbytes
        while len(executables) > 1 and (len(executables) > _MOST_PROGRAMS or counters.bytes > _MOST_BYTES):
            _drop_oldest(1)
        if _bytes_since_count >= _BYTES_BETWEEN_COUNTS:
            _bytes_since_count = 0
            if mappings.are_scarce():
                _drop_oldest(len(executables) // 4)


def _drop_oldest(count: int) -> None:
    for _ in range(count):
        counters.bytes -= executables.popitem(last=False)[1].nbytes


def drop_executables() -> None:
    executables.clear()
    counters.bytes = 0


def clear() -> None:
    global counters
    drop_executables()
    counters = _Counters()
