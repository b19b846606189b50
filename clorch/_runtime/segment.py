"""The pending segment: kernels that were called and have not run yet. Each thread has one for each device."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, count, repeat
from typing import Any, NamedTuple

import numpy as np

from clorch._runtime import batching, cache, cold, exhaustion, history, hot, policy, spreading, tuning
from clorch._runtime.callsite import user_line
from clorch._runtime.devices import META, device
from clorch._runtime.kernel import Kernel
from clorch._runtime.ownership import reference_counts
from clorch._runtime.policy import Cut
from clorch._runtime.program import Program, Step, dependents
from clorch._runtime.value import Absent, StandIn, Value, without_data

# These bounds keep memory flat in a loop that never reads a value.
_MOST_STEPS = 8192
_MOST_STRANDED_BYTES = 256 << 20
# The first pullbacks are the loss's. With it they fuse, and apart from it they would need its large intermediates.
_PULLBACKS_WITH_FORWARD = 6

_unfinished: dict[Segment, None] = {}


class _ThisThread(threading.local):
    eager = False
    trusting = False
    backward_pass = 0  # How many have begun.

    def __init__(self) -> None:
        self.segments: dict[int, Segment] = {}
        self.guarded: Segment | None = None
        self.capture: Any = None


this_thread = _ThisThread()


class _Guard(NamedTuple):
    """A check that waits for its data. It protects the step at `position`."""

    check: Callable[..., None]
    operands: Sequence[Any]
    position: int
    line: str


class Segment:
    has_lost_inputs = False
    # How many steps it may have, and what ending there counts as.
    most_steps, cut_when_full = _MOST_STEPS, Cut.BOUND

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.steps: list[Step] = []
        self.inputs: dict[Value, int] = {}
        self.scalars: list[Any] = []
        self.results: list[Value] = []
        self.guards: list[_Guard] = []
        # What each storage held before the writes that follow a guard: (guards so far, its state).
        self.overwritten: weakref.WeakKeyDictionary[Any, list[tuple[int, Any]]] | None = None
        # For undoing writes if memory runs out: a storage's id, the slot written, and its former source and layout.
        self.writes: list[tuple[int, Any, int | None, Any]] = []
        self.undoers: list[tuple[Any, Callable[..., None], tuple[Any, ...]]] = []
        self.input_bytes = 0
        # `is_full` is asked again when the inputs or the steps reach these.
        self.next_audit_bytes, self.next_audit_step = _MOST_STRANDED_BYTES, _MOST_STEPS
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
        self.next_audit_bytes, self.next_audit_step = self.input_bytes + _MOST_STRANDED_BYTES, self.most_steps
        pairs = zip(reference_counts(self.inputs), self.inputs, strict=True)
        # Batches and random draws pile up. Earlier results and what is being overwritten were there all along.
        replaced = {value.replaces for value in self.results}
        fresh = [value for held, value in pairs if not held and value.slot is None]
        stranded = sum(value.spec.nbytes for value in fresh if self.inputs[value] not in replaced)
        return stranded > _MOST_STRANDED_BYTES

    def run(self, cut: Cut = Cut.READ) -> None:
        """Compute every result that is still referred to. If this is interrupted, it can be called again."""
        with self.lock:
            self.sealed = True
            if self not in _unfinished:
                return
            try:
                if not self.delivered:
                    self._execute(self._program(), cut)
            except exhaustion.SUSPECTS as error:
                self._recover(error)
            if self in _unfinished:
                self._finish()
        if self.has_compiled:
            history.warn_if_compiling_dominates()

    def _recover(self, error: Exception) -> None:
        from clorch._runtime import recovery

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
        failure = self._check_guards()
        for value in self.results:
            if value.source is self:
                value.source = value.replaces = None
        del _unfinished[self]
        self.undoers.clear()
        self.results, self.inputs, self.guards, self.delivered, self.overwritten = [], {}, [], [], None
        tuning.resume_collection()
        if failure is not None:
            raise failure[0](failure[1])

    def _check_guards(self) -> tuple[type[Exception], str] | None:
        for passed, guard in enumerate(self.guards):
            try:
                _run_check(guard.check, guard.operands)
            except Exception as error:
                message = f"{error}\nThe call that caused this error was made earlier, at\n{guard.line}"
                self._undo_from(passed, message)
                return type(error), message
        return None

    def _undo_from(self, failed: int, message: str) -> None:
        """Leave things as an exception at the guarded call would have: later writes undone, its results unusable."""
        lost = Absent(RuntimeError, f"This tensor has no value, because computing it failed: {message}")
        for guard in self.guards[failed:]:
            if guard is self.guards[failed] or not _passes(guard):
                for slot in dependents(self.steps, guard.position):
                    self.results[slot].data, self.results[slot].source = None, lost
        for storage, states in (self.overwritten or {}).items():
            earlier = [state for guards, state in states if guards > failed]
            if earlier:
                storage.restore(earlier[0])

    def note_write(self, storage: Any, state: Any) -> None:
        if self.overwritten is None:
            self.overwritten = weakref.WeakKeyDictionary()
        states = self.overwritten.setdefault(storage, [])
        if not states or states[-1][0] != len(self.guards):
            states.append((len(self.guards), state))


def _run_check(check: Callable[..., None], operands: Sequence[Any]) -> None:
    cold.run_check(check, [operand.numpy() if type(operand) is Value else operand for operand in operands])


def _passes(guard: _Guard) -> bool:
    try:
        _run_check(guard.check, guard.operands)
    except Exception:
        return False
    return True


def _open(place: device) -> Segment:
    segment = this_thread.segments.get(id(place))
    if segment is not None and not segment.sealed:
        if not segment.is_full():
            return segment
        segment.run(segment.cut_when_full)
    if this_thread.capture is not None:
        capture: Segment = this_thread.capture.before_step()
        return capture
    segment = this_thread.segments[id(place)] = Segment()
    _unfinished[segment] = None
    tuning.postpone_collection()
    return segment


def record(kernel: Kernel, operands: Sequence[Any]) -> list[Value]:
    """Append a call of `kernel` on values and Python numbers, and return its pending results."""
    segment: Any = this_thread.segments.get(id(kernel.device))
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


def guard(result: Value, check: Callable[..., None], operands: Sequence[Any], line: str | None = None) -> None:
    """Have `check` examine `operands` when the step just recorded, which gives `result`, has run."""
    segment = result.source
    if type(segment) is batching.Batch:
        segment, (check, operands) = segment.whole.source, batching.whole_check(check, operands)
    segment.guards.append(_Guard(check, operands, len(segment.steps) - 1, line or user_line()))
    if segment is not this_thread.capture:
        this_thread.guarded = segment


def if_undone(written: Value, undo: Callable[..., None], *arguments: Any) -> None:
    """Call `undo` if running out of memory takes back the write of this value."""
    if type(written.source) is Segment:
        written.source.undoers.append((written.slot, undo, arguments))


def with_checks() -> Segment | None:
    """This thread's segment in which checks are waiting, if there is one."""
    guarded = this_thread.guarded
    return guarded if guarded is not None and guarded.guards else None


def settle_checks() -> None:
    """Run the checks that are waiting, before a change that their failure could not undo."""
    if (guarded := with_checks()) is not None:
        guarded.run()


def flush(cut: Cut = Cut.READ) -> None:
    """Launch this thread's pending work."""
    for segment in list(this_thread.segments.values()):
        segment.run(cut)


def compile_at_first_sight(allowance: policy.Allowance) -> None:
    """Have this thread's pending work compiled, with whatever joins it, though it has not repeated."""
    for segment in this_thread.segments.values():
        segment.allowance = allowance


def begin_backward_pass() -> None:
    """Make a heavy forward pass a program of its own, so that reading the loss does not wait for the whole step."""
    for segment in this_thread.segments.values():
        if not segment.sealed and policy.is_worth_overlapping(segment.steps):
            segment.most_steps, segment.cut_when_full = len(segment.steps) + _PULLBACKS_WITH_FORWARD, Cut.OVERLAP
            segment.next_audit_step = min(segment.next_audit_step, segment.most_steps)


def end_backward_pass() -> None:
    """A second backward pass in one segment means a loop with no other cut, which must not unroll."""
    for segment in list(this_thread.segments.values()):
        segment.backward_passes += 1
        if segment.backward_passes > 1:
            segment.run(Cut.STEP)


def synchronize() -> None:
    """Finish the pending work of every thread, and raise any error that it holds."""
    for segment in list(_unfinished):
        segment.run()
    hot.wait()


def eagerly() -> contextlib.AbstractContextManager[None]:
    """Run CPU ops on computed data at once, so that per-sample work stays out of the training step's program."""
    return _switched_on("eager")


def trusting() -> contextlib.AbstractContextManager[None]:
    """Leave out the checks that would have to wait for their data, for a caller that has checked it in advance."""
    return _switched_on("trusting")


@contextlib.contextmanager
def _switched_on(switch: str) -> Iterator[None]:
    previous = getattr(this_thread, switch)
    setattr(this_thread, switch, True)
    try:
        yield
    finally:
        setattr(this_thread, switch, previous)


@atexit.register
def raise_pending_errors() -> None:
    for segment in list(_unfinished):
        if segment.guards:
            segment.run()
    hot.wait()


def _renew_locks() -> None:
    for segment in _unfinished:
        segment.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    # A child cannot wait for XLA's threads. What is only recorded, it can run cold.
    os.register_at_fork(before=hot.wait, after_in_child=_renew_locks)
