"""The order in which sharded modules are called, so that each one's collectives can run beside another's work."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any


class Neighbours:
    """A unit's links to others. They are weak, or one model would keep another that it once ran beside."""

    def __init__(self) -> None:
        # The unit that was called next last time, and the one whose backward pass will come next.
        self.forward: Sequence[weakref.ref[Any]] = ()
        self.backward: Sequence[weakref.ref[Any]] = ()
        # What the script chose instead.
        self.chosen_forward: Sequence[weakref.ref[Any]] | None = None
        self.chosen_backward: Sequence[weakref.ref[Any]] | None = None

    def upcoming(self, is_backward: bool) -> list[Any]:
        chosen = self.chosen_backward if is_backward else self.chosen_forward
        references = (self.backward if is_backward else self.forward) if chosen is None else chosen
        return [unit for reference in references if (unit := reference()) is not None]


class _Calls(threading.local):
    """Of the outermost sharded module that is running."""

    depth = 0
    started: Any = None
    ended: Any = None
    # A node for the next unit, which is just older than those of the unit that started last.
    spare_node: Any = None

    def __init__(self) -> None:
        self.prefetched: list[Any] = []


calls = _Calls()


@contextlib.contextmanager
def calling(unit: Any) -> Iterator[None]:
    if calls.started is not None:
        calls.started.neighbours.forward = [weakref.ref(unit)]
    calls.started = unit
    calls.depth += 1
    try:
        yield
    finally:
        unit.neighbours.backward = [] if calls.ended is None else [weakref.ref(calls.ended)]
        calls.depth, calls.ended = calls.depth - 1, unit
        if not calls.depth:
            calls.started.neighbours.forward = []
            calls.started = calls.ended = calls.spare_node = None
            drop_prefetched()


def drop_prefetched() -> None:
    """For wrong guesses."""
    while calls.prefetched:
        calls.prefetched.pop().prefetched = None
