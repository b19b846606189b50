"""Products, log-sum-exps, and totals that skip or count elements."""

from __future__ import annotations

from typing import Any

from clorch._ops.reductions import accumulated, in_double, restore_dims
from clorch._ops.toolkit import (
    ALL,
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

__all__ = ["cumprod", "logsumexp", "prod"]


@op(promote=Promote.LONG, portable=True, saves=("input", "result"))
def _prod(input: Array, dim: int | None, keepdim: bool) -> Array:
    return input.prod(checks.reduced_axes(dim, input.ndim), keepdims=keepdim)


@composite(METHOD | OUT)
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Any:
    return accumulated(_prod, input, dtype, None if dim is None else checks.integer(dim, "dim"), keepdim)


@op(promote=Promote.LONG, portable=True, saves=("input", "result"))
def _cumprod(input: Array, dim: int) -> Array:
    axis = checks.wrap_dim(dim, input.ndim)
    return cast(in_double(input).cumprod(axis), input.dtype) if input.ndim else input


@composite(ALL)
def cumprod(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Any:
    return accumulated(_cumprod, input, dtype, dim)


def _logsumexp_gradient(grad: Array, input: Array, result: Array, dim: Any) -> Array:
    return restore_dims(grad, input, dim) * xp.exp(input - restore_dims(result, input, dim))


@op(METHOD | OUT, promote=Promote.FLOAT, portable=True, gradient=_logsumexp_gradient)
def logsumexp(input: Array, dim: Any, keepdim: bool = False) -> Array:
    axes = checks.reduced_axes(dim, input.ndim)
    largest = constant(input).real.max(axes, keepdims=True, initial=-xp.inf)
    shift = xp.where(xp.isinf(largest), 0, largest)
    total = xp.log(xp.exp(input - shift).sum(axes, keepdims=True)) + shift
    return total if keepdim else total.squeeze(axes)
