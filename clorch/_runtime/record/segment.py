"""The pending segment: kernels that were called and have not run yet. Each thread has one for each device."""

from __future__ import annotations

import collections
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, count, repeat
from typing import Any

import numpy as np

from clorch._runtime.execute import cache, cold, hot, policy, spreading
from clorch._runtime.execute.policy import Cut
from clorch._runtime.ir import limit
from clorch._runtime.ir.devices import CPU, META, device
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.program import Program, Step
from clorch._runtime.memory import exhaustion
from clorch._runtime.memory.value import Absent, StandIn, Value, without_data
from clorch._runtime.observe import history
from clorch._runtime.record import batching, late_checks
from clorch._runtime.record.late_checks import LateCheck
from clorch._runtime.record.threads import this_thread
from clorch._runtime.system import exiting, tuning
from clorch._runtime.system.ownership import reference_counts

# Recording a step, with its place on the tape, makes about this many objects that the cycle collector counts.
_OBJECTS_OF_A_STEP, _STEPS_BETWEEN_AUDITS = 24, 32
# These bounds keep memory flat in a loop that never reads a value.
_MOST_STEPS = 8192
_MOST_STRANDED_BYTES = 256 << 20
# The first pullbacks are the loss's. With it they fuse, and apart from it they would need its large intermediates.
_PULLBACKS_WITH_FORWARD = 6

_unfinished: dict[Segment, None] = {}
# What threads that have ended left pending, and something still refers to. The next new segment runs it.
_orphans: collections.deque[Segment] = collections.deque()


class _Bequest:
    """Only a thread's own state refers to this, so it dies when the thread ends."""

    def __init__(self, segments: dict[int, Segment]) -> None:
        self.segments, self.thread = segments, threading.get_ident()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():
            return
        hot.forget_thread(self.thread)
        for segment in self.segments.values():
            if segment in _unfinished and segment.lock.acquire(blocking=False):
                if segment.checks or any(reference_counts(segment.results)):
                    segment.is_orphan = True
                    _orphans.append(segment)
                else:
                    segment.close()
                segment.lock.release()


class Segment:
    has_lost_inputs = is_orphan = False
    is_on_accelerator = True
    # How many steps it may have, and what ending there counts as.
    most_steps, cut_when_full = _MOST_STEPS, Cut.BOUND

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.steps: list[Step] = []
        self.inputs: dict[Value, int] = {}
        self.scalars: list[Any] = []
        self.results: list[Value] = []
        self.checks: list[LateCheck] = []
        # For undoing writes if memory runs out: a storage's id, the slot written, and its former source and layout.
        self.writes: list[tuple[int, Any, int | None, Any]] = []
        self.undoers: list[tuple[Any, Callable[..., None], tuple[Any, ...]]] = []
        self.input_bytes = 0
        # `is_full` is asked again when the inputs or the steps reach these.
        self.next_audit_bytes, self.next_audit_step = _MOST_STRANDED_BYTES, _STEPS_BETWEEN_AUDITS
        self.backward_passes = self.fenced_results = 0
        self.sealed = self.has_compiled = False
        self.allowance: policy.Allowance | None = None
        # Once it has run: the slots that are still wanted, and a list that holds the list of their arrays.
        self.outputs: Sequence[int] = ()
        self.delivered: list[list[Any]] = []

    def admit(self, value: Value) -> int:
        if value.slot is None:
            self.input_bytes += value.spec.nbytes
            if self.input_bytes >= self.next_audit_bytes:
                self.next_audit_step = 0
        return self.inputs.setdefault(value, ~len(self.inputs))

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
        """Each kernel with its operands and results, the latest first. The caller holds the lock."""
        inputs, end, scalars = list(self.inputs), len(self.results), reversed(self.scalars)
        for kernel, *sources in reversed(self.steps):
            operands = [
                next(scalars) if source is None else self.results[source] if source >= 0 else inputs[~source]
                for source in reversed(sources)
            ]
            start = end - len(kernel.outputs)
            yield kernel, operands[::-1], self.results[start:end]
            end = start

    def run(self, cut: Cut = Cut.READ) -> None:
        """Compute every result that is still referred to. If this is interrupted, it can be called again."""
        with self.lock:
            self.sealed = True
            if self not in _unfinished:
                return
            try:
                if not self.delivered:
                    self._execute(self._program(), Cut.ORPHANED if self.is_orphan else cut)
            except exhaustion.SUSPECTS as error:
                self._recover(error)
            if self in _unfinished:
                self._finish()
        if late_checks.unsettled:
            # An accelerator may be one launch ahead of its checks.
            late_checks.settle(leaving=self.is_on_accelerator)
        if self.has_compiled:
            history.warn_if_compiling_dominates()

    def _recover(self, error: Exception) -> None:
        from clorch._runtime.record import recovery

        shortage = recovery.recover(self, error)
        self._finish()
        if shortage is not None:
            raise shortage from None

    def _execute(self, program: Program, cut: Cut) -> None:
        self.outputs = program.outputs
        if self.has_lost_inputs:
            raise MemoryError("an earlier program failed")
        if not program.outputs:
            self.delivered.append([])
            return
        placement = spreading.placement_of(program, [each.data for each in self.inputs]) if spreading.in_use else None
        is_hot = placement is not None or policy.is_hot(program, cut, self.allowance)
        start, (programs, compile_seconds) = time.perf_counter(), cache.prepared.so_far
        if not is_hot:
            arrays = [value.data for value in self.inputs]
            self.delivered.append(cold.run(program, arrays, self.scalars, policy.borrows_the_host(program)))
        else:
            executable = hot.prepare(program, placement)
            if self in _unfinished:  # A signal handler may have read a value during the compilation.
                arrays = [value.for_launch() if type(value.data) is np.ndarray else value.data for value in self.inputs]
                executable.launch(arrays, self.scalars, self.delivered)
        programs, compile_seconds = cache.prepared.so_far[0] - programs, cache.prepared.so_far[1] - compile_seconds
        seconds = time.perf_counter() - start
        history.note(program, cut, is_hot=is_hot, seconds=seconds, programs=programs, compile_seconds=compile_seconds)
        self.has_compiled = programs > 0

    def _program(self) -> Program:
        outputs = [*compress(count(), reference_counts(self.results))]
        references = reference_counts(self.inputs)
        references = [held + value.lent for held, value in zip(references, self.inputs, strict=True)]
        specs = tuple([value.spec for value in self.inputs])
        heirs = {}
        for slot in outputs:
            replaced = self.results[slot].replaces
            if replaced is not None and not references[~replaced] and specs[~replaced] is self.results[slot].spec:
                heirs[~replaced] = slot
        others = sorted(set(outputs).difference(heirs.values()))
        return Program(tuple(self.steps), specs, (*heirs.values(), *others), tuple(heirs))

    def _finish(self) -> None:
        for slot, array in zip(self.outputs, self.delivered[0], strict=True):
            self.results[slot].data = array
        if self.checks or late_checks.unsettled:
            results = [self.results[slot] for slot in self.outputs]
            late_checks.follow(self.checks, self.inputs, results)
            self.is_on_accelerator = all(_is_on_accelerator(value) for value in results)
        self.close()

    def close(self, absent: Absent | None = None) -> None:
        """Let go of everything. `absent` is the source of the results, if they were not computed."""
        self.sealed = True
        for value in self.results:
            if value.source is self:
                value.source, value.replaces = absent, None
        _unfinished.pop(self, None)
        self.undoers.clear()
        self.results, self.inputs, self.checks, self.delivered = [], {}, [], []
        tuning.resume_collection()


def _is_on_accelerator(value: Value) -> bool:
    return value.spec.device is not CPU and type(value.data) is not np.ndarray


def _open(place: device) -> Segment:
    segment = this_thread().segments.get(id(place))
    if segment is not None and not segment.sealed:
        if not segment.is_full():
            return segment
        segment.run(segment.cut_when_full)
    if this_thread().capture is not None:
        capture: Segment = this_thread().capture.before_step()
        return capture
    _run_orphans()
    this_thread().bequest = this_thread().bequest or _Bequest(this_thread().segments)
    segment = this_thread().segments[id(place)] = Segment()
    _unfinished[segment] = None
    return segment


def _run_orphans() -> None:
    while _orphans:
        try:
            orphan = _orphans.popleft()
        except IndexError:
            return
        orphan.run()


def record(kernel: Kernel, operands: Sequence[Any]) -> list[Value]:
    """Append a call of `kernel` on values and Python numbers, and return its pending results."""
    segment: Any = this_thread().segments.get(id(kernel.device))
    if segment is None or segment.sealed or len(segment.steps) >= segment.next_audit_step:
        if kernel.device is META:
            return [without_data(spec) for spec in kernel.outputs]
        segment = _open(kernel.device)
    step: list[Any] = [kernel]
    scalars: tuple[Any, ...] = ()
    with segment.lock:
        for operand in operands:
            if type(operand) is not Value:
                step.append(None)
                scalars += (operand,)
            elif operand.source is segment:
                step.append(operand.slot)
            elif operand.source is None and not segment.sealed:
                step.append(segment.inputs.get(operand) or segment.admit(operand))
            else:
                break
        else:
            first, outputs = len(segment.results), kernel.outputs
            if len(outputs) == 1:
                results = [Value(outputs[0], None, segment, first)]
            else:
                results = [*map(Value, outputs, repeat(None), repeat(segment), count(first))]
            entry = (tuple(step),)
            # Python delivers signals at calls and loops. With none between these lines, Ctrl-C cannot split them.
            if not segment.sealed:
                segment.results += results
                segment.scalars += scalars
                segment.steps += entry
                return results
    return _record_after_settling(kernel, operands, segment)


def _record_after_settling(kernel: Kernel, operands: Sequence[Any], segment: Segment) -> list[Value]:
    """For operands that are batched, dropped or pending elsewhere. No lock is held, so threads cannot deadlock."""
    values = [operand for operand in operands if type(operand) is Value]
    if any(type(value.source) is batching.Batch for value in values):
        return batching.record(record, kernel, operands)
    replacements = {}
    for value in values:
        if isinstance(value.source, StandIn):
            replacements[value] = value.source.replacement()
        elif value.source is not None and (value.source is not segment or segment.sealed):
            value.source.run()
    return record(kernel, [replacements.get(each, each) if type(each) is Value else each for each in operands])


def check_later(result: Value, late: LateCheck) -> None:
    """Have the program that computes `result` fail if the check does."""
    if type(late.check) is limit.Limit and this_thread().capture is None:
        (operand,) = late.operands
        late = late._replace(operands=record(limit.witness(late.check, operand.spec), [operand]))
    result = batching.whole_of(result)
    pending = result.source
    if isinstance(pending, Segment):
        with pending.lock:
            if result.source is pending:
                return pending.checks.append(late)
    for operand in late.operands:  # The segment was cut meanwhile.
        if type(operand) is Value:
            operand.array()
    late_checks.follow([late], (), [result])


def _abandon_readers(values: set[Value], absent: Absent) -> None:
    for segment in list(_unfinished):
        with segment.lock:
            if not segment.delivered and not values.isdisjoint(segment.inputs):
                segment.close(absent)


late_checks.after_failure.append(_abandon_readers)


def if_undone(written: Value, undo: Callable[..., None], *arguments: Any) -> None:
    """Call `undo` if running out of memory takes back the write of this value."""
    if type(written.source) is Segment:
        written.source.undoers.append((written.slot, undo, arguments))


def flush(cut: Cut = Cut.READ) -> None:
    """Launch this thread's pending work."""
    for segment in list(this_thread().segments.values()):
        segment.run(cut)


def compile_at_first_sight(allowance: policy.Allowance) -> None:
    """Have this thread's pending work compiled, with whatever joins it, though it has not repeated."""
    for segment in this_thread().segments.values():
        segment.allowance = allowance


def begin_backward_pass() -> None:
    """Make a heavy forward pass a program of its own, so that reading the loss does not wait for the whole step."""
    for segment in this_thread().segments.values():
        if not segment.sealed and policy.is_worth_overlapping(segment.steps):
            segment.most_steps, segment.cut_when_full = len(segment.steps) + _PULLBACKS_WITH_FORWARD, Cut.OVERLAP
            segment.next_audit_step = min(segment.next_audit_step, segment.most_steps)


def end_backward_pass() -> None:
    """A second backward pass in one segment means a loop with no other cut, which must not unroll."""
    for segment in list(this_thread().segments.values()):
        segment.backward_passes += 1
        if segment.backward_passes > 1:
            segment.run(Cut.STEP)


def synchronize() -> None:
    """Finish the pending work of every thread, and raise any error that it holds."""
    _orphans.clear()
    for segment in list(_unfinished):
        segment.run()
    hot.wait()
    late_checks.settle()


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Run CPU ops on computed data at once, so that per-sample work stays out of the training step's program."""
    previous, this_thread().eager = this_thread().eager, True
    try:
        yield
    finally:
        this_thread().eager = previous


@exiting.at_exit
def raise_pending_errors() -> None:
    for segment in list(_unfinished):
        if segment.checks:
            segment.run()
    hot.wait()
    late_checks.settle()


def _start_afresh_in_child() -> None:
    _orphans.clear()
    for segment in _unfinished:
        segment.lock, segment.checks = threading.RLock(), []


if hasattr(os, "register_at_fork"):
    # A child cannot wait for XLA's threads. What is only recorded, it can run cold.
    os.register_at_fork(before=hot.wait, after_in_child=_start_afresh_in_child)
