"""A search for a step length that meets the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from clorch._core.tensor.base import Tensor

_SUFFICIENT_DECREASE = 1e-4
_CURVATURE = 0.9
_NARROWEST_BRACKET = 1e-9
# The part of a bracket, at each end, in which a trial teaches little.
_MARGIN = 0.1


class Point(NamedTuple):
    """What is known at one step length. `slope` is the derivative along the direction of search."""

    length: Any
    loss: float
    grad: Tensor
    slope: Tensor


def _cubic_minimum(one: Point, other: Point, low: Any, high: Any) -> Any:
    """Where in `[low, high]` the cubic through both points is least, or the middle if it has no minimum."""
    bend = one.slope + other.slope - 3 * (one.loss - other.loss) / (one.length - other.length)
    discriminant = bend**2 - one.slope * other.slope
    if not discriminant >= 0:
        return (low + high) / 2
    left, right = (one, other) if one.length <= other.length else (other, one)
    root = discriminant.sqrt()
    fraction = (right.slope + root - bend) / (right.slope - left.slope + 2 * root)
    return min(max(right.length - (right.length - left.length) * fraction, low), high)


class WolfeSearch:
    """`probe(length)` evaluates a point. After the first, at most `budget` more are tried."""

    def __init__(self, probe: Callable[[Any], Point], start: Point, reach: Tensor, budget: int) -> None:
        # `reach` is the furthest that any element moves in a step of length 1.
        self._probe, self._start, self._reach, self._budget = probe, start, reach, budget

    def run(self, length: Any) -> Point:
        previous, trial = self._start, self._probe(length)
        for attempt in range(self._budget):
            if self._is_too_high(trial) or (attempt > 1 and trial.loss >= previous.loss):
                return self._narrow(previous, trial)
            if self._is_flat(trial):
                return trial
            if trial.slope >= 0:
                return self._narrow(previous, trial)
            nearest = trial.length + 0.01 * (trial.length - previous.length)
            previous, trial = trial, self._try(_cubic_minimum(previous, trial, nearest, trial.length * 10))
        return self._narrow(self._start, trial)

    def _try(self, length: Any) -> Point:
        self._budget -= 1
        return self._probe(length)

    def _is_too_high(self, point: Point) -> bool:
        return bool(point.loss > self._start.loss + _SUFFICIENT_DECREASE * point.length * self._start.slope)

    def _is_flat(self, point: Point) -> bool:
        return bool(abs(point.slope) <= -_CURVATURE * self._start.slope)

    def _narrow(self, best: Point, other: Point) -> Point:
        """Shrink a bracket that holds an acceptable length."""
        if not best.loss <= other.loss:
            best, other = other, best
        stalled = False
        while self._budget > 0 and not abs(other.length - best.length) * self._reach < _NARROWEST_BRACKET:
            length, stalled = _next_length(best, other, stalled)
            trial = self._try(length)
            if self._is_too_high(trial) or trial.loss >= best.loss:
                best, other = (best, trial) if best.loss <= trial.loss else (trial, best)
            elif self._is_flat(trial):
                return trial
            else:
                best, other = trial, best if trial.slope * (other.length - best.length) >= 0 else other
        return best


def _next_length(one: Point, other: Point, stalled: bool) -> tuple[Any, bool]:
    """The next length to try, and whether it hugs an end of the bracket. It may not do so twice in a row."""
    low, high = sorted((one.length, other.length))
    length, margin = _cubic_minimum(one, other, low, high), _MARGIN * (high - low)
    if not min(high - length, length - low) < margin:
        return length, False
    if not stalled and low < length < high:
        return length, True
    return high - margin if abs(length - high) < abs(length - low) else low + margin, False
