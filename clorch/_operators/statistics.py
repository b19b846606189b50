"""Variances and standard deviations."""

from __future__ import annotations

import functools
import math
from typing import Any

from clorch._core.tape.graph import as_one_node
from clorch._operators.mathematics.portable import ratio_or_zero, squared_magnitude
from clorch._operators.reductions import as_double, reduced_count, restore_dims, rounded_to
from clorch._operators.shapes import reduced_shape
from clorch._operators.toolkit import (
    FLOATING,
    METHOD,
    OUT,
    Array,
    Promote,
    Tensor,
    cast,
    checks,
    composite,
    constant,
    dtypes,
    op,
    xp,
)
from clorch._runtime.ir.arrays import conjugate
from clorch._runtime.ir.layout import Spec
from clorch._runtime.observe import callsite

__all__ = ["std", "std_mean", "var", "var_mean"]

_reduction = functools.partial(op, promote=Promote.COMMON, portable=True, shape=reduced_shape)


def _deviations(input: Array, dim: Any) -> Array:
    """Differences from the mean, in double precision. Measured from the first element, equal ones give exactly zero."""
    axes = checks.reduced_axes(dim, input.ndim)
    wide = as_double(input)
    shifted = wide - constant(wide[tuple(slice(1 if axis in axes else None) for axis in range(input.ndim))])
    return shifted - shifted.sum(axes, keepdims=True) / reduced_count(input, dim)


def _variance(input: Array, dim: Any, correction: float, keepdim: bool) -> Array:
    total = squared_magnitude(_deviations(input, dim)).sum(checks.reduced_axes(dim, input.ndim), keepdims=keepdim)
    return total / max(reduced_count(input, dim) - correction, 0)


def _var_gradient(grad: Array, input: Array, input_spec: Spec, dim: Any, correction: float) -> Array:
    deviations = cast(_deviations(input, dim), input.dtype)
    if input_spec.dtype.itemsize == 2:
        # PyTorch measures from a mean that it has rounded to the half type.
        deviations = rounded_to(input - rounded_to(input - deviations, input_spec.dtype), input_spec.dtype)
    grad, freedom = restore_dims(grad, input, dim), reduced_count(input, dim) - correction
    if freedom <= 0:
        return grad * (xp.abs(deviations) * math.inf)
    return rounded_to(grad * (2 / freedom), input_spec.dtype) * conjugate(deviations)


def _std_gradient(grad: Array, input: Array, input_spec: Spec, result: Array, dim: Any, correction: float) -> Array:
    by_variance = rounded_to(ratio_or_zero(grad, 2 * result), input_spec.dtype)
    return _var_gradient(by_variance, input, input_spec, dim, correction)


@_reduction(gradient=_var_gradient)
def _var(input: Array, dim: Any, correction: float, keepdim: bool) -> Array:
    return cast(_variance(input, dim, correction, keepdim), dtypes.of(input).to_real())


@_reduction(gradient=_std_gradient)
def _std(input: Array, dim: Any, correction: float, keepdim: bool) -> Array:
    return cast(xp.sqrt(_variance(input, dim, correction, keepdim)), dtypes.of(input).to_real())


def _spread_arguments(
    name: str, input: Tensor, dim: Any, unbiased: bool | None, correction: float | None
) -> tuple[Any, float]:
    """The dimensions and the correction, from any of the overloads."""
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    if unbiased is not None and (correction is not None or not isinstance(unbiased, bool)):
        raise TypeError(f"{name}() takes either a bool as unbiased or a number as correction")
    if input.dtype._category < FLOATING:
        raise RuntimeError(f"{name}(): the input must be floating point or complex, not {input.dtype}")
    if correction is None:
        correction = 0 if unbiased is False else 1
    if reduced_count(input._layout.spec, dim) <= correction:
        callsite.warn(
            f"{name}(): degrees of freedom is <= 0. Reduce over more elements than the correction of {correction}"
        )
    return dim, correction


@composite(METHOD | OUT)
def var(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    return _var(input, *_spread_arguments("var", input, dim, unbiased, correction), keepdim)


@composite(METHOD | OUT)
def std(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    return _std(input, *_spread_arguments("std", input, dim, unbiased, correction), keepdim)


@composite()
def var_mean(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    dim, correction = _spread_arguments("var_mean", input, dim, unbiased, correction)
    return as_one_node("VarMeanBackward0", _var(input, dim, correction, keepdim), input.mean(dim, keepdim))


@composite()
def std_mean(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    dim, correction = _spread_arguments("std_mean", input, dim, unbiased, correction)
    return as_one_node("StdMeanBackward0", _std(input, dim, correction, keepdim), input.mean(dim, keepdim))
