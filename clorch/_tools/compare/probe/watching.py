"""Counts a script's steps. A step is a backward pass, with the forward pass before it and the update after it."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
import json
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn, TextIO

import numpy as np

from clorch._tools.compare.probe.events import LOSS, Event, digest_of

_LIBRARIES = {"torch", "torchvision", "clorch", "contextlib", "functools", "runpy", "jax"}
# What an event is counted as at least, which bounds the memory that reading them back takes.
_LEAST_BYTES = 1024

Place = tuple[str, int]
"""A file and a line."""


@dataclasses.dataclass(frozen=True)
class Job:
    """One run of the script."""

    library: str
    seed: int
    steps: int
    most_bytes: int
    is_timed: bool = False
    nudge: float = 0.0
    """By how much of itself each parameter is moved at the start, at most. The sign flips the whole pattern."""


def is_library(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES


def user_frame() -> FrameType:
    frame = sys._getframe(1)
    while is_library(frame.f_globals.get("__name__")) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def place_of(frame: FrameType) -> Place:
    return frame.f_code.co_filename, frame.f_lineno


class Watcher(abc.ABC):
    """Writes events and facts to `log`, and calls `stop` when the job has what it asked for."""

    def __init__(self, torch: Any, job: Job, log: TextIO, stop: Callable[[], NoReturn]) -> None:
        self.torch, self.job, self.log, self.stop = torch, job, log, stop
        self.step, self.in_backward = 1, False
        self._process, self._written = os.getpid(), 0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        for seed in (random.seed, np.random.seed, self.torch.manual_seed):
            seed(self.job.seed)
        with contextlib.ExitStack() as undo:
            self.attach(undo)
            yield

    def attach(self, undo: contextlib.ExitStack) -> None:
        self.wrap(undo, self.torch.Tensor, "backward", self._backward)
        self.wrap(undo, self.torch.autograd, "backward", self._backward)

    def wrap(self, undo: contextlib.ExitStack, owner: Any, name: str, around: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs) if self.is_active() else original(*args, **kwargs)

        setattr(owner, name, wrapped)
        undo.callback(setattr, owner, name, original)

    def is_active(self) -> bool:
        """Not in a forked worker, and not for what a backward pass recomputes."""
        return not self.in_backward and os.getpid() == self._process

    def _backward(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        place = place_of(user_frame())
        self.before_backward(args[0] if args else kwargs.get("tensors"), place)
        self.in_backward = True
        try:
            result = original(*args, **kwargs)
        finally:
            self.in_backward = False
        self.after_backward(place)
        return result

    @abc.abstractmethod
    def before_backward(self, losses: Any, place: Place) -> None: ...

    @abc.abstractmethod
    def after_backward(self, place: Place) -> None: ...

    def tensors_in(self, value: Any, label: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
        if isinstance(value, self.torch.Tensor):
            yield label, value
        elif isinstance(value, (tuple, list, dict)) and depth < 4:
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self.tensors_in(item, f"{label}[{key!r}]", depth + 1)

    def record(self, kind: str, name: str, value: Any, place: Place, *, is_optional: bool = False) -> None:
        for label, tensor in self.tensors_in(value, name):
            if (digest := digest_of(tensor)) is not None:
                self.write(Event(self.step, kind, label, *place, is_optional, digest))

    def write(self, event: Event) -> None:
        line = event.to_line()
        self._written += max(len(line), _LEAST_BYTES)
        if self._written > self.job.most_bytes:
            self.tell(is_full=True)
            self.stop()
        self.log.write(line)
        self.log.flush()

    def tell(self, **facts: Any) -> None:
        self.log.write(json.dumps({"facts": facts}) + "\n")
        self.log.flush()


class Timer(Watcher):
    """Reads a clock at each backward pass, and no tensor until the end, so that the script runs as it would alone."""

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._losses: list[tuple[int, str, Any, Place]] = []
        self._times: list[float] = []
        with super().watching():
            self._start = time.perf_counter()
            yield
            self._finish()

    def before_backward(self, losses: Any, place: Place) -> None:
        for label, loss in self.tensors_in(losses, "backward()"):
            if loss.numel() == 1:
                self._losses.append((self.step, label, loss.detach().clone(), place))

    def after_backward(self, place: Place) -> None:
        self._times.append(time.perf_counter())
        self.step += 1
        if self.step > self.job.steps:
            self._finish()
            self.stop()

    def _finish(self) -> None:
        if hasattr(self.torch, "synchronize"):
            self.torch.synchronize()
        elif self.torch.cuda.is_initialized():
            self.torch.cuda.synchronize()
        seconds, later = time.perf_counter() - self._start, self._times[len(self._times) // 2 :]
        each = (later[-1] - later[0]) / (len(later) - 1) if len(later) > 1 else None
        self.tell(steps=len(self._times), seconds=seconds, step_seconds=each)
        for step, label, loss, place in self._losses:
            self.step = step
            self.record(LOSS, label, loss, place)
