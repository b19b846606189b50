"""Finds the first real difference between two recordings.

Training magnifies rounding, so no fixed tolerance tells it from a fault. When a value is beyond the tolerance, PyTorch
is run again with each parameter nudged by a tenth of the tolerance. What then moves about as far is drift.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from clorch._tools.compare.probe.events import FLOW, GRADIENT, LOSS, OUTPUT, PARAMETER, Event
from clorch._tools.compare.runs import Run

_TOLERANCES = {"torch.bfloat16": 5e-2, "torch.float16": 1e-2}
_USUAL_TOLERANCE = 1e-4
# Drift may be this many times what the nudge causes.
_MARGIN = 5
# A gradient that is zero in exact arithmetic, as that of a bias before a BatchNorm, is all rounding. So no gradient or
# parameter counts as smaller than this share of the step's largest.
_FLOOR = 1e-3
# An output that the nudge moves by this much has nothing left to show.
_LOST = 0.1

_Key = tuple[int, str, str, int]


class Pair(NamedTuple):
    theirs: Event | None
    ours: Event | None
    error: float
    """Relative. It is infinite if the two are not even of one kind."""

    @property
    def event(self) -> Event:
        event = self.theirs or self.ours
        assert event is not None
        return event


@dataclasses.dataclass
class Outcome:
    compared: int = 0
    steps: int = 0
    largest: Pair | None = None
    drifted: int = 0
    """How many were beyond the tolerance, and no further than the nudge explains."""
    difference: Pair | None = None
    own_drift: float | None = None
    """How far the nudge moves PyTorch's value, at the difference."""
    flows: tuple[Pair | None, Pair | None] = (None, None)
    """For a gradient: the last module output whose gradient agrees, and the first whose gradient does not."""
    lost_at: Pair | None = None
    """Where PyTorch no longer agrees with itself."""


def default_tolerance(events: Sequence[Event]) -> float:
    return max((_TOLERANCES.get(event.digest.dtype, _USUAL_TOLERANCE) for event in events), default=_USUAL_TOLERANCE)


def _keyed(events: Sequence[Event]) -> dict[_Key, Event]:
    counts: collections.Counter[tuple[int, str, str]] = collections.Counter()
    keyed = {}
    for event in events:
        counts[key := (event.step, event.kind, event.name)] += 1
        keyed[*key, counts[key]] = event
    return keyed


def _error(theirs: Event, ours: Event, floor: float) -> float:
    first, second = theirs.digest, ours.digest
    if (first.dtype, first.shape, first.non_finite_places) != (second.dtype, second.shape, second.non_finite_places):
        return math.inf
    distance = first.magnitude(first.values - second.values)
    return distance and distance / max(first.magnitude(), second.magnitude(), floor)


def _pairs(reference: Sequence[Event], other: Sequence[Event], is_cut: bool) -> Iterator[tuple[_Key, Pair]]:
    """In the reference's order, up to where the runs take different paths. `is_cut` excuses an early end."""
    floors: dict[tuple[int, str], float] = collections.defaultdict(float)
    for event in reference:
        if event.kind in (GRADIENT, PARAMETER):
            floors[event.step, event.kind] = max(floors[event.step, event.kind], _FLOOR * event.digest.magnitude())
    by_key, required = _keyed(other), (event for event in other if not event.is_optional)
    for key, theirs in _keyed(reference).items():
        ours = by_key.get(key) if theirs.is_optional else next(required, None)
        if ours is not None and (ours.step, ours.kind, ours.name) == key[:3]:
            error = _error(theirs, ours, floors[theirs.step, theirs.kind])
            # A library's layer may lay out the input of its parts in its own way.
            if not (theirs.is_optional and theirs.kind in (OUTPUT, FLOW) and theirs.digest.shape != ours.digest.shape):
                yield key, Pair(theirs, ours, error)
        elif not theirs.is_optional:
            if ours is not None or not is_cut:
                yield key, Pair(theirs, ours, math.inf)
            return
    if not is_cut and (extra := next(required, None)) is not None:
        yield (extra.step, extra.kind, extra.name, 0), Pair(None, extra, math.inf)


class Drift:
    """How far each of PyTorch's values moves under the nudge.

    The second nudge is the first one's opposite. If rounding put an element on the other side of a kink, such as
    ReLU's, one of the two does that as well.
    """

    def __init__(self, reference: Sequence[Event], nudged: Callable[[int], Run]) -> None:
        self._reference, self._nudged = reference, nudged
        self._signs = [1, -1]
        self._moves: dict[_Key, float] = {}

    def explains(self, key: _Key, error: float) -> bool:
        while error > _MARGIN * self.at(key) and self._signs:
            self._add(self._nudged(self._signs.pop(0)))
        return error <= _MARGIN * self.at(key)

    def at(self, key: _Key) -> float:
        return self._moves.get(key, 0.0)

    def _add(self, run: Run) -> None:
        errors = {key: pair.error for key, pair in _pairs(self._reference, run.events, run.is_cut)}
        by_step = collections.defaultdict(list)
        for key, error in errors.items():
            by_step[key[0]].append(error)
        typical = {step: statistics.median(found) for step, found in by_step.items()}
        # One number can stay put by chance, so it also counts what it did before, and what is typical of its step.
        so_far: dict[tuple[str, str], float] = collections.defaultdict(float)
        for key, error in errors.items():
            so_far[key[1:3]] = max(so_far[key[1:3]], error)
            self._moves[key] = max(self.at(key), so_far[key[1:3]], typical[key[0]])
        # Once the nudged run has gone another way, anything may follow.
        following = itertools.dropwhile(lambda key: errors.get(key) != math.inf, _keyed(self._reference))
        self._moves |= dict.fromkeys(following, math.inf)


def judge(
    reference: Sequence[Event], ours: Sequence[Event], tolerance: float, drift: Drift, *, is_cut: bool
) -> Outcome:
    outcome = Outcome()
    flows: list[tuple[_Key, Pair]] = []
    for key, pair in _pairs(reference, ours, is_cut):
        event = pair.event
        if event.kind == FLOW:  # Views and aliases make these unreliable, so they only point to a cause.
            flows = [*flows, (key, pair)] if flows and flows[-1][0][0] == event.step else [(key, pair)]
            continue
        is_exact = "float" not in event.digest.dtype and "complex" not in event.digest.dtype
        if pair.error > (0 if is_exact else tolerance):
            if not drift.explains(key, pair.error):
                outcome.difference, outcome.own_drift = pair, drift.at(key)
                if event.kind == GRADIENT:
                    outcome.flows = _parting([flow for flow in flows if flow[0][0] == event.step], tolerance, drift)
                break
            if pair.error == math.inf or (event.kind not in (GRADIENT, PARAMETER) and pair.error > _LOST):
                outcome.lost_at = pair
                break
            outcome.drifted += 1
        outcome.compared, outcome.steps = outcome.compared + 1, event.step
        if event.kind in (OUTPUT, LOSS) and (outcome.largest is None or pair.error > outcome.largest.error):
            outcome.largest = pair
    return outcome


def _parting(flows: Sequence[tuple[_Key, Pair]], tolerance: float, drift: Drift) -> tuple[Pair | None, Pair | None]:
    agreeing = None
    for key, pair in flows:
        if pair.error > tolerance and not drift.explains(key, pair.error):
            return agreeing, pair
        agreeing = pair
    return agreeing, None
