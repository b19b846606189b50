"""What each thread has run so far, and which regions of it have earned their compilation."""

from __future__ import annotations

import dataclasses
import itertools
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from clorch._runtime.execute import prices, regions
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.program import Part, Program, parts

_K = TypeVar("_K")
_V = TypeVar("_V")

# In microseconds: what Python takes to record a step, and the least prospect for which regions are looked for.
_RECORDING, _LEAST_PROSPECT = 10, 200
# A thread's first program also pays for importing JAX and starting XLA.
_START = 1_000_000

# In steps. On an accelerator a launch costs more, and a shorter program is not cut.
_LONGEST_UNCUT, _LONGEST_MERGED = 512, 4096

_LONGEST_PERIOD, _REST = 8, 15
_MOST_HISTORIES, _MOST_DIVISIONS, _MOST_OUTLINES = 4096, 32, 256


@dataclasses.dataclass(slots=True)
class History:
    estimate: prices.Estimate
    # What compiling it at the start would have saved so far.
    missed: float = 0
    # The thread's `time` from which it runs compiled, once that is decided.
    hot_from: float | None = None
    sightings: int = 0
    last_seen: int = 0
    period: int = 0
    regular_returns: int = 0
    # The launches that one executable would have saved, and whether it is being compiled.
    launches: int = 0
    is_merging: bool = False

    def is_hot(self) -> bool:
        return self.hot_from is not None and self.hot_from <= _seen.time


class Padding(NamedTuple):
    """Run this program instead, with these sizes as its first scalars."""

    program: Program
    sizes: list[int]


class Course:
    """How a program runs: whole if there are no `parts`. `choices` has one for each, where True means hot."""

    def __init__(self, choices: Sequence[Choice], parts: Sequence[Part] = ()) -> None:
        self.choices, self.parts = choices, parts
        # What the compiler should begin on, for a later run.
        self.upcoming: Sequence[Program] = ()


Choice = bool | Course | Padding

COLD, HOT = Course([False]), Course([True])


class _Seen(threading.local):
    """Each thread counts for itself, so that what it compiles does not depend on how threads interleave."""

    def __init__(self) -> None:
        self.histories: OrderedDict[int, History] = OrderedDict()
        self.divisions: OrderedDict[Any, list[Part]] = OrderedDict()
        self.outlines: OrderedDict[int, list[Any]] = OrderedDict()
        # How many programs it has run, and how long they should have taken cold.
        self.cuts, self.time = 0, 0.0
        self.upcoming: list[Program] = []
        # For outlines of which no part would gain from compiling, how many more programs go by unexamined.
        self.resting: OrderedDict[int, int] = OrderedDict()
        self.is_promising = self.has_compiled = False


_seen = _Seen()


def earned_course(program: Program) -> Course:
    """Count one more sighting of `program`."""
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
    course = _examined(program)
    if course is COLD and not _seen.is_promising:
        remember(_seen.resting, outline, _REST, _MOST_OUTLINES)
    if _seen.upcoming:
        course = Course(course.choices, course.parts)
        course.upcoming, _seen.upcoming = _seen.upcoming, []
    return course


def all_hot(program: Program) -> Course:
    divided = regions_of(program)
    return Course([True] * len(divided), divided) if divided else HOT


def settled_course(program: Program) -> Course:
    """For an accelerator's program whose regions are compiled. In a long run it earns one executable for them all."""
    history, course = history_of(program), all_hot(program)
    if len(course.parts) > 1 and len(program.steps) <= _LONGEST_MERGED:
        history.launches += len(course.parts) - 1
        # As long again gives the compiler time to finish.
        rounds = history.launches * prices.LAUNCH / history.estimate.price
        if rounds >= 2:
            return HOT
        if rounds >= 1 and not history.is_merging:
            history.is_merging, course.upcoming = True, [program]
    return course


def _examined(program: Program) -> Course:
    if history_of(program).hot_from == 0:
        return all_hot(program)
    divided = regions_of(program)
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
    history = history_of(region)
    if history.is_hot():
        return True
    pieces = _steady_pieces(region) if history.estimate.prospect >= _LEAST_PROSPECT else []
    histories = [history_of(piece.program) if is_steady else None for piece, is_steady in pieces]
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
    remember(_seen.outlines, outline, steady, _MOST_OUTLINES)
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


def _has_earned(program: Program, history: History, saving: float) -> bool:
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
    return history.is_hot()


def regions_of(program: Program) -> list[Part]:
    """Empty if it stays whole."""
    if program.steps[0][0].device is not CPU and len(program.steps) <= _LONGEST_UNCUT:
        return []
    divided = _seen.divisions.get(program)
    if divided is None:
        cuts = regions.repeating_cuts(program)
        if len(cuts) == 2:
            return []
        divided = parts(program, cuts)
    remember(_seen.divisions, program, divided, _MOST_DIVISIONS)
    return divided


def remember(memory: OrderedDict[_K, _V], key: _K, item: _V, most: int) -> None:
    memory[key] = item
    memory.move_to_end(key)
    if len(memory) > most:
        memory.popitem(last=False)


def history_of(program: Program) -> History:
    key = hash(program)
    history = _seen.histories.get(key) or History(prices.of_program(program))
    remember(_seen.histories, key, history, _MOST_HISTORIES)
    return history


def count_return(history: History) -> None:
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
