"""Samplers that use an amount of the CPU's stream that depends on their parameters. Each gives one sample."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from clorch._runtime.ir import dtypes
from clorch._runtime.random.streams import Twister

_MOST_FETCHED = 1 << 14


class Reader:
    """A stream's float64 samples as Python floats. It fetches `needed` at once, all of which are sure to be taken."""

    def __init__(self, stream: Twister) -> None:
        self.stream, self.needed = stream, 1
        self.one_uniform = self._uniforms().__next__

    def _uniforms(self) -> Iterator[float]:
        while True:
            yield from self.stream.uniform(min(self.needed, _MOST_FETCHED), dtypes.float64).tolist()

    def one_normal(self) -> float:
        spare, self.stream.spare_normal = self.stream.spare_normal, None
        if spare is not None:
            return spare
        angle, radius = 2 * math.pi * self.one_uniform(), math.sqrt(-2 * math.log1p(-self.one_uniform()))
        self.stream.spare_normal = radius * math.sin(angle)
        return radius * math.cos(angle)


def samples(sampler: Callable[..., float], stream: Twister, parameters: Any) -> Any:
    """One for each column of `parameters`."""
    draws = ((parameters > 0) & (parameters < math.inf)).all(0)
    if sampler is binomial:
        draws &= parameters[1] < 1
    reader, found = Reader(stream), []
    # Each of those takes one number at least.
    for needed, *column in zip(draws[::-1].cumsum()[::-1].tolist(), *parameters.tolist(), strict=True):
        reader.needed = max(needed, 1)  # A negative shape draws too.
        found.append(sampler(reader, *column))
    return np.array(found, np.float64)


def poisson(stream: Reader, rate: float) -> float:
    uniform = stream.one_uniform
    if not 0 < rate < math.inf:
        return rate
    if rate < 10:
        # Knuth's method: multiply uniform samples until the product falls to exp(-rate).
        count, product, limit = 0, uniform(), math.exp(-rate)
        while product > limit:
            count, product = count + 1, product * uniform()
        return count
    # Hörmann's transformed rejection with squeeze (PTRS), in his notation.
    b = 0.931 + 2.53 * math.sqrt(rate)
    a = -0.059 + 0.02483 * b
    inverse_alpha, squeeze = 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)
    while True:
        u, v = uniform() - 0.5, uniform()
        margin = 0.5 - abs(u)
        k = math.floor((2 * a / margin + b) * u + rate + 0.43)
        if margin >= 0.07 and v <= squeeze:
            return k
        if k >= 0 and (margin >= 0.013 or v <= margin):
            log_probability = k * math.log(rate) - rate - math.lgamma(k + 1)
            if math.log(v * inverse_alpha / (a / margin**2 + b)) <= log_probability:
                return k


def gamma(stream: Reader, shape: float) -> float:
    """Marsaglia and Tsang's method, in their notation."""
    if shape in (0, math.inf):
        return shape
    if not shape > 0:
        return math.nan
    boost = 1.0
    if shape < 1:
        boost, shape = (1 - stream.one_uniform()) ** (1 / shape), shape + 1
    d = shape - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        x = stream.one_normal()
        v = (1 + c * x) ** 3
        if v > 0:
            u = 1 - stream.one_uniform()
            if u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - v + math.log(v)):
                return boost * d * v


def binomial(stream: Reader, count: float, p: float) -> float:
    if count <= 0 or p <= 0:
        return 0
    if p >= 1:
        return count
    if not math.isfinite(count * p):
        return count * p
    if p > 0.5:
        return count - binomial(stream, count, 1 - p)
    return _few_successes(stream, count, p) if count * p < 10 else _many_successes(stream, count, p)


def _few_successes(stream: Reader, count: float, p: float) -> float:
    """How many geometric waiting times fit into `count` trials."""
    successes, log_failure = 0, math.log1p(-p)
    while (wait := math.log(stream.one_uniform()) / log_failure) <= math.floor(count):
        successes, count = successes + 1, count - math.ceil(wait)
    return successes


def _many_successes(stream: Reader, count: float, p: float) -> float:
    """Hörmann's transformed rejection with squeeze (BTRS), in his notation."""
    spread = math.sqrt(count * p * (1 - p))
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p
    alpha, squeeze, mode = (2.83 + 5.1 / b) * spread, 0.92 - 4.2 / b, math.floor((count + 1) * p)

    def log_weight(k: int) -> float:
        return k * math.log(p / (1 - p)) - math.lgamma(k + 1) - math.lgamma(count - k + 1)

    while True:
        u, v = stream.one_uniform() - 0.5, stream.one_uniform()
        margin = 0.5 - abs(u)
        k = math.floor((2 * a / margin + b) * u + count * p + 0.5)
        if not 0 <= k <= count:
            continue
        if margin >= 0.07 and v <= squeeze:
            return k
        if math.log(v * alpha / (a / margin**2 + b)) <= log_weight(k) - log_weight(mode):
            return k
