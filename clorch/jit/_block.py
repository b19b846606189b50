"""A block of code, captured as a CUDA graph captures it: what it made stays, and each replay fills that again."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import value_of
from clorch._runtime.ir.layout import Spec, layout_of
from clorch._runtime.memory.storage import Storage
from clorch._runtime.memory.value import StandIn, Value
from clorch.jit._recording import Recording, Result, Returned
from clorch.jit._replay import Replay


class _OwnGradients:
    """Assigning a `.grad` is Python's work, and happens once."""

    def get(self, present: Any, tensor: Tensor) -> Tensor | None:
        return tensor._own_grad

    def set(self, present: Any, tensor: Tensor, grad: Tensor | None) -> None:
        tensor._own_grad = grad


class _Latest(StandIn):
    """The source of a value that the tape has saved: whatever the last replay gave for it."""

    def __init__(self, value: Value) -> None:
        self.value, self.storage = weakref.ref(value), Storage(_unfilled(value.spec), layout_of(value.spec))

    def replacement(self) -> Value:
        return self.storage.read(self.storage.layout, 0)

    def run(self) -> None:
        value, latest = self.value(), self.replacement()
        assert value is not None
        value.data, value.lent, latest.lent = latest.array(), True, True


def _unfilled(spec: Spec) -> Value:
    return Value(spec, np.broadcast_to(np.zeros((), spec.dtype._numpy), spec.shape))


class Block:
    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        recording = Recording()
        recording.capture.is_graph = True
        with recording.under_way(_OwnGradients()):
            yield
            self._read = list(recording.capture.twins)
            twins = {twin for twin, _ in recording.capture.twins.values()}
        self._made = [
            each for each in recording.capture.born if each not in twins and each.value.source is recording.capture
        ]
        del twins
        for storage in self._made:
            recording.returned.append(Result(storage.value.slot or 0, storage.layout))
            storage.value = _unfilled(storage.layout.spec)
        for value in recording.leaked():
            recording.returned.append(Result(value.slot or 0, layout_of(value.spec)))
            value.source, value.slot = _Latest(value), None
            self._made.append(value.source.storage)
        recording.outline = [Returned] * len(self._made)
        self._replay = Replay(recording, leaked=[])

    def replay(self) -> None:
        for storage, result in zip(self._made, self._replay.run((), may_compile=True), strict=True):
            storage.write(result._layout, 0, value_of(result))
