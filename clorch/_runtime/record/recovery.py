"""After a segment ran out of memory: leave things as an exception at the call that did not fit would have."""

from __future__ import annotations

import traceback
from collections.abc import Collection, Sequence
from typing import Any

from clorch._runtime.execute import cold, hot
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.program import Evaluation, Program
from clorch._runtime.memory import exhaustion
from clorch._runtime.memory.value import Absent, from_xla
from clorch._runtime.record.recording import Recording, unfinished
from clorch._runtime.system.ownership import reference_counts


class Lost(Absent):
    def __init__(self, cause: str) -> None:
        super().__init__(RuntimeError, f"This tensor has no value, because computing it ran out of memory: {cause}")


def recover(segment: Recording, error: Exception) -> Exception | None:
    """Give `segment` the results that can be had, and return the error to raise once it is finished."""
    if not exhaustion.is_shortage(error):
        raise error
    _drop_temporaries(error)
    segment.delivered.clear()
    was_reported = segment.has_lost_inputs
    has_consumed_inputs = discard_unusable(str(error)) and not was_reported
    attempt = _Attempt(segment, str(error))
    attempt.compute([slot for slot, count in enumerate(reference_counts(segment.results)) if count])
    if attempt.failed:
        _undo_writes(segment, attempt)
    attempt.deliver()
    if isinstance(error, exhaustion.OutOfMemoryError) and error._arrived_late:
        return error
    if was_reported or not (attempt.failed or has_consumed_inputs):  # What did not fit at once may fit op by op.
        return None
    return exhaustion.OutOfMemoryError(
        f"{'CPU' if segment.steps[0][0].device.index is None else 'CUDA'} out of memory: {attempt.cause}\n"
        "The op that did not fit may have been called earlier. In-place writes made since then were undone, "
        "and what depends on it has no value"
    )


def _drop_temporaries(error: BaseException | None) -> None:
    """The frames that the error passed through still hold what was computed before it."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__


def discard_unusable(cause: str) -> bool:
    """Mark the values whose buffers a failed run consumed or never filled. Return whether there were any."""
    pending = [segment for segment in list(unfinished) if not segment.delivered]
    suspects = [reference() for reference in list(from_xla)] + [x for segment in pending for x in list(segment.inputs)]
    lost = {value for value in suspects if value is not None and exhaustion.is_unusable(value.data)}
    for segment in pending:
        if not lost.isdisjoint(list(segment.inputs)):
            segment.sealed = segment.has_lost_inputs = True
    for value in lost:
        value.source, value.data = Lost(cause), None
    hot.forget_failed_launches()
    if lost:
        _announce_loss()
    return bool(lost)


exhaustion.after_late_shortage.append(discard_unusable)


def _announce_loss() -> None:
    for listener in exhaustion.after_loss:
        listener()


class _Attempt:
    """Runs a segment op by op, and goes on past the ops that do not fit."""

    def __init__(self, segment: Recording, cause: str) -> None:
        self.segment, self.cause = segment, cause
        self.failed: set[int] = set()
        self.computed: dict[int, Any] = {}

    def compute(self, slots: Collection[int]) -> None:
        inputs = self.segment.inputs
        program = Program(tuple(self.segment.steps), tuple(value.spec for value in inputs), tuple(slots))
        evaluation, first = Evaluation(program, [value.data for value in inputs], self.segment.scalars), 0
        for kernel, *_ in program.steps:
            own, operands = range(first, first + len(kernel.outputs)), evaluation.operands()
            evaluation.advance(None if operands is None else self._apply(kernel, own, operands))
            first = own.stop
        arrays = zip(slots, evaluation.results(), strict=True)
        self.computed.update((slot, array) for slot, array in arrays if array is not None)

    def _apply(self, kernel: Kernel, slots: range, operands: list[Any]) -> Sequence[Any]:
        if slots.start not in self.failed and all(operand is not None for operand in operands):
            try:
                return [exhaustion.filled(result) for result in cold.run_kernel(kernel, operands)]
            except exhaustion.SUSPECTS as error:
                if not exhaustion.is_shortage(error):
                    raise
                if not self.failed:
                    self.cause = str(error.__cause__ or error)
        self.failed.update(slots)
        return [None] * len(slots)

    def deliver(self) -> None:
        segment, lost = self.segment, Lost(self.cause)
        for slot in self.failed - self.computed.keys():
            segment.results[slot].source = lost
        segment.outputs = list(self.computed)
        segment.delivered.append(list(self.computed.values()))
        if self.failed:
            _announce_loss()


def _undo_writes(segment: Recording, attempt: _Attempt) -> None:
    """Give each storage what it held when the first op failed, or else the oldest value of it that is known."""
    earlier = {(holder(), slot): (place, layout) for holder, slot, place, layout in segment.writes if place is not None}
    inputs, boundary, restored = list(segment.inputs), min(attempt.failed), set()
    for storage in {storage for storage, _ in earlier}:
        if storage is None or storage.value.source is not segment:
            continue
        place, layout = storage.value.slot or 0, storage.layout
        while place >= boundary and (storage, place) in earlier:
            place, layout = earlier.pop((storage, place))
        storage.value, storage.layout = inputs[~place] if place < 0 else segment.results[place], layout
        if place >= 0:
            restored.add(place)
    for slot, undo, arguments in reversed(segment.undoers):
        if slot >= boundary:
            undo(*arguments)
    attempt.compute(restored - attempt.computed.keys())
