"""Runs a function once on placeholders, and keeps what it did: its kernels, and where their inputs and results go."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, is_hollow, value_of, wrap
from clorch._runtime.ir.layout import Layout
from clorch._runtime.ir.program import Program
from clorch._runtime.memory.storage import Storage, birth_listeners
from clorch._runtime.memory.value import Value
from clorch._runtime.record.capture import Capture
from clorch._runtime.system.ownership import reference_counts
from clorch.amp._casting import settings
from clorch.jit import _gradients


class Result(NamedTuple):
    """A tensor to be made from the value that `source` numbers, as a program's steps number their operands."""

    source: int
    layout: Layout | None
    requires_grad: bool = False


class Returned:
    """Marks a tensor's place in what the function returned."""


class Recording:
    def __init__(self) -> None:
        self.capture = Capture()
        # What each input is read from, by its place.
        self.arguments: list[tuple[int, int]] = []
        self.storages: list[tuple[int, weakref.ref[Storage], Layout]] = []
        self.gradients: list[tuple[int | None, Tensor, Layout | None]] = []
        # Where results go.
        self.written_arguments: list[tuple[int, int]] = []
        self.written_storages: list[tuple[int, Result]] = []
        self.written_gradients: list[tuple[Tensor, int]] = []
        self.assigned_gradients: list[tuple[Tensor, Result | None]] = []
        self.returned: list[Result] = []
        self.outline: Any = None

    @classmethod
    def of(cls, function: Callable[..., Any], call: Any, tensors: Sequence[Tensor]) -> Recording:
        """`call` is the arguments and the keywords, and `tensors` are its tensors that may differ between calls."""
        recording, gradients = cls(), _gradients.Gradients()
        with recording.under_way(gradients):
            recording._record(function, call, tensors)
            for slot in gradients.slots.values():
                recording._note_gradient(slot)
            gradients.slots.clear()
        return recording

    @contextlib.contextmanager
    def under_way(self, gradients: Any) -> Iterator[None]:
        capture = self.capture
        capture.gradients = gradients
        with _noting_births(capture), capture.recording(), _no_cached_weights():
            yield
        self._note_storages()
        self.checks = [(late.check, [*map(self._operand, late.operands)], late.line) for late in capture.checks]
        capture.checks.clear()
        self.constants = {~place: value for value, place in capture.inputs.items() if value.source is not capture}
        self.program = Program(tuple(capture.steps), tuple(value.spec for value in capture.inputs), ())

    def _record(self, function: Callable[..., Any], call: Any, tensors: Sequence[Tensor]) -> None:
        placeholders = [self.capture.placeholder(tensor._layout.spec) for tensor in tensors]
        stand_ins = {id(t): wrap(value, dense_layout(t)) for t, value in zip(tensors, placeholders, strict=True)}
        args, kwargs = trees.mapped_where(Tensor, lambda tensor: stand_ins.get(id(tensor), tensor), call)
        returned = function(*args, **kwargs)
        self.returned = [self._result(leaf) for leaf in trees.leaves(returned) if isinstance(leaf, Tensor)]
        self.outline = trees.mapped_where(Tensor, lambda tensor: Returned, returned)
        for position, (placeholder, stand_in) in enumerate(zip(placeholders, stand_ins.values(), strict=True)):
            self.arguments.append((~self._source(placeholder), position))
            if stand_in._layout.spec is not placeholder.spec:
                raise self.capture.refusal("changes the shape of an argument in place")
            if stand_in._storage.value is not placeholder:
                self.written_arguments.append((position, self._source(value_of(stand_in))))

    def _note_gradient(self, slot: _gradients.Slot) -> None:
        if slot.was_read:
            place = None if slot.placeholder is None else ~self._source(slot.placeholder)
            self.gradients.append((place, slot.owner, slot.found))
        if slot.grad is not slot.stand_in or not slot.was_read:
            self.assigned_gradients.append((slot.owner, None if slot.grad is None else self._result(slot.grad)))
        elif slot.grad is not None and slot.grad._storage.value is not slot.placeholder:
            self.written_gradients.append((slot.owner, self._source(value_of(slot.grad))))

    def _note_storages(self) -> None:
        for storage, (twin, placeholder) in self.capture.twins.items():
            if twin.value is not placeholder:
                self.written_storages.append((len(self.storages), Result(self._source(twin.value), twin.layout)))
            self.storages.append((~self._source(placeholder), weakref.ref(storage), storage.layout))
        self.capture.twins.clear()

    def _source(self, value: Value) -> int:
        if value.source is self.capture and value.slot is not None:
            return value.slot
        value.computed()
        return self.capture.place_of_input(value)

    def _operand(self, operand: Any) -> Any:
        """A value's source, or a number in a tuple."""
        return self._source(operand) if type(operand) is Value else (operand,)

    def _result(self, tensor: Tensor) -> Result:
        if is_hollow(tensor):
            raise self.capture.refusal("returns a sparse tensor or a wrapper, or leaves one as a gradient")
        return Result(self._source(value_of(tensor)), dense_layout(tensor), tensor.requires_grad)

    def leaked(self) -> list[Value]:
        """The recorded values that something still refers to, because the function stored them."""
        values = []
        for held in (self.capture.results, self.capture.inputs):
            counts = reference_counts(held)
            values += [value for value, count in zip(held, counts, strict=True) if count and value.data is None]
        return values

    def line_of(self, source: int) -> str | None:
        """The first line that makes or uses a value."""
        first = 0
        for line, (kernel, *sources) in zip(self.capture.lines, self.program.steps, strict=False):
            if source in sources or first <= source < first + len(kernel.outputs):
                return line
            first += len(kernel.outputs)
        return None

    def difference(self, earlier: Recording) -> tuple[str, str | None] | None:
        """What this recording does that `earlier`, made under the same conditions, did not, and the line."""
        lines, numbers = self.capture.lines, zip(self.capture.scalars, earlier.capture.scalars, strict=False)
        for line, step, earlier_step in zip(lines, self.program.steps, earlier.program.steps, strict=False):
            if step != earlier_step:
                return "runs other ops than in the call before", line
            for now, before in (next(numbers) for source in step if source is None):
                if repr(now) != repr(before):
                    advice = "Keep it in a tensor that is changed in place, or pass a tensor"
                    return f"uses a Python number that changes between calls ({before}, {now}). {advice}", line
        if self.program != earlier.program or self.constants.keys() != earlier.constants.keys():
            return "runs other ops than in the call before", lines[-1] if lines else None
        for place, value in self.constants.items():
            if not _same_bits(value, earlier.constants[place]):
                return "makes a tensor from data that changes between calls. Pass it in", self.line_of(~place)
        for (place, now, _), (_, before, _) in zip(self.storages, earlier.storages, strict=False):
            if now != before:
                return "uses another tensor than in the call before. Pass it in", self.line_of(~place)
        if repr(self.outline) != repr(earlier.outline):
            return f"returns a Python value that changes between calls ({earlier.outline}, {self.outline})", None
        return None


def _same_bits(first: Value, second: Value) -> bool:
    return first is second or np.asarray(first.numpy()).tobytes() == np.asarray(second.numpy()).tobytes()


@contextlib.contextmanager
def _noting_births(capture: Capture) -> Iterator[None]:
    birth_listeners.append(capture.note_birth)
    try:
        yield
    finally:
        birth_listeners.remove(capture.note_birth)


@contextlib.contextmanager
def _no_cached_weights() -> Iterator[None]:
    """An enclosing autocast must not lend the recording its converted weights, nor keep the recorded ones."""
    settings.weights.clear()
    try:
        yield
    finally:
        settings.weights.clear()
