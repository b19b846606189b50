"""The executables kept in memory, and the counters behind `clorch.kernel_cache.stats()`."""

from __future__ import annotations

import dataclasses
import threading
from collections import OrderedDict
from typing import Any

_MOST_PROGRAMS = 2048
_MOST_BYTES = 1 << 30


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


def recall(key: Any) -> Any:
    with _lock:
        executable = executables.get(key)
        if executable is not None:
            executables.move_to_end(executable.key)
            counters.hits += 1
    return executable


def remember(executable: Any) -> None:
    with _lock:
        if executables.setdefault(executable.key, executable) is executable:
            counters.bytes += executable.nbytes
        while len(executables) > 1 and (len(executables) > _MOST_PROGRAMS or counters.bytes > _MOST_BYTES):
            counters.bytes -= executables.popitem(last=False)[1].nbytes


def drop_executables() -> None:
    executables.clear()
    counters.bytes = 0


def clear() -> None:
    global counters
    drop_executables()
    counters = _Counters()
