"""A recording: kernels in the order of their calls, with where each operand comes from.

Only its own thread appends to it, and takes no lock. Any thread may seal it and then read it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.program import Program, Step
from clorch._runtime.memory.value import Value, pending
from clorch._runtime.system import tuning
from clorch._runtime.system.ownership import reference_counts

# Recording a step, with its place on the tape, makes about this many objects that the cycle collector counts.
_OBJECTS_OF_A_STEP = 24
_STEPS_TO_FIRST_AUDIT, _STEPS_BETWEEN_AUDITS = 32, 256
# These bounds keep memory flat in a loop that never reads a value.
_MOST_STEPS = 8192
_MOST_STRANDED_BYTES = 256 << 20

# An ordered set of the segments whose results are still pending.
unfinished: dict[Any, None] = {}


class Recording:
    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.steps: list[Step] = []
        self.inputs: dict[Value, int] = {}
        self.scalars: list[Any] = []
        self.results: list[Value] = []
        # For undoing writes if memory runs out: a weak storage, the slot written, and its former source and layout.
        self.writes: list[tuple[Any, Any, int | None, Any]] = []
        self.undoers: list[tuple[Any, Callable[..., None], tuple[Any, ...]]] = []
        self.sealed = self.has_lost_inputs = False
        self.input_bytes, self.most_steps = 0, _MOST_STEPS
        # `is_full` is asked again when the inputs or the steps reach these.
        self.next_audit_bytes, self.next_audit_step = _MOST_STRANDED_BYTES, _STEPS_TO_FIRST_AUDIT
        # Once it has run: the slots that are still wanted, and a list that holds the list of their arrays.
        self.outputs: Sequence[int] = ()
        self.delivered: list[list[Any]] = []

    def append(self, kernel: Kernel, operands: list[Any]) -> list[Value] | None:
        """The pending results, or None if it is sealed or an operand is neither computed nor pending here."""
        step: list[Any] = [None] * (len(operands) + 1)
        step[0] = kernel
        scalars: tuple[Any, ...] = ()
        for index in range(len(operands)):
            if type(operands[index]) is not Value:
                scalars += (operands[index],)
                continue
            value = operands[index]
            if value.source is self:
                step[index + 1] = value.slot
            elif value.source is None:
                step[index + 1] = self.inputs.get(value) or self._admit(value)
            else:
                return None
        results: list[Any] = [None] * len(kernel.outputs)
        for index in range(len(results)):
            results[index] = pending(kernel.outputs[index], self, len(self.results) + index)
        entry = tuple(step)
        # Python switches threads and delivers signals in loops and after calls, so nothing splits these lines.
        if self.sealed:
            return None
        self.results += results
        if scalars:
            self.scalars += scalars
        self.steps.append(entry)
        return results

    def place_of_input(self, value: Value) -> int:
        return self.inputs.get(value) or self._admit(value)

    def _admit(self, value: Value) -> int:
        if value.slot is None:
            self.input_bytes += value.spec.nbytes
            if self.input_bytes >= self.next_audit_bytes:
                self.next_audit_step = 0
        place = ~len(self.inputs)
        if not self.sealed:
            self.inputs[value] = place
        return place

    def is_full(self) -> bool:
        if len(self.steps) >= self.most_steps:
            return True
        tuning.postpone_collection(_STEPS_BETWEEN_AUDITS * _OBJECTS_OF_A_STEP)
        self.next_audit_step = min(len(self.steps) + _STEPS_BETWEEN_AUDITS, self.most_steps)
        if self.input_bytes < self.next_audit_bytes:
            return False
        self.next_audit_bytes = self.input_bytes + _MOST_STRANDED_BYTES
        pairs = zip(reference_counts(self.inputs), self.inputs, strict=True)
        # Batches and random draws pile up. Earlier results and what is being overwritten were there all along.
        replaced = {value.replaces for value in self.results}
        fresh = [value for held, value in pairs if not held and value.slot is None]
        stranded = sum(value.spec.nbytes for value in fresh if self.inputs[value] not in replaced)
        return stranded > _MOST_STRANDED_BYTES

    def calls_backwards(self) -> Iterator[tuple[Kernel, list[Any], list[Value]]]:
        """Each kernel with its operands and results, the latest first."""
        inputs, end, scalars = list(self.inputs), len(self.results), reversed(self.scalars)
        for kernel, *sources in reversed(self.steps):
            operands = [
                next(scalars) if source is None else self.results[source] if source >= 0 else inputs[~source]
                for source in reversed(sources)
            ]
            start = end - len(kernel.outputs)
            yield kernel, operands[::-1], self.results[start:end]
            end = start

    def program(self) -> Program:
        """What it computes of the results that are still referred to."""
        held_results, held_inputs = reference_counts(self.results), reference_counts(self.inputs)
        inputs, others = list(self.inputs), []
        heirs: dict[int, int] = {}
        for slot, is_held in enumerate(held_results):
            if not is_held:
                continue
            result = self.results[slot]
            place = None if result.replaces is None else ~result.replaces
            if place is not None and not held_inputs[place] and _may_take_over(result, inputs[place]):
                if place in heirs:
                    others.append(heirs[place])
                heirs[place] = slot
            else:
                others.append(slot)
        specs = tuple([value.spec for value in inputs])
        return Program(tuple(self.steps), specs, (*heirs.values(), *sorted(others)), tuple(heirs))

    def has_spread_inputs(self) -> bool:
        return True in [value.is_spread for value in self.inputs]

    def deliver(self) -> None:
        for slot, array in zip(self.outputs, self.delivered[0], strict=True):
            result = self.results[slot]
            result.hold(array)

    def disown_results(self, source: Any) -> None:
        for value in self.results:
            if value.source is self:
                value.source, value.replaces = source, None


def _may_take_over(result: Value, input: Value) -> bool:
    return input.spec is result.spec and not input.lent
