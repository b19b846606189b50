"""The largest and smallest elements, and where they are."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._operators.comparison import maximum, minimum
from clorch._operators.reductions import reduced_count, restore_dims
from clorch._operators.shapes import reduced_shape, with_indices
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    METHOD,
    OUT,
    Array,
    Promote,
    Tensor,
    bounds,
    checks,
    composite,
    input_bounds,
    named_result,
    op,
    xp,
)
from clorch._runtime.ir.layout import Shape, Spec

__all__ = ["amax", "amin", "aminmax", "argmax", "argmin", "max", "min"]

_ordering = functools.partial(op, promote=Promote.COMMON, portable=True, refuses=(COMPLEX,), shape=reduced_shape)


def nonempty_axes(input: Array | Spec, dim: Any, name: str) -> tuple[int, ...]:
    """The axes of a reduction that has no identity."""
    axes = checks.reduced_axes(dim, input.ndim)
    if input.size == 0 and dim in (None, ()):
        raise RuntimeError(f"{name}(): an empty tensor has no extreme value. Pass a dim that is not empty.")
    for axis in axes:
        if input.shape[axis] == 0:
            raise IndexError(f"{name}(): cannot reduce over dim {axis}, which is empty.")
    return axes


def shared_gradient(grad: Array, input: Array, result: Array, dim: Any) -> Array:
    """Elements that tie for the result share its gradient evenly."""
    result = restore_dims(result, input, dim)
    chosen = ((input == result) | (xp.isnan(input) & xp.isnan(result))).astype(grad.dtype)
    return restore_dims(grad, input, dim) / chosen.sum(checks.reduced_axes(dim, input.ndim), keepdims=True) * chosen


@_ordering(METHOD | OUT | Form.EXACT_OUT, gradient=shared_gradient, bounds=input_bounds)
def amax(input: Array, dim: Any = (), keepdim: bool = False) -> Array:
    return input.max(nonempty_axes(input, dim, "amax"), keepdims=keepdim)


@_ordering(METHOD | OUT | Form.EXACT_OUT, gradient=shared_gradient, bounds=input_bounds)
def amin(input: Array, dim: Any = (), keepdim: bool = False) -> Array:
    return input.min(nonempty_axes(input, dim, "amin"), keepdims=keepdim)


_MinMax = named_result("aminmax", "min max")


@composite(METHOD | OUT | Form.EXACT_OUT)
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Any:
    dim = None if dim is None else checks.integer(dim, "dim")
    nonempty_axes(input._layout.spec, dim, "aminmax")
    return _MinMax((amin(input, dim, keepdim), amax(input, dim, keepdim)))


def position_bounds(input_spec: Spec, dim: int | None) -> bounds.Bounds:
    return bounds.below(reduced_count(input_spec, dim))


def selection_bounds(input: bounds.Bounds, input_spec: Spec, dim: int) -> tuple[bounds.Bounds, bounds.Bounds]:
    """For an op that returns values along `dim` and their indices."""
    return input, position_bounds(input_spec, dim)


def _position(find: str, input: Array, dim: int | None, keepdim: bool) -> Array:
    if dim is None and input.size == 0:
        raise IndexError(f"{find}(): an empty tensor has no extreme value. Pass a dim that is not empty.")
    axes = nonempty_axes(input, None if dim is None else checks.integer(dim, "dim"), find)
    return getattr(xp, find)(input, axes[0] if dim is not None and axes else None, keepdims=keepdim).astype(np.int64)


@_ordering(METHOD | OUT | Form.EXACT_OUT, refuses=(BOOLEAN, COMPLEX), bounds=position_bounds)
def argmax(input: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    return _position("argmax", input, dim, keepdim)


@_ordering(METHOD | OUT | Form.EXACT_OUT, refuses=(BOOLEAN, COMPLEX), bounds=position_bounds)
def argmin(input: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    return _position("argmin", input, dim, keepdim)


def picked_gradient(grad: Array, result: Array, input_spec: Spec, dim: int) -> Array:
    """For an op that returns one value along `dim` and its index: that element gets the whole gradient."""
    if not input_spec.ndim:
        return grad[0]
    axis = checks.wrap_dim(dim, input_spec.ndim)
    positions = xp.arange(input_spec.shape[axis]).reshape(-1, *[1] * (input_spec.ndim - axis - 1))
    return xp.where(positions == restore_dims(result[1], input_spec, dim), restore_dims(grad[0], input_spec, dim), 0)


def _picked(find: str, input: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    index = _position(find, input, dim, True)
    if not input.ndim:
        return input, index
    values = xp.take_along_axis(input, index, dim)
    return (values, index) if keepdim else (values.squeeze(dim), index.squeeze(dim))


def _picked_shapes(input_spec: Spec, dim: int, keepdim: bool) -> list[Shape] | None:
    return with_indices(reduced_shape(input_spec, dim, keepdim))


@_ordering(
    gradient=picked_gradient,
    bounds=selection_bounds,
    saves=(),
    returns=named_result("max", "values indices"),
    shape=_picked_shapes,
)
def _max(input: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    return _picked("argmax", input, dim, keepdim)


@_ordering(
    gradient=picked_gradient,
    bounds=selection_bounds,
    saves=(),
    returns=named_result("min", "values indices"),
    shape=_picked_shapes,
)
def _min(input: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    return _picked("argmin", input, dim, keepdim)


def _second_operand(name: str, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    """That of the elementwise overload, which arrives as `dim` if it is passed by position."""
    if keepdim or (dim is not None and other is not None):
        raise TypeError(f"{name}() takes either a second tensor, or dim and keepdim")
    return dim if other is None else other


@composite(METHOD | OUT | Form.EXACT_OUT_IF_ALONE)
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    if isinstance(dim, Tensor) or other is not None:
        return maximum(input, _second_operand("max", dim, keepdim, other))
    return amax(input, (), keepdim) if dim is None else _max(input, dim, keepdim)


@composite(METHOD | OUT | Form.EXACT_OUT_IF_ALONE)
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    if isinstance(dim, Tensor) or other is not None:
        return minimum(input, _second_operand("min", dim, keepdim, other))
    return amin(input, (), keepdim) if dim is None else _min(input, dim, keepdim)
