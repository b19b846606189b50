"""Whether anything else can reach an object, by CPython's reference counts. Each baseline is measured, not assumed."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

_FROM_ITERATION = next(map(sys.getrefcount, [object()]))


def reference_counts(objects: Iterable[Any]) -> list[int]:
    """How many references each object has, besides that of the one container that `objects` iterates over."""
    return [count - _FROM_ITERATION for count in map(sys.getrefcount, objects)]


def _count_attribute(holder: Any, name: str) -> int:
    return sys.getrefcount(getattr(holder, name))


_FROM_ONE_HOLDER = _count_attribute(np.empty(1)[:], "base")


def is_sole_holder(holder: Any, name: str) -> bool:
    return _count_attribute(holder, name) == _FROM_ONE_HOLDER


def is_sole_view(array: np.ndarray[Any, Any]) -> bool:
    """Whether `array` is the only way to reach the memory that it views."""
    return type(array.base) is np.ndarray and array.base.flags.owndata and is_sole_holder(array, "base")


def may_be_overwritten(array: Any) -> bool:
    """For an array that only the caller refers to: whether writing to it can affect no other."""
    return type(array) is np.ndarray and array.flags.writeable and (array.flags.owndata or is_sole_view(array))
