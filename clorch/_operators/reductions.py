"""Sums, means and other totals over dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from clorch._core.dispatch.destinations import Form
from clorch._operators.arguments import given_once
from clorch._operators.shapes import reduced_shape, same_along_dim
from clorch._operators.toolkit import (
    ALL,
    BOOLEAN,
    INTEGRAL,
    METHOD,
    OUT,
    Array,
    Loops,
    Promote,
    Tensor,
    bounds,
    cast,
    checks,
    composite,
    dtypes,
    method,
    op,
    xp,
)
from clorch._runtime.ir.arrays import is_for_accelerator, total
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.loops.arrays import row_totals

__all__ = ["all", "any", "cumsum", "mean", "sum"]


def restore_dims(reduced: Array, input: Array | Spec, dim: Any) -> Array:
    """A reduction's result, or its gradient, shaped to broadcast against the input."""
    axes = checks.reduced_axes(dim, input.ndim)
    return reduced.reshape([1 if axis in axes else size for axis, size in enumerate(input.shape)])


def reduced_count(input: Array | Spec, dim: Any) -> int:
    return math.prod(input.shape[axis] for axis in checks.reduced_axes(dim, input.ndim))


def _total_bounds(input: bounds.Bounds, input_spec: Spec, dim: Any) -> bounds.Bounds:
    return bounds.totals(input, reduced_count(input_spec, dim))


def as_double(array: Array) -> Array:
    """For errors that would add up, as in a running total, which PyTorch too keeps in double precision on the CPU."""
    if is_for_accelerator():  # Most are slow at it, and add in trees.
        return cast(array, dtypes.widened(dtypes.of(array)))
    wide = {"f": dtypes.float64, "c": dtypes.complex128}.get(array.dtype.kind)
    return array if wide is None else cast(array, wide)


def rounded_to(array: Array, dtype: dtypes.dtype | None) -> Array:
    """`array` as coarse as `dtype` if that is a half type, for an intermediate value that PyTorch stores in one."""
    return array if dtype is None or dtype.itemsize > 2 else cast(cast(array, dtype), array.dtype)


def accumulated(reduction: Any, input: Tensor, dtype: dtypes.dtype | None, *arguments: Any) -> Any:
    """Apply a reduction that takes `dtype=`: the input is converted first, and the result has that dtype."""
    return reduction(input, *arguments) if dtype is None else reduction(input.to(dtype), *arguments).to(dtype)


def _is_of_rows(input_spec: Spec, dim: Any) -> bool:
    axes = checks.reduced_axes(dim, input_spec.ndim)
    return input_spec.ndim > 1 and input_spec.size > 0 and axes == (input_spec.ndim - 1,)


def _row_totals(input: Array, keepdim: bool, divisor: int) -> Array:
    # The loop would first copy an expanded tensor, which may be larger than the memory.
    if not input.flags.c_contiguous and 0 in input.strides:
        return total(input, (input.ndim - 1,), keepdim) / divisor
    return row_totals(input, keepdim, divisor)


@op(
    loops=Loops(lambda input, keepdim: _row_totals(input, keepdim, 1), when=_is_of_rows),
    promote=Promote.LONG,
    portable=True,
    gradient=lambda grad, input_spec, dim: restore_dims(grad, input_spec, dim),
    bounds=_total_bounds,
    shape=reduced_shape,
)
def _sum(input: Array, dim: Any, keepdim: bool) -> Array:
    return total(input, checks.reduced_axes(dim, input.ndim), keepdim)


@composite(METHOD | OUT | Form.OUT_AS_DTYPE)
def sum(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Any:
    return accumulated(_sum, input, dtype, dim, keepdim)


@method
def sum_to_size(self: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Any:
    shape = checks.sizes(given_once(sizes, size, "size"))
    lead = self.ndim - len(shape)
    if lead < 0 or [size for size, full in zip(shape, self.shape[lead:], strict=True) if size not in (1, full)]:
        raise RuntimeError(f"sum_to_size: {list(shape)} does not broadcast to the tensor's shape, {list(self.shape)}.")
    dims = [dim for dim in range(self.ndim) if dim < lead or shape[dim - lead] != self.shape[dim]]
    return _sum(self, dims, True).view(shape) if dims or not shape else self


def _mean_gradient(grad: Array, input_spec: Spec, dim: Any) -> Array:
    return restore_dims(grad, input_spec, dim) / reduced_count(input_spec, dim)


@op(
    promote=Promote.COMMON,
    portable=True,
    refuses=(BOOLEAN, INTEGRAL),
    gradient=_mean_gradient,
    shape=reduced_shape,
    loops=Loops(lambda input, keepdim: _row_totals(input, keepdim, input.shape[-1]), when=_is_of_rows),
)
def _mean(input: Array, dim: Any, keepdim: bool) -> Array:
    return total(input, checks.reduced_axes(dim, input.ndim), keepdim) / reduced_count(input, dim)


@composite(METHOD | OUT | Form.OUT_AS_DTYPE)
def mean(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Any:
    if dtypes.resolve(dtype or input.dtype)._category <= INTEGRAL:
        raise RuntimeError(
            f"mean(): the dtype is {dtype or input.dtype}, but it needs to be floating point "
            "or complex. Pass dtype=, or call .float()"
        )
    return accumulated(_mean, input, dtype, dim, keepdim)


def _cumsum_gradient(grad: Array, dim: int) -> Array:
    return cast(xp.flip(as_double(xp.flip(grad, dim)).cumsum(dim), dim), grad.dtype) if grad.ndim else grad


@op(promote=Promote.LONG, portable=True, gradient=_cumsum_gradient, bounds=_total_bounds, shape=same_along_dim)
def _cumsum(input: Array, dim: int) -> Array:
    axis = checks.wrap_dim(dim, input.ndim)
    return cast(as_double(input).cumsum(axis), input.dtype) if input.ndim else input


@composite(ALL | Form.OUT_AS_DTYPE)
def cumsum(input: Tensor, dim: int, *, dtype: dtypes.dtype | None = None) -> Any:
    return accumulated(_cumsum, input, dtype, dim)


def _truth_axes(input: Array, dim: Any) -> tuple[int, ...]:
    return () if dim == () else checks.reduced_axes(dim, input.ndim)


def _truth_dtype(input: Array) -> dtypes.dtype:
    return dtypes.uint8 if dtypes.of(input) is dtypes.uint8 else dtypes.bool


def _truth_shape(input_spec: Spec, dim: Any, keepdim: bool) -> Shape | None:
    return input_spec.shape if dim == () else reduced_shape(input_spec, dim, keepdim)


@op(METHOD | OUT | Form.TRUTH_OUT, portable=True, shape=_truth_shape)
def all(input: Array, dim: Any = None, keepdim: bool = False) -> Array:
    return cast(cast(input, dtypes.bool).all(_truth_axes(input, dim), keepdims=keepdim), _truth_dtype(input))


@op(METHOD | OUT | Form.TRUTH_OUT, portable=True, shape=_truth_shape)
def any(input: Array, dim: Any = None, keepdim: bool = False) -> Array:
    return cast(cast(input, dtypes.bool).any(_truth_axes(input, dim), keepdims=keepdim), _truth_dtype(input))
