"""Sampling at arbitrary points, and the grids of points that affine maps give."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.define import overridable
from clorch._operators.neural.filters import cubic_weights
from clorch._operators.neural.windows import flat_planes, shaped_planes
from clorch._operators.toolkit import COMPLEX, Array, Promote, Tensor, checks, composite, constant, op, xp
from clorch._runtime.observe import callsite

__all__ = ["GRID_SAMPLE_INTERPOLATION_MODES", "GRID_SAMPLE_PADDING_MODES", "affine_grid", "grid_sample"]

# In the order of the numbers that `grid_sampler` knows them by.
_MODES = ("bilinear", "nearest", "bicubic")
_PADDING_MODES = ("zeros", "border", "reflection")
GRID_SAMPLE_INTERPOLATION_MODES = {mode: number for number, mode in enumerate(_MODES)}
GRID_SAMPLE_PADDING_MODES = {mode: number for number, mode in enumerate(_PADDING_MODES)}


def _reflected(position: Array, size: int, align_corners: bool) -> Array:
    edge, period = (0, 2 * size - 2) if align_corners else (-0.5, 2 * size)
    if not period:
        return xp.zeros_like(position)
    distance = xp.where(position < edge, edge - position, position - edge)
    phase = distance - xp.floor(distance / period) * period
    return xp.where(phase > period - phase, period - phase, phase) + edge


def _padded(position: Array, size: int, padding_mode: str, align_corners: bool, spatial: int) -> Array:
    """Where a position really reads. One on the border or beyond has no gradient."""
    if padding_mode == "zeros":
        # A point that is not finite gives NaN in an image, and counts as outside in a volume.
        return position if spatial == 2 else xp.where(xp.isfinite(position), position, -2)
    if padding_mode == "reflection":
        position = _reflected(position, size, align_corners)
    beyond = position >= size - 1 if spatial == 2 else ~(position < size - 1)
    return xp.where(beyond, size - 1, xp.where(position > 0, position, 0))


def _neighbours(
    coordinate: Array, size: int, mode: str, padding_mode: str, align_corners: bool, spatial: int
) -> tuple[Array, Array]:
    """Along one dimension, the positions that each point reads and their weights, in a new last dimension."""
    position = (coordinate + 1) * ((size - 1) / 2) if align_corners else (coordinate + 1) * (size / 2) - 0.5
    if mode != "bicubic":
        position = _padded(position, size, padding_mode, align_corners, spatial)
    if mode == "nearest":
        taps = xp.rint(constant(position))[..., None]
        return taps, xp.ones_like(taps)
    below = xp.floor(constant(position))
    fraction = position - below
    if mode == "bilinear":
        return xp.stack([below, below + 1], -1), xp.stack([1 - fraction, fraction], -1)
    taps = _padded(below[..., None] + np.arange(-1, 3, dtype=below.dtype), size, padding_mode, align_corners, spatial)
    return taps, xp.stack(cubic_weights(fraction), -1)


@op(
    promote=Promote.MATCH,
    refuses=(COMPLEX,),
    saves=("input", "grid"),
    flat_gradient=True,
    node="GridSampler2DBackward0",
)
def _grid_sample(input: Array, grid: Array, mode: str, padding_mode: str, align_corners: bool) -> Array:
    batch, channels, *sizes = input.shape
    spatial, count = len(sizes), math.prod(grid.shape[1:-1])
    points = grid.reshape(batch, count, spatial)
    indices: Array = 0
    weights: Array = 1
    inside: Array = True
    for dim, size in enumerate(sizes):
        found = _neighbours(points[..., spatial - 1 - dim], size, mode, padding_mode, align_corners, spatial)
        taps, shares = (xp.expand_dims(each, [2 + other for other in range(spatial) if other != dim]) for each in found)
        exists = (taps >= 0) & (taps < size)
        indices = indices * size + xp.where(exists, taps, 0).astype(np.int64)
        weights, inside = weights * shares, inside & exists
    flat_indices = indices.reshape(batch, math.prod(indices.shape[1:]), 1)
    values = xp.take_along_axis(flat_planes(input, spatial), flat_indices, 1, mode="clip")
    terms = xp.where(inside[..., None], values.reshape(*indices.shape, channels), 0) * weights[..., None]
    return shaped_planes(terms.sum(tuple(range(2, 2 + spatial))), grid.shape[1:-1])


def _sample_at(input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Any:
    if not isinstance(grid, Tensor):
        raise TypeError(f"grid_sampler(): argument 'grid' must be Tensor, not {type(grid).__name__}")
    shapes = f"input of size {list(input.shape)} and grid of size {list(grid.shape)}"
    if input.ndim not in (4, 5) or grid.ndim != input.ndim:
        raise RuntimeError(f"grid_sample(): input and grid must both be 4D or both 5D, not {shapes}")
    if grid.shape[0] != input.shape[0] or grid.shape[-1] != input.ndim - 2:
        raise RuntimeError(
            f"grid_sampler(): expected one batch size, and {input.ndim - 2} coordinates a point, but got {shapes}"
        )
    if 0 in input.shape[2:]:
        raise RuntimeError(f"grid_sample(): the input has an empty spatial dimension: {shapes}")
    if mode == "bicubic" and input.ndim == 5:
        raise RuntimeError("grid_sample(): mode='bicubic' needs a 4D input")
    return _grid_sample(input, grid, mode, padding_mode, align_corners)


def _alignment(align_corners: bool | None) -> bool:
    if align_corners is None:
        message = "Default grid_sample and affine_grid behavior is align_corners=False. Pass it to silence this warning"
        callsite.warn(message)
    return bool(align_corners)


@overridable
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Any:
    if mode not in _MODES:
        raise ValueError(f"grid_sample(): mode='{mode}' is not among {_MODES}")
    if padding_mode not in _PADDING_MODES:
        raise ValueError(f"grid_sample(): padding_mode='{padding_mode}' is not among {_PADDING_MODES}")
    return grid_sampler(input, grid, _MODES.index(mode), _PADDING_MODES.index(padding_mode), _alignment(align_corners))


@composite()
def grid_sampler(input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool) -> Any:
    if interpolation_mode not in range(len(_MODES)) or padding_mode not in range(len(_PADDING_MODES)):
        raise RuntimeError(f"grid_sampler(): modes are 0, 1 or 2, but got {interpolation_mode} and {padding_mode}")
    return _sample_at(input, grid, _MODES[interpolation_mode], _PADDING_MODES[padding_mode], align_corners)


@op(promote=Promote.MATCH, linear=True)
def affine_grid_generator(theta: Array, size: Sequence[int], align_corners: bool) -> Array:
    if len(size) not in (4, 5) or theta.shape != (size[0], len(size) - 2, len(size) - 1):
        raise RuntimeError(f"theta of size {list(theta.shape)} is no batch of affine maps for size {list(size)}")
    spatial = len(size) - 2
    columns = xp.expand_dims(theta, range(1, spatial + 1))
    grid = columns[..., spatial]
    for column, count in enumerate(reversed(size[2:])):
        reach = 1 if align_corners and count > 1 else (count - 1) / count
        steps = np.linspace(-reach, reach, count, dtype=theta.dtype)
        grid = grid + columns[..., column] * steps.reshape(count, *[1] * (column + 1))
    return grid


@overridable
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Any:
    aligned, sizes = _alignment(align_corners), checks.sizes((size,))
    if not theta.dtype.is_floating_point:
        raise ValueError(f"affine_grid(): theta must be floating point, not {theta.dtype}")
    if len(sizes) not in (4, 5):
        raise NotImplementedError(f"affine_grid only supports 4D and 5D sizes, but got {list(sizes)}")
    spatial = len(sizes) - 2
    if theta.shape[1:] != (spatial, spatial + 1):
        raise ValueError(
            f"Expected theta of size Nx{spatial}x{spatial + 1} for {list(sizes)}, but got {list(theta.shape)}"
        )
    if min(sizes) <= 0:
        raise ValueError(f"affine_grid(): every size must be positive, not {list(sizes)}")
    if aligned and min(sizes[2:]) == 1:
        callsite.warn("affine_grid has no corners to align in a dimension of size 1, and uses its centre")
    return affine_grid_generator(theta, sizes, aligned)
