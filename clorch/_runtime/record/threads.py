"""What an op consults besides its arguments: the calling thread's modes, its segments and its stack of transforms."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Transform:
    """A layer of the stack, which changes what ops do while it is there."""


class FunctionTransform(Transform):
    """A level of `vmap`, of forward mode, or of `func.grad`. Sharding a call over devices is a level of `vmap`."""


class Recorder(Transform):
    """It takes the kernels in place of the thread's segments."""


class Interceptor(Transform):
    """It is given each call of an op, in Python."""


class Dispatcher(Transform):
    """It is given each call that the interceptors and the arguments' `__torch_function__` have let through."""


class ThreadState:
    def __init__(self) -> None:
        self.grad, self.inference = True, False
        # While autocast is on: maps an op's name and arguments to those it should run with, or None if it has no rule.
        self.autocast: Callable[[str, tuple[Any, ...]], tuple[Any, ...] | None] | None = None
        # Turns each value that the tape is about to save into what it keeps instead.
        self.pack: Callable[[Any, Any], Any] | None = None
        self.subclasses_override = self.subclasses_dispatch = True
        # Whether CPU ops on computed data run at once, whatever their size.
        self.eager = False
        self.backward_passes = 0
        # The pending segment of each device, and an object whose death hands them on.
        self.segments: dict[int, Any] = {}
        self.bequest: object = None
        self.set_transforms(())

    def set_transforms(self, transforms: tuple[Any, ...]) -> None:
        """The innermost comes last. The other fields say what the stack holds, so that no op searches it."""
        levels, capture, interceptor, dispatcher = [], None, None, None
        for transform in transforms:
            if isinstance(transform, FunctionTransform):
                levels.append(transform)
            elif isinstance(transform, Recorder):
                capture = transform
            elif isinstance(transform, Dispatcher):
                dispatcher = transform
            else:
                interceptor = transform
        self.levels: tuple[Any, ...] = tuple(levels)
        self.capture: Any = capture
        self.interceptor: Any = interceptor
        self.dispatcher: Any = dispatcher
        self.transforms = transforms

    def push(self, transform: Transform) -> None:
        self.set_transforms((*self.transforms, transform))

    def remove(self, transform: Transform) -> None:
        """It need not be the innermost: `exit_dual_level` and a mode's `__exit__` may be called at any time."""
        self.set_transforms(_without(self.transforms, transform))


def _without(transforms: tuple[Any, ...], transform: Transform) -> tuple[Any, ...]:
    for depth in reversed(range(len(transforms))):
        if transforms[depth] is transform:
            return transforms[:depth] + transforms[depth + 1 :]
    return transforms


_local = threading.local()


def this_thread() -> ThreadState:
    state: ThreadState | None = getattr(_local, "state", None)
    if state is None:
        state = _local.state = ThreadState()
    return state


@contextlib.contextmanager
def transformed_by(transform: Transform) -> Iterator[None]:
    this_thread().push(transform)
    try:
        yield
    finally:
        this_thread().remove(transform)


@contextlib.contextmanager
def hiding(*hidden: Transform) -> Iterator[None]:
    """A block in which these transforms are off the stack."""
    state = this_thread()
    previous = remaining = state.transforms
    for transform in hidden:
        remaining = _without(remaining, transform)
    state.set_transforms(remaining)
    try:
        yield
    finally:
        state.set_transforms(previous)
