"""Ops that put tensors, or copies of one, side by side."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._operators.arguments import given_once
from clorch._operators.shapes import checked, same_shape
from clorch._operators.toolkit import (
    METHOD,
    OUT,
    Array,
    Loops,
    Promote,
    Tensor,
    bounds,
    checks,
    composite,
    formats,
    input_bounds,
    op,
    xp,
)
from clorch._runtime.ir.layout import Layout, Shape, Spec, layout_of

__all__ = ["cat", "concat", "concatenate", "flip", "stack"]


def _joined_dim(tensors: Sequence[Any], dim: int) -> tuple[int, list[bool]]:
    """The dimension to join along, and which tensors take part: one of shape (0,) is always skipped."""
    taken = [tensor.shape != (0,) for tensor in tensors]
    if not any(taken):
        return 0, [True] * len(tensors)
    return checks.wrap_dim(dim, tensors[taken.index(True)].ndim), taken


def _cat_gradient(grad: Array, tensors_spec: Sequence[Spec], dim: int) -> list[Array]:
    dim, taken = _joined_dim(tensors_spec, dim)
    lengths = [spec.shape[dim] if is_taken else 0 for spec, is_taken in zip(tensors_spec, taken, strict=True)]
    pieces = xp.split(grad, list(itertools.accumulate(lengths[:-1])), dim)
    return [piece.reshape(spec.shape) for piece, spec in zip(pieces, tensors_spec, strict=True)]


def _joined_bounds(tensors: Sequence[bounds.Bounds]) -> bounds.Bounds:
    return bounds.union(tensors)


def _channels_last_if_all(result: Spec, operands: Sequence[Layout]) -> Layout:
    if all(map(formats.looks_channels_last, operands)):
        return formats.channels_last_if_any(result, operands)
    return layout_of(result)


def _cat_shape(tensors_spec: Sequence[Spec], dim: int) -> Shape | None:
    shapes = [spec.shape for spec in tensors_spec if spec.shape != (0,)]
    ndim = len(shapes[0]) if shapes else 0
    if type(dim) is not int or not -ndim <= dim < ndim:
        return None
    dim %= ndim
    before, after, total = shapes[0][:dim], shapes[0][dim + 1 :], 0
    for shape in shapes:
        if len(shape) != ndim or shape[:dim] != before or shape[dim + 1 :] != after:
            return None
        total += shape[dim]
    return (*before, total, *after)


@op(
    OUT | Form.SEPARATE_OUT,
    promote=Promote.EXACT,
    portable=True,
    gradient=_cat_gradient,
    strides=_channels_last_if_all,
    bounds=_joined_bounds,
    shape=_cat_shape,
    # NumPy's own loop, without the body's checks.
    loops=Loops(
        lambda tensors, dim: np.concatenate(tensors, dim),
        when=lambda tensors_spec: all(spec.size for spec in tensors_spec),
        takes_bfloat16=True,
    ),
)
def cat(tensors: Sequence[Array], dim: int = 0) -> Array:
    if not tensors:
        raise ValueError("cat(): the list of tensors is empty")
    for position, tensor in enumerate(tensors):
        if not tensor.ndim:
            raise RuntimeError(f"zero-dimensional tensor (at position {position}) cannot be concatenated")
    dim, taken = _joined_dim(tensors, dim)
    joined = list(itertools.compress(tensors, taken))
    first = joined[0].shape
    for tensor in joined:
        if tensor.ndim != len(first):
            raise RuntimeError(f"cat(): cannot join a {len(first)}D tensor and a {tensor.ndim}D one")
        if tensor.shape[:dim] != first[:dim] or tensor.shape[dim + 1 :] != first[dim + 1 :]:
            raise RuntimeError(
                f"cat(): Sizes of tensors must match outside dimension {dim}, but there are "
                f"shapes {list(first)} and {list(tensor.shape)}"
            )
    return xp.concatenate(joined, dim)


concat = concatenate = cat


@checked
def _stack_shape(tensors_spec: Sequence[Spec], dim: int) -> Shape | None:
    shape = tensors_spec[0].shape
    dim = checks.wrap_dim(dim, len(shape) + 1)
    are_alike = all(spec.shape == shape for spec in tensors_spec)
    return (*shape[:dim], len(tensors_spec), *shape[dim:]) if are_alike else None


@op(
    OUT,
    promote=Promote.EXACT,
    portable=True,
    gradient=lambda grad, dim: xp.unstack(grad, axis=dim),
    bounds=_joined_bounds,
    shape=_stack_shape,
)
def stack(tensors: Sequence[Array], dim: int = 0) -> Array:
    if not tensors:
        raise RuntimeError("stack(): the list of tensors is empty")
    for position, tensor in enumerate(tensors):
        if tensor.shape != tensors[0].shape:
            raise RuntimeError(
                f"stack(): the tensors need one shape, but entry 0 is {list(tensors[0].shape)} and "
                f"entry {position} is {list(tensor.shape)}"
            )
    return xp.stack(tensors, checks.wrap_dim(dim, tensors[0].ndim + 1))


@op(
    portable=True,
    strides=formats.like_input,
    gradient=lambda grad, dims: xp.flip(grad, dims),
    bounds=input_bounds,
    node="FlipBackward0",
    shape=same_shape,
)
def _flipped(input: Array, dims: tuple[int, ...]) -> Array:
    return xp.flip(input, dims)


@composite(METHOD)
def flip(input: Tensor, *axes: Any, dims: Sequence[int] | None = None) -> Any:
    named = checks.wrap_dims(checks.sizes(given_once(axes, dims, "dims"), "dims"), input.ndim)
    return _flipped(input, named if input.ndim else ())
