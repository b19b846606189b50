"""Repeating, rolling and rotating."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.making import on_host
from clorch._operators.arguments import given_once, require_tensors
from clorch._operators.joining import flip
from clorch._operators.shapes import same_shape
from clorch._operators.toolkit import (
    METHOD,
    Array,
    Raw,
    Tensor,
    bounds,
    cast,
    checks,
    composite,
    dtypes,
    formats,
    input_bounds,
    method,
    on_numpy,
    op,
    xp,
)
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.ir.sizes import is_symbolic

__all__ = ["fliplr", "flipud", "repeat_interleave", "roll", "rot90", "tile"]


def _repeat_gradient(grad: Array, input_spec: Spec, repeats: Shape) -> Array:
    shape = (1,) * (len(repeats) - input_spec.ndim) + input_spec.shape
    tiles = cast(grad, dtypes.widened(input_spec.dtype)).reshape(
        [n for pair in zip(repeats, shape, strict=True) for n in pair]
    )
    return tiles.sum(tuple(range(0, tiles.ndim, 2))).reshape(input_spec.shape)


def _repeated_shape(input_spec: Spec, repeats: Shape) -> Shape | None:
    added = len(repeats) - input_spec.ndim
    if added < 0 or min(repeats, default=0) < 0:
        return None
    return repeats[:added] + tuple(map(operator.mul, repeats[added:], input_spec.shape))


@op(portable=True, gradient=_repeat_gradient, bounds=input_bounds, shape=_repeated_shape, sizes=("repeats",))
def _repeat(input: Array, repeats: Shape) -> Array:
    if len(repeats) < input.ndim:
        raise RuntimeError(
            f"repeat: {len(repeats)} counts are too few for a {input.ndim}D tensor. Give one for each dimension"
        )
    return xp.tile(input, repeats if any(map(is_symbolic, repeats)) else checks.new_shape(repeats))


@method
def repeat(self: Tensor, *sizes: Any, repeats: Sequence[int] | None = None) -> Any:
    return _repeat(self, checks.sizes(given_once(sizes, repeats, "repeats"), "repeats"))


@composite(METHOD)
def tile(input: Tensor, *sizes: Any, dims: Sequence[int] | None = None) -> Any:
    repeats = checks.sizes(given_once(sizes, dims, "dims"), "dims")
    return _repeat(input, (1,) * (input.ndim - len(repeats)) + repeats)


def _check_repeats(repeats: Array, total: int) -> None:
    if (repeats < 0).any():
        raise RuntimeError("repeats can not be negative")
    if repeats.sum() != total:
        raise RuntimeError(f"repeat_interleave: output_size is {total}, but the repeats add up to {repeats.sum()}")


@op(
    portable=True,
    differentiable=False,
    check=_check_repeats,
    bounds=lambda repeats_spec: bounds.below(repeats_spec.size),
    shape=lambda repeats_spec, total: (total,) if repeats_spec.size else None,
    sizes=("total",),
)
def _sources(repeats: Raw, total: int) -> Array:
    """For each place in the result, which element it repeats."""
    found = xp.searchsorted(xp.cumsum(repeats), xp.arange(total), side="right")
    return xp.minimum(found, repeats.size - 1).astype(repeats.dtype)


def _repeated_indices(repeats: Tensor, output_size: int | None) -> Any:
    if repeats.ndim != 1:
        raise RuntimeError("repeat_interleave: repeats must be 1D")
    if repeats.dtype not in (dtypes.int64, dtypes.int32):
        raise NotImplementedError(f'"repeat_interleave" not implemented for repeats of {repeats.dtype}')
    if output_size is None:
        output_size = int(np.maximum(on_host(repeats), 0).sum())
    return _sources(repeats, *checks.new_shape((output_size,)))


@composite(METHOD)
def repeat_interleave(
    input: Tensor | None = None, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Any:
    """With a tensor of repeats this reads them, unless `output_size` is given."""
    given = repeats if input is None else input
    require_tensors("repeat_interleave", input=given)
    if input is None or repeats is None:
        if dim is not None:
            raise TypeError("repeat_interleave() takes dim only together with both input and repeats")
        return _repeated_indices(given, output_size)
    if dim is None:
        input, dim = given.flatten(), 0
    size, dim = input.size(dim), checks.wrap_dim(dim, input.ndim)
    if not isinstance(repeats, Tensor):
        return _repeated_evenly(input, checks.integer(repeats, "repeats"), dim, output_size)
    if repeats.ndim > 1 or repeats.numel() not in (1, size):
        raise RuntimeError(
            f"repeat_interleave: repeats takes one count, or a vector of {size}, but it has shape {list(repeats.shape)}"
        )
    return input.index_select(dim, _repeated_indices(repeats.expand(size), output_size))


def _repeated_evenly(input: Tensor, repeats: int, dim: int, output_size: int | None) -> Any:
    shape = input._layout.shape
    if repeats < 0:
        raise RuntimeError(f"repeat_interleave: repeats={repeats} is negative")
    if output_size not in (None, repeats * shape[dim]):
        raise RuntimeError(f"repeat_interleave: output_size is {output_size}, but must be {repeats * shape[dim]}")
    expanded = input.unsqueeze(dim + 1).expand(*shape[: dim + 1], repeats, *shape[dim + 1 :])
    return expanded.clone(memory_format=formats.contiguous_format).flatten(dim, dim + 1)


def _rolled(array: Array, shifts: Sequence[Array], dims: Shape, sign: int) -> Array:
    if not dims:
        return _rolled(array.reshape(-1), shifts, (0,), sign).reshape(array.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        if on_numpy() and array.size:  # NumPy's own takes five times as long to begin.
            before, start = (slice(None),) * dim, -sign * int(shift) % array.shape[dim]
            array = xp.concatenate((array[(*before, slice(start, None))], array[(*before, slice(start))]), dim)
        else:
            array = xp.roll(array, sign * shift, dim)
    return array


@op(
    portable=True,
    gradient=lambda grad, shifts, dims: _rolled(grad, shifts, dims, -1),
    bounds=input_bounds,
    shape=same_shape,
)
def _roll(input: Array, shifts: Sequence[Raw], dims: Shape) -> Array:
    return _rolled(input, shifts, dims, 1)


@composite(METHOD)
def roll(input: Tensor, shifts: Any, dims: Any = None) -> Any:
    shifts, dims = checks.sizes((shifts,), "shifts"), () if dims is None else checks.sizes((dims,), "dims")
    if len(shifts) != max(len(dims), 1):
        raise RuntimeError(f"roll: give one shift for each dim, not {len(shifts)} shifts for {len(dims)} dims")
    if not input.numel():
        return input.clone()
    return _roll(input, shifts, tuple(input._existing_dim(dim) for dim in dims))


@composite(METHOD)
def fliplr(input: Tensor) -> Any:
    if input.ndim < 2:
        raise RuntimeError("fliplr: Input must be >= 2-d.")
    return flip(input, 1)


@composite(METHOD)
def flipud(input: Tensor) -> Any:
    if input.ndim < 1:
        raise RuntimeError("flipud: Input must be >= 1-d.")
    return flip(input, 0)


@composite(METHOD)
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Any:
    plane = checks.sizes((dims,), "dims")
    if len(plane) != 2 or not all(-input.ndim <= dim < input.ndim for dim in plane):
        raise RuntimeError(f"rot90: dims must be two of the tensor's {input.ndim} dimensions, but got {list(plane)}")
    first, second = checks.wrap_dims(plane, input.ndim)
    turns = checks.integer(k, "k") % 4
    if turns == 0:
        return input.clone(memory_format=formats.contiguous_format)
    if turns == 2:
        return flip(input, first, second)
    return flip(input, second if turns == 1 else first).transpose_(first, second)
