"""Elementwise functions of one tensor: powers, exponentials and signs."""

from __future__ import annotations

from typing import Any

from clorch._core.dispatch.destinations import Form
from clorch._operators.toolkit import (
    ALL,
    BOOLEAN,
    METHOD,
    OUT,
    Array,
    Promote,
    Rounding,
    Tensor,
    alias,
    bounds,
    composite,
    dtypes,
    formula_loops,
    in_place,
    loops,
    method,
    pointwise,
    xp,
)
from clorch._runtime.ir import arrays

__all__ = [
    "abs",
    "abs_",
    "absolute",
    "exp",
    "exp_",
    "log",
    "log_",
    "neg",
    "neg_",
    "negative",
    "negative_",
    "positive",
    "reciprocal",
    "reciprocal_",
    "rsqrt",
    "rsqrt_",
    "sigmoid",
    "sigmoid_",
    "sqrt",
    "sqrt_",
    "square",
    "square_",
    "tanh",
    "tanh_",
]


@pointwise(
    forms=ALL | Form.EXACT_OUT,
    promote=Promote.EXACT,
    refuses=(BOOLEAN,),
    gradient=lambda grad: -grad,
    bounds=lambda input: input * -1,
    loops=formula_loops(lambda input: loops.negated(input), lambda grad: loops.negated(grad)),
)
def neg(input: Array) -> Array:
    return -input


def _abs_gradient(grad: Array, input: Array) -> Array:
    if input.dtype.kind != "c":
        return grad * xp.where(xp.isnan(input), 0, xp.sign(input))
    nonzero = xp.where(input == 0, 1, input)
    # Rescaled first, so that the second derivative does not square a tiny magnitude.
    unit = nonzero / arrays.constant(xp.abs(nonzero))
    return xp.where(input == 0, 0, grad * unit.conj() / xp.abs(unit))


@pointwise(
    forms=METHOD | OUT | Form.EXACT_OUT_IF_ALONE,
    promote=Promote.COMMON,
    refuses=(BOOLEAN,),
    gradient=_abs_gradient,
    bounds=lambda input: bounds.magnitudes(input),
)
def abs(input: Array) -> Array:
    return xp.abs(input)


_abs_in_place = in_place(abs)


@method
def abs_(input: Tensor) -> Any:
    if isinstance(input, Tensor) and input.is_complex():
        raise RuntimeError("abs_ cannot write a real result into a complex tensor. Use abs().")
    return _abs_in_place(input)


@composite(METHOD)
def positive(input: Tensor) -> Tensor:
    if input.dtype is dtypes.bool:
        raise RuntimeError("Unary `+` does not take a bool tensor.")
    return input


@composite(ALL)
def square(input: Tensor) -> Any:
    return input.pow(2)


@pointwise(promote=Promote.FLOAT, gradient=lambda grad, result: grad / (2 * result))
def sqrt(input: Array) -> Array:
    return xp.sqrt(input)


def _rsqrt_gradient(grad: Array, result: Array, rounded: Rounding) -> Array:
    return -0.5 * grad * rounded(rounded(result * result) * result)


@pointwise(
    promote=Promote.FLOAT, gradient=_rsqrt_gradient, loops=formula_loops(lambda input: loops.inverse_root(input))
)
def rsqrt(input: Array) -> Array:
    return arrays.rsqrt(input)


@pointwise(promote=Promote.FLOAT, gradient=lambda grad, result, rounded: -grad * rounded(result * result))
def reciprocal(input: Array) -> Array:
    return 1 / input


@pointwise(promote=Promote.FLOAT, gradient=lambda grad, result: grad * result)
def exp(input: Array) -> Array:
    return xp.exp(input)


@pointwise(promote=Promote.FLOAT, gradient=lambda grad, input: grad / input)
def log(input: Array) -> Array:
    return xp.log(input)


@pointwise(
    promote=Promote.FLOAT,
    gradient=lambda grad, result: grad * (1 - result * result),
    loops=formula_loops(lambda input: loops.tanh(input), lambda grad, result: loops.tanh_gradient(grad, result)),
)
def tanh(input: Array) -> Array:
    return arrays.tanh(input)


@pointwise(
    promote=Promote.FLOAT,
    gradient=lambda grad, result: grad * (1 - result) * result,
    loops=formula_loops(lambda input: loops.sigmoid(input), lambda grad, result: loops.sigmoid_gradient(grad, result)),
)
def sigmoid(input: Array) -> Array:
    return arrays.logistic(input)


absolute = alias(abs, "absolute")
negative = alias(neg, "negative")
exp_, log_, neg_, reciprocal_, rsqrt_, sigmoid_, sqrt_, square_, tanh_ = map(
    in_place, (exp, log, neg, reciprocal, rsqrt, sigmoid, sqrt, square, tanh)
)
negative_ = neg_
