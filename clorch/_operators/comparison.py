"""Comparisons, and the elementwise choices that rest on them."""

from __future__ import annotations

import builtins
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._core.tensor.making import on_host
from clorch._operators.arguments import require_tensors
from clorch._operators.factories import require_representable
from clorch._operators.operands import require_no_overflow
from clorch._operators.toolkit import (
    ALL,
    COMPLEX,
    FUNCTION,
    INPLACE,
    METHOD,
    OUT,
    Array,
    Operand,
    Promote,
    Raw,
    Tensor,
    alias,
    bounds,
    cast,
    composite,
    dtypes,
    formats,
    in_place,
    pointwise,
    xp,
)
from clorch._operators.warning import warn_once

__all__ = [
    "clamp",
    "clamp_",
    "clamp_max",
    "clamp_max_",
    "clamp_min",
    "clamp_min_",
    "clip",
    "clip_",
    "eq",
    "equal",
    "fmax",
    "fmin",
    "ge",
    "greater",
    "greater_equal",
    "gt",
    "le",
    "less",
    "less_equal",
    "lt",
    "masked_fill",
    "maximum",
    "minimum",
    "ne",
    "not_equal",
    "where",
]

_equality = functools.partial(pointwise, promote=Promote.EXACT)
_ordering = functools.partial(pointwise, promote=Promote.EXACT, refuses=(COMPLEX,))


@_equality()
def eq(input: Array, other: Operand) -> Array:
    return input == other


@_equality()
def ne(input: Array, other: Operand) -> Array:
    return input != other


@_ordering()
def lt(input: Array, other: Operand) -> Array:
    return input < other


@_ordering()
def le(input: Array, other: Operand) -> Array:
    return input <= other


@_ordering()
def gt(input: Array, other: Operand) -> Array:
    return input > other


@_ordering()
def ge(input: Array, other: Operand) -> Array:
    return input >= other


@composite(METHOD)
def equal(input: Tensor, other: Tensor) -> bool:
    require_tensors("equal", other=other)
    return input.shape == other.shape and bool(np.all(on_host(eq(input, other))))


def _winner_gradient(grad: Array, loses: Array, ties: Array) -> Array:
    return xp.where(loses, 0, xp.where(ties, grad / 2, grad))


@_ordering(
    forms=METHOD | OUT,
    gradient={
        "input": lambda grad, input, other: _winner_gradient(grad, input < other, input == other),
        "other": lambda grad, input, other: _winner_gradient(grad, input > other, input == other),
    },
    bounds=lambda input, other: input.combined(max, other),
)
def maximum(input: Array, other: Array) -> Array:
    return xp.maximum(input, other)


@_ordering(
    forms=METHOD | OUT,
    gradient={
        "input": lambda grad, input, other: _winner_gradient(grad, input > other, input == other),
        "other": lambda grad, input, other: _winner_gradient(grad, input < other, input == other),
    },
    bounds=lambda input, other: input.combined(min, other),
)
def minimum(input: Array, other: Array) -> Array:
    return xp.minimum(input, other)


def _number_gradients(first_wins: Callable[[Array, Array], Array]) -> dict[str, Any]:
    return {
        "input": lambda grad, input, other: xp.where(first_wins(input, other) | xp.isnan(other), grad, 0),
        "other": lambda grad, input, other: xp.where(first_wins(input, other) | xp.isnan(other), 0, grad),
    }


@_ordering(forms=METHOD | OUT, gradient=_number_gradients(operator.ge))
def fmax(input: Array, other: Array) -> Array:
    return xp.where((input >= other) | xp.isnan(other), input, other)


@_ordering(forms=METHOD | OUT, gradient=_number_gradients(operator.le))
def fmin(input: Array, other: Array) -> Array:
    return xp.where((input <= other) | xp.isnan(other), input, other)


def _clamp_gradient(grad: Array, input: Array, min: Array | None, max: Array | None) -> Array:
    inside = (True if min is None else input >= min) & (True if max is None else input <= max)
    return xp.where(inside, grad, 0)


def _floor_gradient(grad: Array, input: Array, min: Array, max: Array | None) -> Array:
    return xp.where((input < min) & (True if max is None else min < max), grad, 0)


def _ceiling_gradient(grad: Array, input: Array, min: Array | None, max: Array) -> Array:
    return xp.where((input > max) | (False if min is None else max < min), grad, 0)


def _clamp_bounds(input: bounds.Bounds, min: bounds.Bounds | None, max: bounds.Bounds | None) -> bounds.Bounds:
    raised = input if min is None else input.combined(builtins.max, min)
    return raised if max is None else raised.combined(builtins.min, max)


@_ordering(
    forms=FUNCTION,
    bounds=_clamp_bounds,
    gradient={"input": _clamp_gradient, "min": _floor_gradient, "max": _ceiling_gradient},
    node="ClampBackward1",
)
def _clamp(input: Array, min: Operand | None = None, max: Operand | None = None) -> Array:
    if min is None and max is None:
        raise RuntimeError("clamp: give min, max or both")
    raised = input if min is None else xp.maximum(input, min)
    return raised if max is None else xp.minimum(raised, max)


@composite(ALL | Form.EXACT_OUT_IF_ALONE)
def clamp(input: Tensor, min: Any = None, max: Any = None) -> Any:
    require_no_overflow(min, input, max)
    require_no_overflow(max, input, min)
    return _clamp(input, min, max)


@composite(ALL | Form.EXACT_OUT_IF_ALONE)
def clamp_min(input: Tensor, min: Any) -> Any:
    return clamp(input, min)


@composite(ALL | Form.EXACT_OUT_IF_ALONE)
def clamp_max(input: Tensor, max: Any) -> Any:
    return clamp(input, None, max)


@_equality(
    forms=FUNCTION,
    gradient={
        "input": lambda grad, condition: xp.where(condition, grad, 0),
        "other": lambda grad, condition: xp.where(condition, 0, grad),
    },
    bounds=lambda input, other: input | other,
)
def _where(condition: Raw, input: Operand, other: Operand) -> Array:
    if condition.dtype not in (np.bool_, np.uint8):
        raise RuntimeError(f"where: the condition must be bool, not {dtypes.of(condition)}")
    return xp.where(condition, input, other)


@composite(OUT | Form.ELEMENTWISE | Form.EXACT_OUT)
def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if condition._layout.dtype is dtypes.uint8:
        warn_once("where: a uint8 condition is deprecated. Use a bool tensor")
    if type(input) is int:
        require_no_overflow(input, other)
    if type(other) is int:
        require_no_overflow(other, input)
    return _where(condition, input, other)


@composite(METHOD, name="where")
def _where_method(self: Tensor, condition: Tensor, other: Any) -> Any:
    return where(condition, self, other)


@pointwise(
    forms=FUNCTION,
    gradient={"input": lambda grad, mask: xp.where(mask, 0, grad), "value": lambda grad, mask: xp.where(mask, grad, 0)},
    strides=formats.contiguous,
    bounds=lambda input, value: input | value,
)
def _masked_fill(input: Array, mask: Raw, value: Raw) -> Array:
    if mask.dtype != np.bool_:
        raise RuntimeError(f"masked_fill: the mask must be bool, not {dtypes.of(mask)}")
    if value.ndim:
        raise RuntimeError(f"masked_fill: value takes a number or a 0-dim tensor, not a {value.ndim}D one")
    return xp.where(mask, cast(value, input.dtype), input)


@composite(METHOD | INPLACE | Form.FILLS)
def masked_fill(input: Tensor, mask: Tensor, value: Any) -> Any:
    if not isinstance(value, Tensor):
        value = require_representable(value, input.dtype)
    elif value.ndim == 0 and value.is_complex() and not input.is_complex():
        require_representable(value.item(), input.dtype)
    return _masked_fill(input, mask, value)


not_equal = alias(ne, "not_equal")
less, less_equal = alias(lt, "less"), alias(le, "less_equal")
greater, greater_equal = alias(gt, "greater"), alias(ge, "greater_equal")
clip = alias(clamp, "clip")
clamp_, clamp_min_, clamp_max_ = map(in_place, (clamp, clamp_min, clamp_max))
clip_ = clamp_
