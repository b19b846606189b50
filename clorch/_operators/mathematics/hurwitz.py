"""The Hurwitz zeta function of float64 arrays, which also gives the polygamma functions."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from clorch._operators.toolkit import Array, xp

# With this many terms summed and as many corrections, the Euler-Maclaurin remainder is below 1e-18 of the result.
_TERMS = 10


@functools.cache
def _corrections() -> list[float]:
    """B(2k) / (2k)! for k from 1, where B are the Bernoulli numbers: the series of x / (exp(x) - 1)."""
    series = [Fraction(1)]
    for order in range(1, 2 * _TERMS + 1):
        series.append(-Fraction(sum(term / math.factorial(order - k + 1) for k, term in enumerate(series))))
    return [float(term) for term in series[2::2]]


def _at_positive(s: Array, q: Array) -> Array:
    total = ((q[..., None] + xp.arange(_TERMS)) ** -xp.asarray(s)[..., None]).sum(-1)
    start = q + _TERMS
    first = start**-s
    total = total + first * (start / (s - 1) + 0.5)
    derivative = first * s / start
    for k, correction in enumerate(_corrections()):
        total = total + correction * derivative
        derivative = derivative * ((s + 2 * k + 1) / start) * ((s + 2 * k + 2) / start)
    return xp.where(s == math.inf, xp.where(q > 1, math.nan, q**-s), total)


def hurwitz_zeta(s: Array, q: Array) -> Array:
    """The sum of (q + k) ** -s over k from 0."""
    s, q = xp.broadcast_arrays(s, q)
    is_negative = q < 0
    is_pole = (q <= 0) & ((q == xp.floor(q)) | (s == math.inf))
    fraction = q - xp.floor(q)
    # The terms with a negative base are the difference of two sums with positive ones.
    starts = [xp.where(is_negative, start, unused) for start, unused in ((fraction, q), (1 - fraction, 1), (1 - q, 1))]
    total, mirrored, excess = _at_positive(s, xp.stack(starts))
    total = total + xp.where(is_negative, xp.where(s % 2 == 1, excess - mirrored, mirrored - excess), 0)
    total = xp.where(is_pole, math.inf, xp.where(is_negative & (s != xp.floor(s)), math.nan, total))
    return xp.where(s == 1, math.inf, xp.where(s < 1, math.nan, total))


def zeta_of_two(q: Array) -> Array:
    """The trigamma function, for positive `q`."""
    return xp.where(q == math.inf, 0, _at_positive(xp.float64(2), q))
