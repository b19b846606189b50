"""Random tensors, and filling tensors with random numbers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Unpack

import ml_dtypes
import numpy as np

from clorch._core.dispatch.define import overridable
from clorch._core.settings.generator import Generator
from clorch._operators.drawing import (
    INEXACT,
    REAL,
    Choice,
    delivered,
    fill,
    like,
    made,
    new,
    normal_choice,
    real,
    require_kind,
)
from clorch._operators.factories import Options, shape_argument
from clorch._operators.toolkit import (
    FLOATING,
    INTEGRAL,
    Tensor,
    checks,
    composite,
    dtypes,
    method,
)
from clorch._runtime.observe import callsite
from clorch._runtime.random import distributions

__all__ = ["rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm"]


def _uniform(dtype: dtypes.dtype, low: float = 0.0, high: float = 1.0) -> Choice:
    require_kind("uniform_", dtype, INEXACT)
    if low == 0 and high == 1:
        return (distributions.unit_uniform,)
    largest = float(ml_dtypes.finfo(dtype.to_real()._numpy).max)
    if not (abs(low) <= largest and abs(high) <= largest and high - low <= largest):
        raise RuntimeError(
            f"uniform_: from={low}, to={high} and their difference must not be out of bounds for {dtype}"
        )
    if low > high:
        raise RuntimeError(f"uniform_: from={low} is above to={high}")
    return distributions.uniform, low, high


@overridable
def rand(
    *sizes: Any,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Any:
    layout = new(shape_argument(sizes, size), out, options)
    return delivered(made(_uniform(layout.dtype), layout, generator), options, out)


@composite()
def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    layout = like(input, options)
    return delivered(made(_uniform(layout.dtype), layout, generator), options)


@method
def uniform_(self: Tensor, *bounds: float, generator: Generator | None = None, **named: float) -> Any:
    given = {"from": 0.0, "to": 1.0} | _bounds("uniform_", bounds, named)
    return fill(self, _uniform(self.dtype, real(given["from"], "from"), real(given["to"], "to")), generator)


def _bounds(name: str, positional: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """The arguments `from` and `to`. The first is a reserved word, so no signature can name it."""
    given = dict(zip(("from", "to"), positional, strict=False))
    if len(positional) > 2 or given.keys() & named.keys() or named.keys() - {"from", "to"}:
        raise TypeError(f"{name}() takes 'from' and 'to', each at most once, and 'generator'")
    return given | named


@overridable
def randn(
    *sizes: Any,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Any:
    layout = new(shape_argument(sizes, size), out, options)
    return delivered(made(normal_choice(layout), layout, generator), options, out)


@composite()
def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    layout = like(input, options)
    return delivered(made(normal_choice(layout), layout, generator), options)


@method
def normal_(self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Any:
    return fill(self, normal_choice(self._layout, real(mean, "mean"), real(std, "std")), generator)


def _exact_integers(dtype: dtypes.dtype) -> tuple[int, int]:
    """The ends of the run of integers that `dtype` holds without gaps."""
    if dtype is dtypes.bool:
        return 0, 1
    if dtype.is_floating_point:
        largest = 2 ** (ml_dtypes.finfo(dtype._numpy).nmant + 1)
        return -largest, largest
    limits = np.iinfo(dtype._numpy)
    return limits.min, limits.max


def _integers(dtype: dtypes.dtype, low: Any, high: Any) -> Choice:
    low, high = checks.integer(low, "from"), None if high is None else checks.integer(high, "to")
    choice = _integers_between(dtype, low, high)
    if dtype.is_floating_point and max(abs(low), abs((high or 1) - 1)) > _exact_integers(dtype)[1]:
        callsite.warn(f"{dtype} cannot hold every integer in [{low}, {high}), so the draw is not uniform")
    return choice


@functools.lru_cache(256)
def _integers_between(dtype: dtypes.dtype, low: int, high: int | None) -> Choice:
    require_kind("random_", dtype, REAL)
    if not all(-(2**63) <= bound < 2**63 for bound in (low, high or 0)):
        raise ValueError(f"Overflow when unpacking long long: the bounds {low} and {high} must fit in int64")
    lowest, highest = _exact_integers(dtype)
    if high is None and low == -(2**63) and dtype is dtypes.int64:
        return (distributions.any_int64,)
    high = min(highest + 1, 2**63) if high is None else high
    if low >= high:
        raise RuntimeError(f"random_: the range from {low} up to {high} is empty")
    if dtype.is_floating_point:
        highest = min(int(float(ml_dtypes.finfo(dtype._numpy).max)), 2**63 - 1)
        lowest = -highest - 1
    if low < lowest or high - 1 > highest:
        raise RuntimeError(f"{'from' if low < lowest else 'to - 1'} is out of bounds for {dtype}: [{low}, {high})")
    if dtype.is_floating_point:
        low, high = _rounding_inside(dtype, low, high)
    return _spanning(low, high - low, high - low >= distributions.LONG_RANGE)


def _rounding_inside(dtype: dtypes.dtype, low: int, high: int) -> tuple[int, int]:
    """A range narrowed until its integers stay inside it when rounded to `dtype`."""
    digits = ml_dtypes.finfo(dtype._numpy).nmant + 1
    first, last = (int(dtype._numpy.type(float(end))) for end in (low + 1, high - 1))
    if first < low:
        low = first + 2 ** (abs(low + 1).bit_length() - digits)
    if last >= high:
        high = last - 2 ** (abs(high - 1).bit_length() - digits)
    if low >= high:
        raise RuntimeError(f"random_: in {dtype}, the range from {low} up to {high} is empty")
    return low, high


def _spanning(low: int, span: int, long: bool) -> Choice:
    if long:
        return distributions.long_integers, low, span if span < 2**63 else span - 2**64
    return distributions.integers, low, span


def _low_and_high(name: str, given: Sequence[Any], low: Any, high: Any) -> tuple[Any, Any]:
    """The bounds, of which the lower one may be left out although it comes first."""
    bounds = [*given, *(bound for bound in (low, high) if bound is not None)]
    if len(bounds) not in (1, 2) or (low is not None and high is None):
        raise TypeError(f"{name}() takes high, or low and high, but got {len(bounds)} bounds")
    return (0, bounds[0]) if len(bounds) == 1 else (bounds[0], bounds[1])


@overridable
def randint(
    *arguments: Any,
    low: int | None = None,
    high: int | None = None,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Any:
    if size is None and arguments:
        arguments, size = arguments[:-1], arguments[-1]
    if not isinstance(size, tuple | list):
        raise TypeError(f"randint(): argument 'size' must be tuple of ints, not {type(size).__name__}")
    layout = new(checks.new_shape((size,)), out, options, dtypes.int64)
    choice = _integers(layout.dtype, *_low_and_high("randint", arguments, low, high))
    return delivered(made(choice, layout, generator), options, out)


@composite()
def randint_like(
    input: Tensor,
    *bounds: int,
    low: int | None = None,
    high: int | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    layout = like(input, options)
    choice = _integers(layout.dtype, *_low_and_high("randint_like", bounds, low, high))
    return delivered(made(choice, layout, generator), options)


@method
def random_(self: Tensor, *bounds: int | None, generator: Generator | None = None, **named: int | None) -> Any:
    given = {"to": bounds[0]} if len(bounds) == 1 and not named else _bounds("random_", bounds, named)
    if given:
        return fill(self, _integers(self.dtype, given.get("from", 0), given.get("to")), generator)
    require_kind("random_", self.dtype, REAL)
    if not self.is_signed() and self.itemsize > 1:
        raise NotImplementedError(f'"random_" without bounds not implemented for {self.dtype}')
    span = _exact_integers(self.dtype)[1] + 1
    return fill(self, _spanning(0, span, self.itemsize == 8), generator)


@overridable
def randperm(
    n: int, *, generator: Generator | None = None, out: Tensor | None = None, **options: Unpack[Options]
) -> Any:
    if (n := checks.integer(n, "n")) < 0:
        raise RuntimeError(f"n must be non-negative, got {n}")
    layout = new((n,), out, options, dtypes.int64)
    require_kind("randperm", layout.dtype, (INTEGRAL, FLOATING))
    if n - 1 > _exact_integers(layout.dtype)[1]:
        raise RuntimeError(f"randperm: {layout.dtype} cannot hold every integer below n={n}")
    return delivered(made((distributions.permutation,), layout, generator), options, out)


@method
def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Any:
    if not (lambd := real(lambd, "lambd")) > 0:
        raise RuntimeError(f"exponential_: lambd={lambd} is not positive")
    require_kind("exponential_", self.dtype, (FLOATING,))
    return fill(self, (distributions.exponential, lambd), generator)


@method
def geometric_(self: Tensor, p: float, *, generator: Generator | None = None) -> Any:
    if not 0 < (p := real(p, "p")) < 1:
        raise RuntimeError(f"geometric_: p={p} is not strictly between 0 and 1")
    require_kind("geometric_", self.dtype, (INTEGRAL, FLOATING))
    return fill(self, (distributions.geometric, p), generator)


@method
def log_normal_(self: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Any:
    if not (std := real(std, "std")) > 0:
        raise RuntimeError(f"log_normal_: std={std} is not positive")
    require_kind("log_normal_", self.dtype, (FLOATING,))
    return fill(self, (distributions.log_normal, real(mean, "mean"), std), generator)


@method
def cauchy_(self: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Any:
    if not (sigma := real(sigma, "sigma")) > 0:
        raise RuntimeError(f"cauchy_: sigma={sigma} is not positive")
    require_kind("cauchy_", self.dtype, (FLOATING,))
    return fill(self, (distributions.cauchy, real(median, "median"), sigma), generator)
