"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import functools
import math

from clorch._operators.mathematics.portable import unfused_product
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    INTEGRAL,
    Array,
    Promote,
    Rounding,
    alias,
    in_place,
    pointwise,
    xp,
)
from clorch._runtime.ir.arrays import rsqrt

__all__ = [
    "acos",
    "acos_",
    "acosh",
    "acosh_",
    "arccos",
    "arccos_",
    "arccosh",
    "arccosh_",
    "arcsin",
    "arcsin_",
    "arcsinh",
    "arcsinh_",
    "arctan",
    "arctan2",
    "arctan_",
    "arctanh",
    "arctanh_",
    "asin",
    "asin_",
    "asinh",
    "asinh_",
    "atan",
    "atan2",
    "atan_",
    "atanh",
    "atanh_",
    "cos",
    "cos_",
    "cosh",
    "cosh_",
    "deg2rad",
    "deg2rad_",
    "hypot",
    "rad2deg",
    "rad2deg_",
    "sin",
    "sin_",
    "sinc",
    "sinc_",
    "sinh",
    "sinh_",
    "tan",
    "tan_",
]

_floating = functools.partial(pointwise, promote=Promote.FLOAT)


@_floating(gradient=lambda grad, input: grad * xp.cos(input))
def sin(input: Array) -> Array:
    return xp.sin(input)


@_floating(gradient=lambda grad, input: grad * -xp.sin(input))
def cos(input: Array) -> Array:
    return xp.cos(input)


@_floating(gradient=lambda grad, result: grad * (1 + result * result))
def tan(input: Array) -> Array:
    return xp.tan(input)


@_floating(gradient=lambda grad, input: grad * rsqrt(1 - unfused_product(input, input)))
def asin(input: Array) -> Array:
    return xp.arcsin(input)


@_floating(gradient=lambda grad, input: -grad * rsqrt(1 - unfused_product(input, input)))
def acos(input: Array) -> Array:
    return xp.arccos(input)


@_floating(gradient=lambda grad, input: grad / (1 + input * input))
def atan(input: Array) -> Array:
    return xp.arctan(input)


def _over_squared_radius(numerator: Array, y: Array, x: Array, rounded: Rounding) -> Array:
    squared = rounded(rounded(y * y) + rounded(x * x))
    return rounded(numerator) * xp.where(squared == 0, 0, rounded(1 / squared))


@_floating(
    refuses=(COMPLEX,),
    gradient={
        "input": lambda grad, input, other, rounded: _over_squared_radius(grad * other, input, other, rounded),
        "other": lambda grad, input, other, rounded: _over_squared_radius(grad * -input, input, other, rounded),
    },
)
def atan2(input: Array, other: Array) -> Array:
    return xp.arctan2(input, other)


@_floating(gradient=lambda grad, input: grad * xp.cosh(input))
def sinh(input: Array) -> Array:
    return xp.sinh(input)


@_floating(gradient=lambda grad, input: grad * xp.sinh(input))
def cosh(input: Array) -> Array:
    return xp.cosh(input)


@_floating(gradient=lambda grad, input: grad * rsqrt(input * input + 1))
def asinh(input: Array) -> Array:
    return xp.arcsinh(input)


def _acosh_gradient(grad: Array, input: Array) -> Array:
    if input.dtype.kind == "c":  # One root of the product would take the wrong branch in the left half plane.
        return grad * rsqrt(input + 1) * rsqrt(input - 1)
    return grad * rsqrt(unfused_product(input, input) - 1)


@_floating(gradient=_acosh_gradient)
def acosh(input: Array) -> Array:
    return xp.arccosh(input)


@_floating(gradient=lambda grad, input, rounded: grad / rounded(1 - rounded(unfused_product(input, input))))
def atanh(input: Array) -> Array:
    return xp.arctanh(input)


def _sinc_gradient(grad: Array, input: Array, rounded: Rounding) -> Array:
    angle = rounded(math.pi * input)
    numerator = rounded(rounded(angle * rounded(xp.cos(angle))) - rounded(xp.sin(angle)))
    denominator = rounded(math.pi * rounded(input * input))
    return xp.where(denominator == 0, 0, grad * rounded(numerator / denominator))


@_floating(gradient=_sinc_gradient)
def sinc(input: Array) -> Array:
    angle = math.pi * input
    return xp.where(input == 0, 1, xp.sin(angle) / angle)


@_floating(refuses=(COMPLEX,), gradient=lambda grad: grad * (math.pi / 180))
def deg2rad(input: Array) -> Array:
    return input * (math.pi / 180)


@_floating(refuses=(COMPLEX,), gradient=lambda grad: grad * (180 / math.pi))
def rad2deg(input: Array) -> Array:
    return input * (180 / math.pi)


@pointwise(
    promote=Promote.COMMON,
    refuses=(BOOLEAN, INTEGRAL, COMPLEX),
    gradient={
        "input": lambda grad, input, result, rounded: rounded(grad * input) / result,
        "other": lambda grad, other, result, rounded: rounded(grad * other) / result,
    },
)
def hypot(input: Array, other: Array) -> Array:
    return xp.hypot(input, other)


arcsin, arccos, arctan = alias(asin, "arcsin"), alias(acos, "arccos"), alias(atan, "arctan")
arcsinh, arccosh, arctanh = alias(asinh, "arcsinh"), alias(acosh, "arccosh"), alias(atanh, "arctanh")
arctan2 = alias(atan2, "arctan2")
sin_, cos_, tan_, sinh_, cosh_, sinc_ = map(in_place, (sin, cos, tan, sinh, cosh, sinc))
asin_, acos_, atan_, asinh_, acosh_, atanh_ = map(in_place, (asin, acos, atan, asinh, acosh, atanh))
arcsin_, arccos_, arctan_, arcsinh_, arccosh_, arctanh_ = asin_, acos_, atan_, asinh_, acosh_, atanh_
deg2rad_, rad2deg_ = map(in_place, (deg2rad, rad2deg))
