"""Logarithms and exponentials besides the natural ones."""

from __future__ import annotations

import functools
import math

from clorch._ops.toolkit import (
    Array,
    Promote,
    in_place,
    pointwise,
    xp,
)

__all__ = ["exp2", "exp2_", "expm1", "expm1_", "log1p", "log1p_", "log2", "log2_", "log10", "log10_"]

_LOG_2, _LOG_10 = math.log(2), math.log(10)

_floating = functools.partial(pointwise, promote=Promote.FLOAT)


@_floating(gradient=lambda grad, result: grad * result * _LOG_2)
def exp2(input: Array) -> Array:
    return xp.exp2(input)


@_floating(gradient=lambda grad, result: grad * (result + 1))
def expm1(input: Array) -> Array:
    return xp.expm1(input)


@_floating(gradient=lambda grad, input: grad / (input + 1))
def log1p(input: Array) -> Array:
    return xp.log1p(input)


@_floating(gradient=lambda grad, input: grad / (input * _LOG_2))
def log2(input: Array) -> Array:
    return xp.log2(input)


@_floating(gradient=lambda grad, input: grad / (input * _LOG_10))
def log10(input: Array) -> Array:
    return xp.log10(input)


exp2_, expm1_, log1p_, log2_, log10_ = map(in_place, (exp2, expm1, log1p, log2, log10))
