"""Sorting, and the first few elements of a sorted order. NaN is the largest value, and ties keep their order."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._operators.addressing import ELEMENTS
from clorch._operators.extrema import selection_bounds
from clorch._operators.shapes import has_dim, resized, same_along_dim, with_indices
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    METHOD,
    OUT,
    Array,
    Promote,
    Tensor,
    add_at,
    checks,
    composite,
    constant,
    formats,
    named_result,
    on_numpy,
    op,
    xp,
)
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.ir.sizes import is_symbolic
from clorch._runtime.system.deferred import jax

__all__ = ["argsort", "msort", "sort", "topk"]

selection = functools.partial(op, promote=Promote.COMMON, portable=True, refuses=(COMPLEX,), saves=())
"""An op that returns some of its input's elements. Their gradient needs only their indices."""


def stable_order(array: Array, axis: int, descending: bool = False) -> Array:
    if descending:
        return array.shape[axis] - 1 - xp.flip(stable_order(xp.flip(array, axis), axis), axis)
    return xp.argsort(constant(array), axis, stable=True).astype(np.int64)


def require_real(name: str, input: Tensor, error: type[Exception] = RuntimeError) -> None:
    if input.dtype.is_complex:
        raise error(f"{name}(): complex numbers have no order, but the input is {input.dtype}")


def _with_values(input: Array, indices: Array, axis: int) -> tuple[Array, Array]:
    return xp.take_along_axis(input, indices, axis), indices


def placed_gradient(grad: Array, result: Array, input_spec: Spec, dim: int) -> Array:
    """For an op that returns values along `dim` and their indices: each value's gradient goes to its index."""
    if not input_spec.ndim:
        return grad[0]
    key = ELEMENTS.key(input_spec.shape, checks.wrap_dim(dim, input_spec.ndim), result[1])
    return add_at(xp.zeros(input_spec.shape, grad[0].dtype), key, grad[0])


def ordered_shapes(input_spec: Spec, dim: int) -> list[Shape] | None:
    return with_indices(same_along_dim(input_spec, dim))


@selection(
    gradient=placed_gradient,
    bounds=selection_bounds,
    strides=formats.like_input,
    returns=named_result("sort", "values indices"),
    shape=ordered_shapes,
)
def _sort(input: Array, dim: int, descending: bool) -> tuple[Array, Array]:
    axis = checks.wrap_dim(dim, input.ndim)
    if not input.ndim:
        return input, xp.zeros((), np.int64)
    return _with_values(input, stable_order(input, axis, descending), axis)


@composite(METHOD | OUT | Form.EXACT_OUT)
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Any:
    """Always stable, which `stable=False` allows."""
    require_real("sort", input)
    return _sort(input, dim, descending)


@composite(METHOD | OUT | Form.EXACT_OUT)
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    return sort(input.detach(), dim, descending, stable=stable).indices


@composite(METHOD | OUT | Form.EXACT_OUT)
def msort(input: Tensor) -> Any:
    return sort(input, 0).values


def _leading_order(input: Array, k: int, axis: int, largest: bool) -> Array:
    if on_numpy():
        return stable_order(input, axis, largest)[(*[slice(None)] * axis, slice(k))]
    if is_symbolic(k) or is_symbolic(input.shape[axis]):
        return xp.take(stable_order(input, axis, largest), xp.arange(k), axis)
    keys = constant(input)
    if input.dtype.kind == "f":
        # XLA orders by bits, so the signs of zeros and NaNs would count.
        keys = xp.where(keys == 0, 0, keys if largest else -keys)
        keys = xp.where(xp.isnan(keys), np.copysign(np.nan, 1 if largest else -1).astype(keys.dtype), keys)
    elif not largest:
        keys = ~keys
    return xp.moveaxis(jax.lax.top_k(xp.moveaxis(keys, axis, -1), k)[1], -1, axis).astype(np.int64)


def _leading_shapes(input_spec: Spec, k: int, dim: int) -> list[Shape] | None:
    is_valid = has_dim(input_spec, dim) and 0 <= k <= input_spec.shape[dim]
    return with_indices(resized(input_spec.shape, dim, k)) if is_valid else None


@selection(
    refuses=(BOOLEAN, COMPLEX),
    gradient=placed_gradient,
    bounds=selection_bounds,
    returns=named_result("topk", "values indices"),
    shape=_leading_shapes,
    sizes=("k",),
)
def _topk(input: Array, k: int, dim: int, largest: bool) -> tuple[Array, Array]:
    axis = checks.wrap_dim(dim, input.ndim)
    size = input.shape[axis] if input.ndim else 1
    if not (is_symbolic(k) or is_symbolic(size) or 0 <= k <= size):
        raise RuntimeError(f"topk(): selected index k out of range: {k} for a dimension of size {size}")
    if not input.ndim:
        return input, xp.zeros((), np.int64)
    return _with_values(input, _leading_order(input, k, axis, largest), axis)


@composite(METHOD | OUT | Form.EXACT_OUT)
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    """Always sorted, which `sorted=False` allows."""
    return _topk(input, checks.integer(k, "k"), dim, largest)
