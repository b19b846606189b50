"""PyTorch's settings for threads and subnormals."""

from __future__ import annotations

from typing import Any

from clorch._core.tensor.checks import integer
from clorch._runtime.loops import library
from clorch._runtime.system import thread_count
from clorch._runtime.system.thread_count import cores

_given: dict[str, Any] = {}


def _thread_count(count: Any, function: str) -> int:
    if isinstance(count, bool | float) or not hasattr(count, "__index__") or count < 1:
        raise RuntimeError(f"{function} expects a positive integer, but got {count!r}")
    return integer(count, "count")


def set_num_threads(count: int, /) -> None:
    thread_count.chosen = _thread_count(count, "set_num_threads")
    library.follow_thread_count()


def init_num_threads() -> None:
    """Nothing to do: `set_num_threads` holds for every thread, new ones too."""


def get_num_threads() -> int:
    return thread_count.allowed()


def set_num_interop_threads(count: int, /) -> None:
    _given["interop threads"] = _thread_count(count, "set_num_interop_threads")


def get_num_interop_threads() -> int:
    return _given.get("interop threads") or cores()


def set_flush_denormal(mode: bool, /) -> bool:
    """Return False, which says that the choice is not available: subnormals are always kept."""
    if not isinstance(mode, bool):
        raise RuntimeError(f"set_flush_denormal expects a bool, but got {type(mode).__name__}")
    return False
