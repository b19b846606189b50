"""Marks for NVIDIA's profilers. They are accepted and go nowhere: use `torch.profiler.record_function`."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterator
from typing import Any

from clorch._core.support.missing import missing_names

__all__ = ["mark", "range", "range_end", "range_pop", "range_push", "range_start"]


class _Nesting(threading.local):
    depth = 0


_nesting = _Nesting()
_range_ids = itertools.count(1)


def mark(msg: str) -> None:
    pass


def range_push(msg: str) -> int:
    """Returns the depth of the range that it starts."""
    _nesting.depth += 1
    return _nesting.depth - 1


def range_pop() -> int:
    """Returns the depth of the range that it ends, or -1 if there is none."""
    ended = _nesting.depth - 1
    _nesting.depth = max(ended, 0)
    return ended


def range_start(msg: str) -> int:
    return next(_range_ids)


def range_end(range_id: int) -> None:
    pass


@contextlib.contextmanager
def range(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    range_push(msg.format(*args, **kwargs))
    try:
        yield
    finally:
        range_pop()


__getattr__ = missing_names(__name__)
