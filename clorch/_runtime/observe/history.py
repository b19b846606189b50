"""Where segments were cut and what running them cost, for `clorch.explain()`."""

from __future__ import annotations

import collections
import dataclasses
import time
import warnings

from clorch._runtime.execute import policy
from clorch._runtime.execute.policy import Cut
from clorch._runtime.ir.layout import Spec
from clorch._runtime.ir.program import Program
from clorch._runtime.observe import callsite

_MOST_SITES = 1024
_MOST_REASONS = 8
# The warning waits for this much compiling, in this many programs.
_WARNING_SECONDS, _WARNING_PROGRAMS = 20, 10


@dataclasses.dataclass(slots=True)
class Tally:
    cuts: int = 0
    ops: int = 0
    compiled_runs: int = 0
    programs: int = 0
    compile_seconds: float = 0.0
    run_seconds: float = 0.0
    reasons: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    last_compiled: Program | None = None


tallies: dict[tuple[str, int, Cut], Tally] = {}
_started = time.perf_counter()
_has_warned = False


def note(program: Program, cut: Cut, *, is_hot: bool, seconds: float, programs: int, compile_seconds: float) -> None:
    """`seconds` is all that the cut took. `compile_seconds` went into preparing `programs` new ones, on any thread."""
    frame = callsite.user_frame()
    key = (frame.f_code.co_filename, frame.f_lineno, cut)
    if key not in tallies and len(tallies) >= _MOST_SITES:
        key = ("<other lines>", 0, cut)
    tally = tallies.get(key) or tallies.setdefault(key, Tally())
    tally.cuts += 1
    tally.ops += len(program.steps)
    tally.compiled_runs += is_hot
    tally.run_seconds += max(seconds - compile_seconds, 0)
    if programs:
        reason = _difference(program, tally.last_compiled) if is_hot else "ops that only XLA can run, one by one"
        is_listed = reason in tally.reasons or len(tally.reasons) < _MOST_REASONS
        tally.reasons[reason if is_listed else "other changes"] += programs
        tally.programs += programs
        tally.compile_seconds += compile_seconds
        tally.last_compiled = program if is_hot else tally.last_compiled


def _difference(program: Program, earlier: Program | None) -> str:
    if earlier is None:
        return "the first program"
    if len(program.steps) != len(earlier.steps) or len(program.inputs) != len(earlier.inputs):
        return f"other ops ran ({len(earlier.steps)} before, {len(program.steps)} now)"
    for now, before in zip(program.inputs, earlier.inputs, strict=True):
        if now is not before:
            return f"an input changed from {_described(before)} to {_described(now)}"
    if program.steps != earlier.steps:
        return "an op, or an argument such as a size or a dim, changed"
    if program != earlier:
        return "other tensors were still in use"
    return "the program had left the cache"


def _described(spec: Spec) -> str:
    return f"{str(spec.dtype).removeprefix('torch.')} {list(spec.shape)}"


def warn_if_compiling_dominates() -> None:
    global _has_warned
    seconds = sum(tally.compile_seconds for tally in list(tallies.values()))
    programs = sum(tally.programs for tally in list(tallies.values()))
    if _has_warned or not policy.chooses() or seconds < _WARNING_SECONDS or programs < _WARNING_PROGRAMS:
        return
    if 2 * seconds > time.perf_counter() - _started:
        _has_warned = True
        frame = callsite.user_frame()
        message = f"clorch has spent most of its time, {seconds:.0f} s, compiling {programs} programs. "
        message += "print(clorch.explain()) shows which lines cause that"
        warnings.warn_explicit(message, RuntimeWarning, frame.f_code.co_filename, frame.f_lineno)


def forget() -> None:
    global _started
    tallies.clear()
    _started = time.perf_counter()
