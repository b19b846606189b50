"""Logarithms and exponentials besides the natural ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._operators.mathematics.portable import log_of_one_plus, power_of_two, weighted
from clorch._operators.operands import either_number
from clorch._operators.toolkit import (
    ALL,
    BOOLEAN,
    COMPLEX,
    FUNCTION,
    INTEGRAL,
    METHOD,
    OUT,
    Array,
    Operand,
    Promote,
    Rounding,
    Scalar,
    Tensor,
    cast,
    composite,
    in_place,
    pointwise,
    xp,
)

__all__ = [
    "exp2",
    "exp2_",
    "expm1",
    "expm1_",
    "log1p",
    "log1p_",
    "log2",
    "log2_",
    "log10",
    "log10_",
    "logaddexp",
    "logaddexp2",
    "logit",
    "logit_",
    "xlogy",
    "xlogy_",
]

_LOG_2, _LOG_10 = math.log(2), math.log(10)

_floating = functools.partial(pointwise, promote=Promote.FLOAT)


@_floating(gradient=lambda grad, result: grad * result * _LOG_2)
def exp2(input: Array) -> Array:
    return power_of_two(input)


@_floating(gradient=lambda grad, result: grad * (result + 1))
def expm1(input: Array) -> Array:
    return xp.expm1(input)


@_floating(gradient=lambda grad, input: grad / (input + 1))
def log1p(input: Array) -> Array:
    return log_of_one_plus(input)


def _exact_at_powers(logarithm: Array, input: Array, base: int) -> Array:
    """XLA, and NumPy on some processors, can land just short of an integer that a program then floors."""
    if input.dtype.kind == "c":
        return logarithm
    nearest = xp.rint(logarithm)
    is_power = cast(xp.power(base, cast(nearest, np.dtype(np.float64))), input.dtype) == input
    return xp.where(is_power & (input >= np.finfo(input.dtype).tiny), nearest, logarithm)


@_floating(gradient=lambda grad, input: grad / (input * _LOG_2))
def log2(input: Array) -> Array:
    return _exact_at_powers(xp.log2(input), input, 2)


@_floating(gradient=lambda grad, input: grad / (input * _LOG_10))
def log10(input: Array) -> Array:
    return _exact_at_powers(xp.log10(input), input, 10)


def _shares(exponential: Callable[[Array], Array]) -> dict[str, Any]:
    def share(grad: Array, shortfall: Array, rounded: Rounding) -> Array:
        return grad / rounded(1 + rounded(exponential(rounded(shortfall))))

    return {
        "input": lambda grad, input, other, rounded: share(grad, other - input, rounded),
        "other": lambda grad, input, other, rounded: share(grad, input - other, rounded),
    }


@pointwise(
    forms=METHOD | OUT, promote=Promote.COMMON, refuses=(BOOLEAN, INTEGRAL), gradient=_shares(lambda x: xp.exp(x))
)
def logaddexp(input: Array, other: Array) -> Array:
    if input.dtype.kind != "c":
        return xp.logaddexp(input, other)
    first_is_larger = input.real >= other.real
    larger, smaller = xp.where(first_is_larger, input, other), xp.where(first_is_larger, other, input)
    is_overflow = smaller.real == math.inf  # Two infinite magnitudes leave only their directions to add.
    total = larger + log_of_one_plus(xp.exp(xp.where(is_overflow, 0, smaller - larger)))
    overflowed = xp.log(xp.exp(xp.where(is_overflow, larger, 0)) + xp.exp(xp.where(is_overflow, smaller, 0)))
    return xp.where(smaller.real == -math.inf, larger, xp.where(is_overflow, overflowed, total))


@pointwise(
    forms=METHOD | OUT,
    promote=Promote.COMMON,
    refuses=(BOOLEAN, INTEGRAL, COMPLEX),
    gradient=_shares(lambda x: xp.exp2(x)),
)
def logaddexp2(input: Array, other: Array) -> Array:
    return xp.logaddexp2(input, other)


def _logit_gradient(grad: Array, input: Array, eps: Array | None) -> Array:
    margin, outside = (0, math.nan) if eps is None else (eps, 0)
    return xp.where((input >= margin) & (input <= 1 - margin), grad / (input * (1 - input)), outside)


@_floating(forms=FUNCTION, refuses=(COMPLEX,), gradient=_logit_gradient)
def _logit(input: Array, eps: Scalar | None) -> Array:
    if eps is not None:
        input = xp.where(input < eps, eps, xp.where(input > 1 - eps, 1 - eps, input))
    return xp.log(input / (1 - input))


@composite(ALL)
def logit(input: Tensor, eps: float | None = None) -> Any:
    return _logit(input, None if eps is None or eps < 0 else eps)


def _weight_gradient(grad: Array, input: Array, other: Array, rounded: Rounding) -> Array:
    return xp.where((input == 0) & (other <= 0), 0, weighted(grad, lambda x: rounded(xp.log(x)), other))


@either_number(
    promote=Promote.FLOAT,
    refuses=(COMPLEX,),
    gradient={
        "input": _weight_gradient,
        "other": lambda grad, input, other, rounded: rounded(grad * input) / other,
    },
    rounds_operands=True,
)
def xlogy(input: Operand, other: Operand) -> Array:
    return weighted(input, xp.log, other)


logit_, xlogy_ = map(in_place, (logit, xlogy))
exp2_, expm1_, log1p_, log2_, log10_ = map(in_place, (exp2, expm1, log1p, log2, log10))
