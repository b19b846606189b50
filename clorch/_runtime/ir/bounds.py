"""What is known of an integer array's elements before it is computed. An index within bounds needs no check."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from clorch._runtime.ir import dtypes

Span = tuple[Any, Any]

_MOST_SPANS = 4


class Bounds:
    """Each element lies in one of these closed spans. Labels need two: the classes, and the index to be ignored."""

    __slots__ = ("spans",)

    def __init__(self, spans: Iterable[Span]) -> None:
        merged: list[Span] = []
        for low, high in sorted(span for span in spans if span[0] <= span[1]):
            if merged and low <= merged[-1][1] + 1:
                merged[-1] = merged[-1][0], max(merged[-1][1], high)
            else:
                merged.append((low, high))
        self.spans = merged if len(merged) <= _MOST_SPANS else [(merged[0][0], merged[-1][1])]

    def lie_in(self, allowed: Sequence[Span]) -> bool:
        return all(any(first <= low and high <= last for first, last in allowed) for low, high in self.spans)

    def is_natural(self) -> bool:
        return not self.spans or self.spans[0][0] >= 0

    def as_dtype(self, dtype: dtypes.dtype) -> Bounds:
        """After a conversion. What does not fit wraps around, and could then be anything."""
        whole = of_dtype(dtype)
        return self if whole is not UNKNOWN and self.lie_in(whole.spans) else whole

    def combined(self, function: Callable[[int, int], int], other: Bounds) -> Bounds:
        """For a function whose extremes over two spans lie at their ends."""
        pairs = itertools.product(self.spans, other.spans)
        corners = [[*itertools.starmap(function, itertools.product(*pair))] for pair in pairs]
        return Bounds((min(found), max(found)) for found in corners)

    def __or__(self, other: Bounds) -> Bounds:
        return Bounds([*self.spans, *other.spans])

    def __add__(self, other: Bounds | int) -> Bounds:
        return self.combined(operator.add, other if isinstance(other, Bounds) else of_number(other))

    def __sub__(self, other: Bounds | int) -> Bounds:
        return self + other * -1

    def __mul__(self, other: Bounds | int) -> Bounds:
        return self.combined(operator.mul, other if isinstance(other, Bounds) else of_number(other))


# Wider than any dtype, so that what is derived from it is unknown too.
UNKNOWN = Bounds([(-(2**128), 2**128)])
_POSITIVE = [(1, 2**128)]

# A function from the bounds of some operands to those of a kernel's results, and which operands those are.
Rule = tuple[Callable[..., Sequence[Bounds]], Sequence[int]]
# For a kernel whose results only hold elements of its first operand.
OF_FIRST: Rule = (lambda first: [first], [0])


def below(size: int) -> Bounds:
    """Those of positions along a dimension."""
    return Bounds([(0, max(size - 1, 0))])


def union(several: Iterable[Bounds]) -> Bounds:
    return Bounds(span for each in several for span in each.spans)


def quotient(dividend: Bounds, divisor: Bounds) -> Bounds:
    return dividend.combined(operator.floordiv, divisor) if divisor.lie_in(_POSITIVE) else UNKNOWN


def remainder(divisor: Bounds) -> Bounds:
    return below(divisor.spans[-1][1]) if divisor.spans and divisor.lie_in(_POSITIVE) else UNKNOWN


def magnitudes(numbers: Bounds) -> Bounds:
    return Bounds((max(low, -high, 0), max(-low, high)) for low, high in numbers.spans)


def totals(terms: Bounds, most_terms: int) -> Bounds:
    return terms * Bounds([(0, most_terms)]) | of_number(0)


@functools.cache
def of_dtype(dtype: dtypes.dtype) -> Bounds:
    if dtype._category == dtypes.INTEGRAL:
        limits = np.iinfo(dtype._numpy)
        return Bounds([(int(limits.min), int(limits.max))])
    return below(2) if dtype is dtypes.bool else UNKNOWN


def of_number(number: Any) -> Bounds:
    """A whole float counts too, since `pad` and `fill_` are given those for integer tensors."""
    is_whole = isinstance(number, int) or (isinstance(number, float) and number.is_integer())
    return Bounds([(int(number), int(number))]) if is_whole else UNKNOWN


def of_array(array: np.ndarray[Any, Any]) -> Bounds:
    if not array.size:
        return Bounds(())
    low, high = int(array.min()), int(array.max())
    if low >= 0 or high < 0:
        return Bounds([(low, high)])
    return of_array(array[array < 0]) | of_array(array[array >= 0])
