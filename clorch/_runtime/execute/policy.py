"""Which executor runs a program. The choice depends on the programs seen so far, never on a clock or the disk."""

from __future__ import annotations

import dataclasses
import enum
import itertools
import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, TypeVar

from clorch._runtime.execute import prices, regions
from clorch._runtime.ir import devices
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.program import Part, Program, Step, parts
from clorch._runtime.memory import exhaustion
from clorch._runtime.system import tuning

_K = TypeVar("_K")
_V = TypeVar("_V")

EXECUTORS = ("auto", "cold", "hot", "repeats")

# An accelerator's program is small if NumPy runs it in this share of the time that compiling it would take.
_SMALL_SHARE_OF_PRICE = 0.025
# From these sizes on, an accelerator takes longer over a kernel than Python does, and over the lot than a launch does.
_HEAVY_KERNEL_ELEMENTS, _HEAVY_PROGRAM_ELEMENTS = 4_000_000, 200_000_000

# A kernel beyond both, such as an optimizer's, is many passes over memory for NumPy and one for XLA.
_FEW_OPERANDS, _FEW_ELEMENTS = 4, 1 << 16

# In microseconds: what Python takes to record a step, and the least prospect for which regions are looked for.
_RECORDING, _LEAST_PROSPECT = 10, 200
# What a replay takes to record a step, and the share of a captured function's time that is worth its compilation.
_REPLAYING, _WORTHWHILE_SHARE = 2, 0.25
# With less, a program is not worth a launch however often it repeats.
_LEAST_REPEATED_PROSPECT = 60
_LONGEST_UNINTERRUPTED = 3_000_000
# A thread's first program also pays for importing JAX and starting XLA.
_START = 1_000_000

_LONGEST_PERIOD, _REST = 8, 15
_MOST_HISTORIES, _MOST_DIVISIONS, _MOST_OUTLINES = 4096, 32, 256


class Cut(enum.Enum):
    """Why a segment ends."""

    READ = enum.auto()
    STEP = enum.auto()
    BOUND = enum.auto()
    CAPTURED = enum.auto()
    OVERLAP = enum.auto()
    ORPHANED = enum.auto()


@dataclasses.dataclass
class Allowance:
    """How many more programs may be compiled at first sight. The limit protects code whose shapes never repeat."""

    programs: int


@dataclasses.dataclass(slots=True)
class _History:
    estimate: prices.Estimate
    # What compiling it at the start would have saved so far.
    missed: float = 0
    # The thread's `time` from which it runs compiled, once that is decided.
    hot_from: float | None = None
    sightings: int = 0
    last_seen: int = 0
    period: int = 0
    regular_returns: int = 0


class Course:
    """How a program runs: whole if there are no `parts`. `choices` has a bool for whether each is hot, or a course."""

    def __init__(self, choices: Sequence[bool | Course], parts: Sequence[Part] = ()) -> None:
        self.choices, self.parts = choices, parts
        # What the compiler should begin on, for a later run.
        self.upcoming: Sequence[Program] = ()


COLD, HOT = Course([False]), Course([True])


def checked_executor(name: str) -> str:
    if name not in EXECUTORS:
        raise ValueError(f"The executor must be one of {', '.join(EXECUTORS)}, not {name!r}")
    return name


executor = checked_executor(os.environ.get("CLORCH_EXECUTOR") or "auto")
deterministic = False
# While this holds anything, replicas in several processes are being updated, and must all round alike.
# Each holder says whether the update is the same as the last one, on which all ranks agree.
lockstep: dict[object, bool] = {}


class _Seen(threading.local):
    """Each thread counts for itself, so that what it compiles does not depend on how threads interleave."""

    def __init__(self) -> None:
        self.histories: OrderedDict[int, _History] = OrderedDict()
        self.divisions: OrderedDict[Any, list[Part]] = OrderedDict()
        self.outlines: OrderedDict[int, list[Any]] = OrderedDict()
        # How many programs it has run, and how long they should have taken cold.
        self.cuts, self.time = 0, 0.0
        self.upcoming: list[Program] = []
        # For outlines of which no part would gain from compiling, how many more programs go by unexamined.
        self.resting: OrderedDict[int, int] = OrderedDict()
        self.is_promising = self.has_compiled = False


_seen = _Seen()


def chooses() -> bool:
    return executor in ("auto", "repeats")


def course_of(program: Program, cut: Cut, allowance: Allowance | None = None) -> Course:
    """Count one more sighting of `program`, and say how to run it."""
    if lockstep or executor == "cold" or not tuning.backend_is_usable():
        return COLD
    if executor == "hot":
        return _all_hot(program)
    # Kernel by kernel, results do not depend on where segments were cut. Which thread runs an orphan is a matter of
    # timing, so it must not enter that one's counts.
    if deterministic or cut is Cut.ORPHANED:
        return COLD
    if cut is Cut.CAPTURED:
        return HOT
    if (allowance is not None or _compiles_what_repeats(program)) and _is_hot_at_once(program, cut, allowance):
        return _all_hot(program)
    estimate = prices.of_program(program)
    _seen.time += estimate.time + len(program.steps) * _RECORDING
    if estimate.prospect < _LEAST_PROSPECT and hash(program) not in _seen.histories:
        return COLD
    outline = regions.outline(program)
    rest = _seen.resting.get(outline, 0)
    if rest:
        _seen.resting[outline] = rest - 1
        return COLD
    _seen.is_promising = False
    course = _earned_course(program)
    if course is COLD and not _seen.is_promising:
        _remember(_seen.resting, outline, _REST, _MOST_OUTLINES)
    if _seen.upcoming:
        course = Course(course.choices, course.parts)
        course.upcoming, _seen.upcoming = _seen.upcoming, []
    return course


def is_compiled_when_captured(program: Program) -> bool:
    """Otherwise a replay records its kernels one by one, and they take their chances as any others do."""
    if executor == "cold" or (deterministic and chooses()) or not tuning.backend_is_usable():
        return False
    if executor != "auto" or devices.is_accelerator_in_use():
        return True
    estimate = prices.of_program(program)
    return estimate.saving + len(program.steps) * _REPLAYING > _WORTHWHILE_SHARE * estimate.time


def _all_hot(program: Program) -> Course:
    divided = _regions_of(program)
    return Course([True] * len(divided), divided) if divided else HOT


def _is_hot_at_once(program: Program, cut: Cut, allowance: Allowance | None) -> bool:
    history = _history_of(program)
    if history.hot_from is not None:
        return history.hot_from <= _seen.time
    if (
        allowance is not None
        and allowance.programs > 0
        and (history.estimate.saving > 0 or _compiles_what_repeats(program))
    ):
        allowance.programs -= 1
    elif not (_compiles_what_repeats(program) and _has_repeated(program, history, cut)):
        return False
    history.hot_from = 0
    return True


def _compiles_what_repeats(program: Program) -> bool:
    """Cold, an accelerator's work is on the host or is compiled kernel by kernel, so there is little to wait for."""
    return executor == "repeats" or _is_on_accelerator(program)


def _has_repeated(program: Program, history: _History, cut: Cut) -> bool:
    is_training = cut in (Cut.STEP, Cut.OVERLAP)
    if history.estimate.prospect < _LEAST_REPEATED_PROSPECT and not is_training:
        return False
    _count(history)
    is_steady = cut is not Cut.BOUND and history.regular_returns >= (2 if history.period == 1 else 3)
    return is_steady or (
        _is_on_accelerator(program) and not _is_small(program) and (history.sightings > 1 or is_training)
    )


def _earned_course(program: Program) -> Course:
    if _history_of(program).hot_from == 0:
        return _all_hot(program)
    divided = _regions_of(program)
    # Equal regions are decided together.
    counts: dict[Program, int] = {}
    for region in [part.program for part in divided] or [program]:
        counts[region] = counts.get(region, 0) + 1
    chosen = {region: _choice_for(region, count) for region, count in counts.items()}
    if not any(chosen.values()):
        return COLD
    if divided:
        return Course([chosen[part.program] for part in divided], divided)
    return HOT if (whole := chosen[program]) is True else whole  # type: ignore[return-value]


def _choice_for(region: Program, count: int) -> bool | Course:
    history = _history_of(region)
    if history.hot_from is not None and history.hot_from <= _seen.time:
        return True
    pieces = _steady_pieces(region) if history.estimate.prospect >= _LEAST_PROSPECT else []
    histories = [_history_of(piece.program) if is_steady else None for piece, is_steady in pieces]
    choices = [
        own is not None and _has_earned(piece.program, own, count * own.estimate.saving)
        for (piece, _), own in zip(pieces, histories, strict=True)
    ]
    saved = sum(own.estimate.saving for own in histories if own is not None and own.hot_from is not None)
    if _has_earned(region, history, count * (history.estimate.saving - saved)):
        return True
    return True in choices and Course(choices, [piece for piece, _ in pieces])


def _steady_pieces(region: Program) -> list[tuple[Part, bool]]:
    """If earlier regions had the same ops at other sizes: its parts, and whether each has always kept its shapes."""
    outline = regions.outline(region)
    steady = _seen.outlines.get(outline) or [step[0] for step in region.steps]
    _remember(_seen.outlines, outline, steady, _MOST_OUTLINES)
    regions.note_changes(steady, region)
    cuts = regions.steady_cuts(steady)
    if len(cuts) == 2 or not _may_pay(steady, cuts):
        return []
    known = set(steady)
    return [(part, all(step[0] in known for step in part.program.steps)) for part in parts(region, cuts)]


def _may_pay(steady: list[Any], cuts: list[int]) -> bool:
    for start, stop in itertools.pairwise(cuts):
        if steady[start] is not None and prices.saving_of(steady[start:stop]) > 0:
            return True
    return False


def _has_earned(program: Program, history: _History, saving: float) -> bool:
    """Nothing says how long a loop will go on, so the best guess is as long again as it has.

    The compiler works on another thread meanwhile, and the switch comes when it should have finished.
    """
    _seen.is_promising |= saving > 0
    if history.hot_from is None and saving > 0:
        history.missed += saving
        price = history.estimate.price + (0 if _seen.has_compiled else _START)
        if history.missed >= price:
            history.hot_from = _seen.time + (0 if saving >= price else price)
            _seen.upcoming.append(program)
            _seen.has_compiled = True
    return history.hot_from is not None and history.hot_from <= _seen.time


def _regions_of(program: Program) -> list[Part]:
    """Empty if it stays whole."""
    divided = _seen.divisions.get(program)
    if divided is None:
        cuts = regions.repeating_cuts(program)
        if len(cuts) == 2:
            return []
        divided = parts(program, cuts)
    _remember(_seen.divisions, program, divided, _MOST_DIVISIONS)
    return divided


def borrows_the_host(program: Program) -> bool:
    """Whether an accelerator's program that is not hot runs on NumPy, so that a new shape costs no compilation."""
    is_free_to_choose = chooses() and not (deterministic or lockstep)
    return _is_on_accelerator(program) and is_free_to_choose and _is_small(program)


def is_compiled_alone(kernel: Kernel) -> bool:
    """Whether a kernel of an update in lockstep is a program of its own. No cut or count of one rank's decides this."""
    if not lockstep or deterministic or not all(lockstep.values()):
        return False
    is_wide = len(kernel.inputs) > _FEW_OPERANDS and kernel.elements > _FEW_ELEMENTS
    return is_wide and kernel.loop() is None and tuning.backend_is_usable()


def may_run_uninterrupted(steps: Sequence[Step]) -> bool:
    """Whether Ctrl-C can wait for these, and they are sure to fit in memory. An accelerator's are only launched."""
    if steps[0][0].device is not CPU:
        return True
    nbytes = sum([spec.nbytes for step in steps for spec in step[0].outputs])
    return prices.time_of(steps) <= _LONGEST_UNINTERRUPTED and exhaustion.host_has_room(nbytes)


def is_worth_overlapping(steps: Sequence[Step]) -> bool:
    """Whether to launch a forward pass on its own, so that the accelerator works while Python records."""
    if not steps or steps[0][0].device is CPU:
        return False
    elements: int = sum([step[0].elements for step in steps])
    return elements >= max(_HEAVY_PROGRAM_ELEMENTS, len(steps) * _HEAVY_KERNEL_ELEMENTS)


def _is_on_accelerator(program: Program) -> bool:
    return program.steps[0][0].device is not CPU


def _is_small(program: Program) -> bool:
    estimate = prices.of_program(program)
    return estimate.time < _SMALL_SHARE_OF_PRICE * estimate.price


def _remember(memory: OrderedDict[_K, _V], key: _K, item: _V, most: int) -> None:
    memory[key] = item
    memory.move_to_end(key)
    if len(memory) > most:
        memory.popitem(last=False)


def _history_of(program: Program) -> _History:
    key = hash(program)
    history = _seen.histories.get(key) or _History(prices.of_program(program))
    _remember(_seen.histories, key, history, _MOST_HISTORIES)
    return history


def _count(history: _History) -> None:
    _seen.cuts += 1
    period = _seen.cuts - history.last_seen
    if history.sightings == 0 or period > _LONGEST_PERIOD:
        history.regular_returns = 0
    else:
        history.regular_returns = history.regular_returns + 1 if period == history.period else 1
    history.sightings += 1
    history.last_seen, history.period = _seen.cuts, period


def forget() -> None:
    global _seen
    _seen = _Seen()
