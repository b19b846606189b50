"""Asks the garbage collector what is alive, when a program calls `live` or leaves a `scope`."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Callable
from typing import Any


def objects_where(accepts: Callable[[type], bool]) -> list[Any]:
    """The objects whose class is accepted. This visits the whole heap, and runs no object's own code."""
    objects = gc.get_objects()
    classes = list(map(type, objects))
    accepted = set(filter(accepts, set(classes)))
    return list(itertools.compress(objects, map(accepted.__contains__, classes)))
