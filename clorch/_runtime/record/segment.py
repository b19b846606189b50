"""The pending segment: kernels that were called and have not run yet. Each thread has one for each device."""

from __future__ import annotations

import collections
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._runtime.execute import background, cache, hot, policy, regions, running, spreading
from clorch._runtime.execute.policy import Cut
from clorch._runtime.ir import limit
from clorch._runtime.ir.devices import CPU, META, device
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.program import Program, Step
from clorch._runtime.memory import exhaustion
from clorch._runtime.memory.value import Absent, Batch, StandIn, Value, without_data
from clorch._runtime.observe import history
from clorch._runtime.record import batching, late_checks, recovery
from clorch._runtime.record.late_checks import LateCheck
from clorch._runtime.record.recording import Recording, unfinished
from clorch._runtime.record.threads import ThreadState, this_thread
from clorch._runtime.system import exiting, tuning
from clorch._runtime.system.ownership import reference_counts

# The first pullbacks are the loss's. With it they fuse, and apart from it they would need its large intermediates.
_PULLBACKS_WITH_FORWARD = 6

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
            if segment in unfinished and segment.lock.acquire(blocking=False):
                if segment.checks or any(reference_counts(segment.results)):
                    segment.is_orphan = True
                    _orphans.append(segment)
                else:
                    segment.close()
                segment.lock.release()


class Segment(Recording):
    is_orphan = is_extended = has_compiled = False
    is_on_accelerator = True
    # What ending at `most_steps` counts as.
    cut_when_full = Cut.BOUND
    backward_passes = fenced_results = 0
    allowance: policy.Allowance | None = None

    def __init__(self) -> None:
        super().__init__()
        self.lock = threading.RLock()
        self.checks: list[LateCheck] = []

    def waits_for_next_turn(self) -> bool:
        """Asked when an accelerator's segment is full. It is extended only once."""
        if self.is_extended or self.cut_when_full is not Cut.BOUND or len(self.steps) < self.most_steps:
            return False
        self.is_extended, self.most_steps = True, regions.next_turn(self.steps)
        self.next_audit_step = self.most_steps
        return len(self.steps) < self.most_steps

    def run(self, cut: Cut = Cut.READ) -> None:
        """Compute every result that is still referred to. If this is interrupted, it can be called again."""
        with self.lock:
            self.sealed = True
            if self not in unfinished:
                return
            try:
                if not self.delivered:
                    self._execute(self.program(), Cut.ORPHANED if self.is_orphan else cut)
            except exhaustion.SUSPECTS as error:
                self._recover(error)
            if self in unfinished:
                self._finish()
        if late_checks.unsettled:
            # An accelerator may be one launch ahead of its checks.
            late_checks.settle(leaving=self.is_on_accelerator)
        if self.has_compiled:
            history.warn_if_compiling_dominates()

    def _recover(self, error: Exception) -> None:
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
        is_spread = self.has_spread_inputs() or _has_constraint(self.steps)
        placement = spreading.placement_of(program, [each.data for each in self.inputs]) if is_spread else None
        course = policy.HOT if placement is not None else policy.course_of(program, cut, self.allowance)
        start, (programs, compile_seconds) = time.perf_counter(), cache.prepared.so_far
        if course.upcoming:
            background.prepare(course.upcoming)
        executables = (
            running.prepared(program, course) if placement is None else {program: hot.prepare(program, placement)}
        )
        if self in unfinished:  # A signal handler may have read a value during a compilation.
            running.run(program, course, executables, list(self.inputs), self.scalars, self.delivered)
        is_hot = bool(executables)
        programs, compile_seconds = cache.prepared.so_far[0] - programs, cache.prepared.so_far[1] - compile_seconds
        seconds = time.perf_counter() - start
        history.note(program, cut, is_hot=is_hot, seconds=seconds, programs=programs, compile_seconds=compile_seconds)
        self.has_compiled = programs > 0

    def _finish(self) -> None:
        self.deliver()
        if self.checks or late_checks.unsettled:
            results = [self.results[slot] for slot in self.outputs]
            late_checks.follow(self.checks, self.inputs, results)
            self.is_on_accelerator = all(_is_on_accelerator(value) for value in results)
        self.close()

    def close(self, absent: Absent | None = None) -> None:
        """Let go of everything. `absent` is the source of the results, if they were not computed."""
        self.sealed = True
        self.disown_results(absent)
        unfinished.pop(self, None)
        self.undoers.clear()
        self.results, self.inputs, self.checks, self.delivered = [], {}, [], []
        tuning.resume_collection()


def _has_constraint(steps: list[Step]) -> bool:
    constraint = spreading.Constraint
    return True in [type(step[0]) is constraint for step in steps]


def _is_on_accelerator(value: Value) -> bool:
    return value.spec.device is not CPU and type(value.data) is not np.ndarray


def _open(state: ThreadState, place: device) -> Segment:
    segment = state.segments.get(id(place))
    if segment is not None and not segment.sealed:
        if not segment.is_full() or (place is not CPU and segment.waits_for_next_turn()):
            return segment
        segment.run(segment.cut_when_full)
    if state.capture is not None:
        capture: Segment = state.capture.before_step()
        return capture
    _run_orphans()
    state.bequest = state.bequest or _Bequest(state.segments)
    segment = state.segments[id(place)] = Segment()
    unfinished[segment] = None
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
    return record_in(this_thread(), kernel, operands if type(operands) is list else list(operands))


def record_in(state: ThreadState, kernel: Kernel, operands: list[Any]) -> list[Value]:
    segment = state.segments.get(kernel.device_id)
    if segment is None or segment.sealed or len(segment.steps) >= segment.next_audit_step:
        if kernel.device is META:
            return [without_data(spec) for spec in kernel.outputs]
        segment = _open(state, kernel.device)
    results: list[Value] | None = segment.append(kernel, operands)
    return _record_after_settling(kernel, operands, segment) if results is None else results


def _record_after_settling(kernel: Kernel, operands: Sequence[Any], segment: Segment) -> list[Value]:
    """For operands that are batched, dropped or pending elsewhere."""
    values = [operand for operand in operands if type(operand) is Value]
    if any(type(value.source) is Batch for value in values):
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
            operand.computed()
    late_checks.follow([late], (), [result])


def _abandon_readers(values: set[Value], absent: Absent) -> None:
    for segment in list(unfinished):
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
    for segment in list(unfinished):
        segment.run()
    hot.wait()
    late_checks.settle()


class eagerly:
    """Run CPU ops on computed data at once, so that per-sample work stays out of the training step's program."""

    def __enter__(self) -> None:
        state = this_thread()
        self.previous, state.eager = state.eager, True

    def __exit__(self, *exception: object) -> None:
        this_thread().eager = self.previous


@exiting.at_exit
def raise_pending_errors() -> None:
    for segment in list(unfinished):
        if segment.checks:
            segment.run()
    hot.wait()
    late_checks.settle()


def _start_afresh_in_child() -> None:
    _orphans.clear()
    for segment in unfinished:
        segment.lock, segment.checks = threading.RLock(), []


if hasattr(os, "register_at_fork"):
    # A child cannot wait for XLA's threads. What is only recorded, it can run cold.
    os.register_at_fork(before=background.wait)
    os.register_at_fork(before=hot.wait, after_in_child=_start_afresh_in_child)
