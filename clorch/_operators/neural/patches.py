"""Moving elements between space and channels: patches as columns, and the shuffles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.neural.windows import Axis, Sizes, cpu_half_type, require_planes, take_or_zero
from clorch._operators.toolkit import (
    INTEGRAL,
    Array,
    Promote,
    Tensor,
    add_at,
    cast,
    checks,
    composite,
    dtypes,
    formats,
    op,
    xp,
)

__all__ = ["channel_shuffle", "fold", "native_channel_shuffle", "pixel_shuffle", "pixel_unshuffle", "unfold"]


def _axes(sizes: Sequence[int], kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> list[Axis]:
    given = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    kernel, steps, pads, spacings = (checks.per_dim(value, 2, name) for name, value in given.items())
    if min(*kernel, *steps, *spacings) <= 0 or min(pads) < 0:
        raise RuntimeError(f"kernel_size, stride and dilation must be positive, and padding not negative: {given}")
    axes = list(map(Axis.fitted, sizes, kernel, steps, pads, spacings))
    if min(axis.windows for axis in axes) < 1:
        raise RuntimeError(f"No sliding block fits an image of size {list(sizes)} with {given}")
    return axes


def _positions(axis: Axis) -> Any:
    """A (kernel, windows) table, in which all padding is the position past the end."""
    return np.where(axis.inside(), axis.taps(), axis.size).T


@op(promote=Promote.COMMON, refuses=(INTEGRAL,), linear=True, node="Im2ColBackward0")
def _im2col(input: Array, axes: Any, half: dtypes.dtype | None) -> Array:
    rows, columns = map(Axis._make, axes)
    *batch, channels, _, _ = input.shape
    if half is None:
        patches = take_or_zero(take_or_zero(input, _positions(rows), -2), _positions(columns), -1).swapaxes(-3, -2)
    else:  # With one gather, the gradients are added in PyTorch's order.
        key = (..., _positions(rows)[:, None, :, None], _positions(columns)[:, None])
        patches = cast(input, half).at[key].get(mode="fill", fill_value=0)
    return patches.reshape(*batch, channels * rows.kernel * columns.kernel, rows.windows * columns.windows)


@op(promote=Promote.COMMON, refuses=(INTEGRAL,), linear=True, node="Col2ImBackward0")
def _col2im(input: Array, axes: Any) -> Array:
    rows, columns = map(Axis._make, axes)
    planes = (*input.shape[:-2], input.shape[-2] // (rows.kernel * columns.kernel))
    patches = input.reshape(*planes, rows.kernel, columns.kernel, rows.windows, columns.windows).swapaxes(-3, -2)
    strips = xp.zeros((*planes, rows.kernel, rows.windows, columns.size + 1), input.dtype)
    strips = add_at(strips, (..., _positions(columns)), patches)[..., :-1]
    image = xp.zeros((*planes, rows.size + 1, columns.size), input.dtype)
    return add_at(image, (..., _positions(rows), slice(None)), strips)[..., :-1, :]


@composite()
def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Any:
    require_planes(input, 2)
    return _im2col(input, _axes(input.shape[-2:], kernel_size, dilation, padding, stride), cpu_half_type(input))


@composite()
def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Any:
    require_planes(input, 1)
    axes = _axes(
        checks.new_shape(checks.per_dim(output_size, 2, "output_size")), kernel_size, dilation, padding, stride
    )
    places, blocks = math.prod(axis.kernel for axis in axes), math.prod(axis.windows for axis in axes)
    if input.shape[-2] % places or input.shape[-1] != blocks:
        raise RuntimeError(
            f"Expected {blocks} sliding blocks with a multiple of the kernel's {places} elements in each, "
            f"but got input of size {list(input.shape)}"
        )
    return _col2im(input, axes)


def _require_images(name: str, input: Array, factor: int) -> None:
    if input.ndim < 3:
        raise RuntimeError(f"{name}: the input must be 3D or more, but it has shape {list(input.shape)}")
    if checks.integer(factor, "factor") <= 0:
        raise RuntimeError(f"{name} expects a positive factor, but got {factor}")


@op(portable=True, linear=True, strides=formats.channels_last_if_any)
def pixel_shuffle(input: Array, upscale_factor: int) -> Array:
    factor = upscale_factor
    _require_images("pixel_shuffle", input, factor)
    *batch, channels, height, width = input.shape
    if channels % factor**2:
        raise RuntimeError(f"pixel_shuffle expects the {channels} channels to be divisible by {factor} squared")
    blocks = input.reshape(*batch, channels // factor**2, factor, factor, height, width)
    blocks = xp.moveaxis(blocks, (-4, -3), (-3, -1))
    return blocks.reshape(*batch, channels // factor**2, height * factor, width * factor)


@op(portable=True, linear=True, strides=formats.channels_last_if_any)
def pixel_unshuffle(input: Array, downscale_factor: int) -> Array:
    factor = downscale_factor
    _require_images("pixel_unshuffle", input, factor)
    *batch, channels, height, width = input.shape
    if height % factor or width % factor:
        raise RuntimeError(f"pixel_unshuffle expects height {height} and width {width} to be divisible by {factor}")
    blocks = input.reshape(*batch, channels, height // factor, factor, width // factor, factor)
    blocks = xp.moveaxis(blocks, (-3, -1), (-4, -3))
    return blocks.reshape(*batch, channels * factor**2, height // factor, width // factor)


@op(portable=True, linear=True, strides=formats.channels_last_if_any)
def channel_shuffle(input: Array, groups: int) -> Array:
    _require_images("channel_shuffle", input, groups)
    batch, channels, *sizes = input.shape
    if channels % groups:
        raise RuntimeError(f"{channels} channels do not split into {groups} equal groups")
    return input.reshape(batch, groups, channels // groups, *sizes).swapaxes(1, 2).reshape(input.shape)


native_channel_shuffle = channel_shuffle
