"""Floating-point numbers as mantissas, exponents and neighbours."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._core.dispatch.promotion import result_type
from clorch._operators.arguments import require_tensors
from clorch._operators.mathematics.portable import power_of_two
from clorch._operators.toolkit import (
    ALL,
    BOOLEAN,
    COMPLEX,
    FLOATING,
    FUNCTION,
    INTEGRAL,
    METHOD,
    OUT,
    Array,
    Promote,
    Raw,
    Tensor,
    composite,
    dtypes,
    in_place,
    named_result,
    on_numpy,
    pointwise,
    xp,
    zero_gradient,
)

__all__ = ["frexp", "ldexp", "ldexp_", "nextafter"]

# Scaling by this power of two takes every finite float64 but zero out of range.
_WIDEST_SHIFT = 2200

_NOT_FLOATING = (BOOLEAN, INTEGRAL, COMPLEX)


@pointwise(
    forms=METHOD | OUT | Form.EXACT_OUT,
    promote=Promote.COMMON,
    refuses=_NOT_FLOATING,
    returns=named_result("frexp", "mantissa exponent"),
    gradient=lambda grad, result: _shifted(grad[0], -result[1]),
)
def frexp(input: Array) -> tuple[Array, Array]:
    mantissa, exponent = xp.frexp(input)
    return mantissa, xp.where(xp.isfinite(input), exponent, 0).astype(np.int32)


def _shifted(array: Array, exponent: Array) -> Array:
    exponent = xp.clip(exponent.astype(np.int64), -_WIDEST_SHIFT, _WIDEST_SHIFT).astype(np.int32)
    if on_numpy():
        return np.ldexp(array, exponent)
    # The whole factor may be out of range when the product is not. Three steps span any dtype.
    limit = np.finfo(array.dtype).maxexp - 2
    for _ in range(3):
        step = xp.clip(exponent, -limit, limit)
        array, exponent = array * power_of_two(step.astype(array.dtype)), exponent - step
    return array


@pointwise(forms=FUNCTION, promote=Promote.COMMON, gradient=lambda grad, other: _shifted(grad, other))
def _ldexp(input: Array, other: Raw) -> Array:
    return _shifted(input, other)


@pointwise(
    forms=FUNCTION,
    promote=Promote.COMMON,
    gradient={
        "input": lambda grad, other, rounded: grad * rounded(power_of_two(other)),
        "power": None,
        "other": lambda grad, result, rounded: rounded(grad * result) * math.log(2),
    },
    node="LdexpBackward0",
)
def _times_power(input: Array, power: Array, other: Array) -> Array:
    """`power` is `2 ** other`. The gradient goes straight to `other`, so that it is rounded as PyTorch's is."""
    return input * power


@composite(ALL | Form.ANY_TARGET)
def ldexp(input: Tensor, other: Tensor) -> Any:
    require_tensors("ldexp", other=other)
    if input.is_floating_point() and other.dtype._category < FLOATING:
        return _ldexp(input, other)
    if input.dtype._category >= FLOATING:
        other = other.to(result_type([input._layout.spec, other._layout.spec]))
    # The two bases give the same values, and the strides that PyTorch has for each dtype.
    takes_number = other.dtype is dtypes.float32 or other.dtype._category < FLOATING
    return _times_power(input, (2.0 if takes_number else other.new_full((), 2)) ** other, other)


@pointwise(
    promote=Promote.EXACT,
    refuses=_NOT_FLOATING,
    gradient={
        "input": lambda grad, input, other: xp.where(input != other, grad, 0),
        "other": zero_gradient,
    },
)
def nextafter(input: Array, other: Array) -> Array:
    return xp.nextafter(input, other)


ldexp_ = in_place(ldexp, Form.ANY_TARGET)
