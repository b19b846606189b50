"""Rounding and signs: the functions that are flat between their steps."""

from __future__ import annotations

import functools
from typing import Any

from clorch._core.dispatch.destinations import Form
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
    Scalar,
    Tensor,
    alias,
    checks,
    composite,
    dtypes,
    in_place,
    pointwise,
    xp,
    zero_gradient,
)

__all__ = [
    "ceil",
    "ceil_",
    "copysign",
    "fix",
    "fix_",
    "floor",
    "floor_",
    "frac",
    "frac_",
    "heaviside",
    "round",
    "round_",
    "sgn",
    "sign",
    "signbit",
    "trunc",
    "trunc_",
]

_keeping_dtype = functools.partial(pointwise, forms=ALL | Form.EXACT_OUT)
_stepped = functools.partial(_keeping_dtype, promote=Promote.COMMON, refuses=(BOOLEAN, COMPLEX), gradient=zero_gradient)


def _is_whole(array: Array) -> bool:
    return array.dtype.kind in "biu"


@_stepped()
def floor(input: Array) -> Array:
    return input if _is_whole(input) else xp.floor(input)


@_stepped()
def ceil(input: Array) -> Array:
    return input if _is_whole(input) else xp.ceil(input)


@_stepped()
def trunc(input: Array) -> Array:
    return input if _is_whole(input) else xp.trunc(input)


@_stepped(forms=FUNCTION)
def _round(input: Array) -> Array:
    return input if _is_whole(input) else xp.rint(input)


@_stepped(forms=FUNCTION, name="round", refuses=(BOOLEAN, INTEGRAL, COMPLEX), node="RoundBackward1")
def _round_to_decimals(input: Array, scale: Scalar, after_point: bool) -> Array:
    return xp.rint(input * scale) / scale if after_point else xp.rint(input / scale) * scale


@composite(ALL | Form.EXACT_OUT)
def round(input: Tensor, *, decimals: int = 0) -> Any:
    decimals = checks.integer(decimals, "decimals")
    return _round_to_decimals(input, float(f"1e{abs(decimals)}"), decimals > 0) if decimals else _round(input)


@_keeping_dtype(promote=Promote.COMMON, refuses=(BOOLEAN, INTEGRAL, COMPLEX), gradient=lambda grad: grad)
def frac(input: Array) -> Array:
    return input - xp.trunc(input)


def _real_sign(input: Array) -> Array:
    if input.dtype.kind == "b":
        return input
    return (input > 0).astype(input.dtype) - (input < 0).astype(input.dtype)


@_stepped(refuses=(COMPLEX,))
def sign(input: Array) -> Array:
    return _real_sign(input)


def _direction_gradient(grad: Array, input: Array, result: Array) -> Array:
    if input.dtype.kind != "c":
        return xp.zeros_like(grad)
    return xp.where(input == 0, 0, (grad - (grad * result * result).conj()) / (2 * xp.abs(input)))


@_keeping_dtype(promote=Promote.COMMON, gradient=_direction_gradient)
def sgn(input: Array) -> Array:
    return xp.where(input == 0, 0, input / xp.abs(input)) if input.dtype.kind == "c" else _real_sign(input)


@pointwise(forms=METHOD | OUT | Form.EXACT_OUT, promote=Promote.COMMON, refuses=(COMPLEX,))
def signbit(input: Array) -> Array:
    return input < 0 if _is_whole(input) else xp.signbit(input)


def _copysign_gradient(grad: Array, input: Array, result: Array) -> Array:
    return grad * xp.sign(input) * xp.sign(result)


@pointwise(
    promote=Promote.FLOAT,
    refuses=(COMPLEX,),
    gradient={"input": _copysign_gradient, "other": zero_gradient},
)
def copysign(input: Array, other: Operand) -> Array:
    return xp.copysign(input, other)


@_keeping_dtype(refuses=(COMPLEX,))
def heaviside(input: Array, values: Array) -> Array:
    if input.dtype != values.dtype:
        raise RuntimeError(f"heaviside needs tensors of one dtype, but got {dtypes.of(input)} and {dtypes.of(values)}")
    return xp.where(input == 0, values, (input > 0).astype(input.dtype))


fix = alias(trunc, "fix")
floor_, ceil_, trunc_, round_, frac_ = map(in_place, (floor, ceil, trunc, round, frac))
fix_ = trunc_
