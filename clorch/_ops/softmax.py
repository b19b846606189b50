"""Softmax and its logarithm."""

from __future__ import annotations

from typing import Any

from clorch._ops.toolkit import (
    BOOLEAN,
    COMPLEX,
    INTEGRAL,
    METHOD,
    OUT,
    Array,
    Promote,
    Tensor,
    checks,
    composite,
    constant,
    dtypes,
    op,
    xp,
)

__all__ = ["log_softmax", "softmax"]

_REAL_FLOATS: dict[str, Any] = {"promote": Promote.COMMON, "portable": True, "refuses": (BOOLEAN, INTEGRAL, COMPLEX)}


def _total(array: Array, dim: int) -> Array:
    return array.sum(checks.reduced_axes(dim, array.ndim), keepdims=True)


def _shifted(input: Array, dim: int) -> Array:
    return input - constant(input).max(checks.reduced_axes(dim, input.ndim), keepdims=True, initial=-xp.inf)


def softmax_gradient(grad: Array, result: Array, dim: int) -> Array:
    return result * (grad - _total(grad * result, dim))


@op(**_REAL_FLOATS, gradient=softmax_gradient)
def _softmax(input: Array, dim: int) -> Array:
    weights = xp.exp(_shifted(input, dim))
    return weights / _total(weights, dim)


@op(**_REAL_FLOATS, gradient=lambda grad, result, dim: grad - xp.exp(result) * _total(grad, dim))
def _log_softmax(input: Array, dim: int) -> Array:
    shifted = _shifted(input, dim)
    return shifted - xp.log(_total(xp.exp(shifted), dim))


@composite(METHOD | OUT)
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Any:
    return _softmax(input if dtype is None else input.to(dtype), checks.integer(dim, "dim"))


@composite(METHOD | OUT)
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Any:
    return _log_softmax(input if dtype is None else input.to(dtype), checks.integer(dim, "dim"))
