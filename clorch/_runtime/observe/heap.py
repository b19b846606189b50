"""Finds live objects by asking the garbage collector, so that making them need not register them anywhere."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


def objects_where(accepts: Callable[[type], bool]) -> list[Any]:
    """The objects whose class is accepted. This visits the whole heap, and runs no object's own code."""
    objects = gc.get_objects()
    classes = list(map(type, objects))
    accepted = set(filter(accepts, set(classes)))
    return list(itertools.compress(objects, map(accepted.__contains__, classes)))


def instances(base: type[_T]) -> list[_T]:
    return objects_where(lambda kind: issubclass(kind, base))
