"""Repeats a recording on the present contents of its tensors: kernel by kernel, or as one kernel."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._core.support.trees import trees
from clorch._core.tape.graph import Grads, attach
from clorch._core.tape.node import Node
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import value_of, wrap
from clorch._core.tensor.mutation import assign
from clorch._runtime.execute import cold, policy, strict
from clorch._runtime.execute.policy import Cut
from clorch._runtime.ir.arrays import xp
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import spec_of
from clorch._runtime.ir.program import Program, evaluate, pruned, scalar_specs
from clorch._runtime.memory.value import StandIn, Value
from clorch._runtime.record import segment
from clorch._runtime.record.late_checks import LateCheck
from clorch.amp._casting import settings
from clorch.autograd.grad_mode import no_grad
from clorch.jit._recording import Recording, Returned

# A check, its operands, the line that called for it, and the steps that compute those operands.
_Check = tuple[Callable[..., None], list[Any], str, "_Part"]


class CapturedBackward(Node):
    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        raise RuntimeError(
            "A result of clorch.jit keeps no graph. Call backward() inside the function, or use torch.compile"
        )


def without_graph(tensor: Tensor, requires_grad: bool) -> Tensor:
    if requires_grad:
        attach(tensor, CapturedBackward(()))
    return tensor


class Replay:
    def __init__(self, recording: Recording, leaked: list[Value]) -> None:
        """`leaked` are the recorded values that the next run is to give their data."""
        self.recording, self.leaked = recording, leaked
        self.early_checks: list[_Check] = []
        self.late_checks: list[_Check] = []
        for check, operands, line in recording.checks:
            part = _Part(recording, [operand for operand in operands if type(operand) is int])
            # Index arithmetic is cheap to do twice, and a check that comes first loses nothing.
            is_early = all(not spec.dtype.is_floating_point for step in part.program.steps for spec in step[0].inputs)
            (self.early_checks if is_early else self.late_checks).append((check, operands, line, part))
        wanted = [result.source for result in recording.returned]
        wanted += [result.source for _, result in recording.written_storages]
        wanted += [result.source for _, result in recording.assigned_gradients if result is not None]
        wanted += [source for _, source in (*recording.written_arguments, *recording.written_gradients)]
        wanted += [source for *_, part in self.late_checks for source in part.sources]
        wanted += [value.slot for value in self.leaked if value.slot is not None]
        self.whole = _Part(recording, wanted)
        self.written = weakref.WeakSet(recording.storages[index][1]() for index, _ in recording.written_storages)

    def obstacle(self) -> str | None:
        """What has changed since the recording was made, if anything has."""
        recording = self.recording
        for watch in recording.capture.watches:
            if not watch.holds():
                return watch.subject
        for _, reference, layout in recording.storages:
            storage = reference()
            if storage is None or storage.layout is not layout:
                return "a tensor that it uses without being given it"
        for _, owner, found in recording.gradients:
            if (None if owner._grad is None else owner._grad._layout) is not found:
                return "whether a tensor has a gradient"
        return None

    def confuses(self, tensors: Sequence[Tensor]) -> bool:
        """Whether a write would reach an argument through shared memory, which the recording knows nothing of."""
        storages = [tensor._storage for tensor in tensors]
        for position, _ in self.recording.written_arguments:
            written = storages[position]
            if storages.count(written) > 1 or any(
                reference() is written for _, reference, _ in self.recording.storages
            ):
                return True
        return any(storage in self.written for storage in storages)

    def run(self, tensors: Sequence[Tensor], may_compile: bool) -> Any:
        compiled = may_compile and policy.is_compiled_when_captured(self.whole.program)
        if compiled:
            segment.flush()  # Otherwise earlier work would be part of the program, and change it.
        returned = self._record(tensors, compiled)
        segment.flush(Cut.CAPTURED if compiled else Cut.READ)
        settings.weights.clear()
        return returned

    def _record(self, tensors: Sequence[Tensor], compiled: bool) -> Any:
        recording = self.recording
        inputs: list[Any] = [None] * len(recording.program.inputs)
        for place, value in recording.constants.items():
            inputs[place] = value
        for place, position in recording.arguments:
            inputs[place] = value_of(tensors[position])
        storages: list[Any] = [reference() for _, reference, _ in recording.storages]
        for storage, (place, _, layout) in zip(storages, recording.storages, strict=True):
            inputs[place] = storage.read(layout, 0)
        for found_at, owner, _ in recording.gradients:
            if found_at is not None and owner._grad is not None:
                inputs[found_at] = value_of(owner._grad)
        # A bad label must be refused before the optimizer counts the step, unless the check needs a random draw.
        waiting = [check for check in self.early_checks if not _check_at_once(inputs, *check)]
        for function, places in recording.capture.effects:
            for place, made in zip(places, function() or (), strict=False):
                inputs[place] = Value(recording.program.inputs[place], made) if type(made) is np.ndarray else made
        for postponed in waiting:
            _check_at_once(inputs, *postponed)
        found = self.whole.record(inputs, compiled)
        for check, operands, line, _ in self.late_checks:
            given = [found[operand] if type(operand) is int else operand[0] for operand in operands]
            segment.check_later(found[self.whole.computed[-1]], LateCheck(check, given, line))
        return self._deliver(found, tensors, storages)

    def _deliver(self, found: dict[int, Value], tensors: Sequence[Tensor], storages: Sequence[Any]) -> Any:
        recording = self.recording
        for index, (source, layout, _) in recording.written_storages:
            storages[index].write(layout, 0, found[source])
        if recording.written_arguments or recording.written_gradients:
            targets: list[Any] = [(tensors[position], source) for position, source in recording.written_arguments]
            with no_grad():
                for target, source in targets + [
                    (owner._grad, source) for owner, source in recording.written_gradients
                ]:
                    assign(target, wrap(found[source]))
        for owner, result in recording.assigned_gradients:
            owner._grad = result and wrap(found[result.source], result.layout)
        for value in self.leaked:
            value.source, value.slot = _Delivered(value, found[value.slot or 0]), None
        results = (
            without_graph(wrap(found[source], layout), tracked) for source, layout, tracked in recording.returned
        )
        return trees.mapped(lambda leaf: next(results) if leaf is Returned else leaf, recording.outline)


def _check_at_once(inputs: list[Any], check: Callable[..., None], operands: list[Any], line: str, part: _Part) -> bool:
    if any(inputs[place] is None for place in part.places):
        return False
    found = part.compute(inputs)
    try:
        cold.run_check(check, [found[operand] if type(operand) is int else operand[0] for operand in operands])
    except Exception as error:
        raise type(error)(f"{error}\nThe call that caused this error is at\n{line}") from None
    return True


class _Part:
    """The steps of a recording that some of its values depend on."""

    def __init__(self, recording: Recording, sources: Sequence[int]) -> None:
        self.sources = list(dict.fromkeys(sources))
        self.passed_on = [source for source in self.sources if source < 0]
        self.computed = [source for source in self.sources if source >= 0]
        whole = recording.program._replace(outputs=tuple(self.computed))
        self.program, self.read, self.scalars = pruned(whole, recording.capture.scalars)
        self.places = [*self.read, *(~source for source in self.passed_on)]

    @functools.cached_property
    def kernel(self) -> Kernel:
        return _fused(self.program, repr(self.scalars), tuple(self.scalars))

    def compute(self, inputs: Sequence[Any]) -> dict[int, Any]:
        arrays = [item.array() if type(item) is Value else item for item in map(inputs.__getitem__, self.places)]
        read = arrays[: len(self.read)]
        computed = evaluate(self.program, read, self.scalars, cold.run_kernel) if self.computed else []
        return dict(zip((*self.computed, *self.passed_on), (*computed, *arrays[len(self.read) :]), strict=True))

    def record(self, inputs: Sequence[Any], compiled: bool) -> dict[int, Value]:
        found = {source: inputs[~source] for source in self.passed_on}
        operands = [inputs[place] for place in self.read]
        if not compiled or not self.computed:
            results = evaluate(self.program, operands, self.scalars, segment.record)
        else:
            results = segment.record(self.kernel, operands)
            if self.kernel.device is not CPU:
                results = [
                    value if value.spec is spec else value.moved_to(spec.device)
                    for value, spec in zip(results, self.program.output_specs(), strict=True)
                ]
        found.update(zip(self.computed, results, strict=True))
        return found


@functools.lru_cache(256)
def _fused(program: Program, spelling: str, scalars: tuple[Any, ...]) -> Kernel:
    """The program as one kernel, with its numbers as constants. Their `spelling` tells 0.0 from -0.0."""
    place = next((step[0].device for step in program.steps if step[0].device is not CPU), CPU)

    def function(*arrays: Any) -> list[Any]:
        constants = [xp.asarray(x, spec.dtype._numpy) for x, spec in zip(scalars, scalar_specs(program), strict=True)]
        return evaluate(program, arrays, [*map(strict.opaque, constants)], strict.apply)

    outputs = [spec_of(spec.shape, spec.dtype, place) for spec in program.output_specs()]
    statics = {"program": program, "scalars": scalars}
    return Kernel("captured", statics, function, program.inputs, outputs, place, portable=False, composite=True)


class _Delivered(StandIn):
    """The source of a recorded value that the function stored somewhere: the value that the run gave for it."""

    def __init__(self, value: Value, actual: Value) -> None:
        self.value, self.actual = weakref.ref(value), actual

    def replacement(self) -> Value:
        return self.actual

    def run(self) -> None:
        value = self.value()
        assert value is not None
        value.data, value.source = self.actual.array(), None
        value.lent = self.actual.lent = True  # They share a buffer, so neither may be donated.
