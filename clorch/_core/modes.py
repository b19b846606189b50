"""Per-thread switches that every op call consults."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any


class _Modes(threading.local):
    def __init__(self) -> None:
        self.grad = True
        self.inference = False
        # While autocast is on: maps an op's name and arguments to those it should run with, or None if it has no rule.
        self.autocast: Callable[[str, tuple[Any, ...]], tuple[Any, ...] | None] | None = None
        # Turns each value that the tape is about to save into what it keeps instead.
        self.pack: Callable[[Any], Any] | None = None
        # The levels of `vmap` and of forward mode that are open, the innermost last.
        self.transforms: tuple[Any, ...] = ()


modes = _Modes()


@contextlib.contextmanager
def transformed_by(*levels: Any) -> Iterator[None]:
    previous, modes.transforms = modes.transforms, levels
    try:
        yield
    finally:
        modes.transforms = previous
