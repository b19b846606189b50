"""Puts a comparison into words."""

from __future__ import annotations

import linecache
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from clorch._tools.compare.judging import Outcome, Pair
from clorch._tools.compare.probe.events import FLOW, GRADIENT, INPUT, LOSS, OUTPUT, PARAMETER, Digest, Event

_SUBJECTS = {
    INPUT: "the input of {}",
    OUTPUT: "the output of {}",
    FLOW: "the output of {}",
    LOSS: "the loss given to {}",
    GRADIENT: "the gradient of {}",
    PARAMETER: "the parameter {}",
}
_CAUSES = {
    INPUT: "All before it agrees, so look at the data, or at the code that runs between the modules.",
    LOSS: "All before it agrees, so look at the code between the last module and backward().",
}


def _subject(event: Event) -> str:
    return _SUBJECTS[event.kind].format(event.name)


def _source(event: Event) -> str:
    path = os.path.abspath(event.file).removeprefix(os.getcwd() + os.sep)
    return f"{path}:{event.line}  {linecache.getline(event.file, event.line).strip()}".rstrip()


def _described(digest: Digest) -> str:
    odd = f", {digest.non_finite} NaN or infinite" * bool(digest.non_finite)
    return f"{digest.dtype.removeprefix('torch.')} {digest.shape}, root mean square {digest.magnitude():.3g}{odd}"


def _values(theirs: Digest, ours: Digest, error: float) -> list[str]:
    if error == math.inf or not theirs.is_whole:
        return [_described(theirs), _described(ours)]
    worst = int(np.abs(theirs.values - ours.values).argmax())
    place = f" at {list(map(int, np.unravel_index(worst, theirs.shape)))}, in {theirs.shape}" * (theirs.values.size > 1)
    return [f"{digest.values[worst]:.8g}{place}" for digest in (theirs, ours)]


def difference(outcome: Outcome, pair: Pair, tolerance: float) -> Iterator[str]:
    theirs, ours, event = pair.theirs, pair.ours, pair.event
    if theirs is None or ours is None or (theirs.step, theirs.kind, theirs.name) != (ours.step, ours.kind, ours.name):
        yield f"The runs take different paths in step {event.step}. What comes next is"
        for library, reached in (("PyTorch", theirs), ("clorch", ours)):
            yield f"  {library:<9}" + (f"{_subject(reached)}, at {_source(reached)}" if reached else "the script's end")
        return
    yield f"First difference, in step {event.step}: {_subject(event)}"
    yield f"  {_source(event)}"
    for library, text in zip(("PyTorch", "clorch"), _values(theirs.digest, ours.digest, pair.error), strict=True):
        yield f"  {library:<9}{text}"
    if pair.error < math.inf:
        yield (
            f"  The relative error is {pair.error:.1e}. The tolerance is {tolerance:g}, "
            f"and a nudge to PyTorch's parameters moves it by {outcome.own_drift:.1e}."
        )
    if event.kind in _CAUSES:
        yield f"  {_CAUSES[event.kind]}"
    for words, flow in zip(("still agrees", "first differs"), outcome.flows, strict=True):
        if flow is not None:
            yield f"  Going backward, the gradient {words} at {_subject(flow.event)}, {_source(flow.event)}"


def agreement(outcome: Outcome, tolerance: float) -> Iterator[str]:
    steps = f"{outcome.steps} step{'s' * (outcome.steps != 1)}"
    yield f"No difference in {outcome.compared} tensors over {steps}, at a tolerance of {tolerance:g}."
    if (largest := outcome.largest) is not None:
        yield f"  The largest error of an output or loss is {largest.error:.1e}, in {_subject(largest.event)}."
    if outcome.drifted:
        yield f"  {outcome.drifted} drifted beyond the tolerance, as PyTorch's own do when its parameters are nudged."
    if outcome.lost_at is not None:
        yield f"  It ends where {unrepeatable(outcome.lost_at)}"


def unrepeatable(pair: Pair) -> str:
    event = pair.event
    return f"two runs of PyTorch disagree too, in step {event.step}: {_subject(event)}, at {_source(event)}"


def speeds(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> Iterator[str]:
    """The arguments are the facts of two timed runs."""
    yield f"{'':<36}{'PyTorch':>12}{'clorch':>12}{'ratio':>8}"
    counts = " and ".join(map(str, dict.fromkeys([theirs["steps"], ours["steps"]])))
    whole = f"Setting up and {counts} steps" if theirs["steps"] else "The whole script"
    for label, key in ((whole, "seconds"), ("One step, over the later half", "step_seconds")):
        if theirs[key] and ours[key]:
            yield f"{label:<36}{_time(theirs[key]):>12}{_time(ours[key]):>12}{ours[key] / theirs[key]:>8.2f}"


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"
