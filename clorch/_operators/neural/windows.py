"""What the spatial functions share: the geometry of sliding windows, and the search for each window's maximum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._operators.shapes import same_unless_empty
from clorch._operators.toolkit import Array, Raw, Tensor, dtypes, formats, op, xp

Sizes = int | Sequence[int]
Table = np.ndarray[Any, Any]


class Axis(NamedTuple):
    """How windows move along one spatial dimension."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    windows: int

    @classmethod
    def fitted(cls, size: int, kernel: int, stride: int, padding: int, dilation: int, ceil: bool = False) -> Axis:
        """With as many windows as fit. Under `ceil` the last may overhang, if it starts before the padding."""
        room = size + 2 * padding - dilation * (kernel - 1) - 1
        windows = (room + (stride - 1 if ceil else 0)) // stride + 1
        if ceil and (windows - 1) * stride >= size + padding:
            windows -= 1
        return cls(size, kernel, stride, padding, dilation, windows)

    @property
    def after(self) -> int:
        """What must be added after the last element, or cut if negative, for the windows to end exactly there."""
        return (self.windows - 1) * self.stride + self.dilation * (self.kernel - 1) + 1 - self.size - self.padding

    def taps(self) -> Table:
        """For each window, the positions that it covers."""
        return np.arange(self.windows)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.padding

    def inside(self, margin: int = 0) -> Table:
        """Which of `taps` lie in the input, or within `margin` of it."""
        taps = self.taps()
        return (taps >= -margin) & (taps < self.size + margin)


def require_planes(input: Tensor, spatial: int, needs_channels: bool = True) -> None:
    if input.ndim not in (spatial + 1, spatial + 2) or 0 in input.shape[-spatial - needs_channels :]:
        raise RuntimeError(
            f"Expected a {spatial + 1}D or {spatial + 2}D (batch mode) input with non-zero sizes outside the batch "
            f"dimension, but got {list(input.shape)}"
        )


def cpu_half_type(input: Tensor) -> dtypes.dtype | None:
    """The input's dtype if it is a half type on the CPU, where PyTorch's kernels keep weights and sums in it."""
    return input.dtype if input.is_cpu and input.dtype in (dtypes.bfloat16, dtypes.float16) else None


def channels_last(array: Array, spatial: int) -> Array:
    return xp.moveaxis(array, -spatial - 1, -1)


def channels_first(array: Array, spatial: int) -> Array:
    return xp.moveaxis(array, -1, -spatial - 1)


def flat_planes(array: Array, spatial: int) -> Array:
    """With channels last, and the spatial dimensions merged into the one before them."""
    *batch, channels = array.shape[:-spatial]
    return channels_last(array, spatial).reshape(*batch, math.prod(array.shape[-spatial:]), channels)


def shaped_planes(flat: Array, sizes: Sequence[int]) -> Array:
    """The inverse of `flat_planes`."""
    return channels_first(flat.reshape(*flat.shape[:-2], *sizes, flat.shape[-1]), len(sizes))


def take_or_zero(array: Array, taps: Table, dim: int) -> Array:
    """`dim` replaced by the dimensions of `taps`. A tap past the end reads zero."""
    mode = "fill" if taps.size and taps.max() >= array.shape[dim] else "clip"
    return xp.take(array, taps.astype(np.int32), dim, mode=mode, fill_value=0)


def argmax_in_windows(input: Array, all_taps: Sequence[Array]) -> Array:
    """Where in its plane each window has its first maximum, or its last NaN.

    `all_taps` has a (windows, kernel) table for each spatial dimension, in which a position may repeat. The dimensions
    are searched one at a time, innermost first, so the program's size does not depend on the kernel's.
    """
    spatial = len(all_taps)
    values, indices, step = channels_last(input, spatial), None, 1
    for dim, taps in reversed(list(enumerate(all_taps, input.ndim - spatial - 1))):
        windows = xp.take(values, taps, dim, mode="clip")
        last_nan = xp.where(xp.isnan(windows), _along(np.arange(taps.shape[1]), dim + 1, windows.ndim), -1).max(dim + 1)
        place = xp.where(last_nan >= 0, last_nan, windows.argmax(dim + 1))
        position = xp.asarray(taps, np.int64)[_along(np.arange(len(taps)), dim, values.ndim), place]
        within = 0 if indices is None else xp.take_along_axis(indices, position, dim, mode="clip")
        indices, step = position * step + within, step * values.shape[dim]
        values = xp.take_along_axis(values, position, dim, mode="clip")
    return channels_first(indices, spatial)


def _along(vector: Table, dim: int, ndim: int) -> Table:
    return vector.reshape(len(vector), *[1] * (ndim - dim - 1))


def read_planes(input: Array, indices: Array, spatial: int) -> Array:
    """The elements that `indices` name, each counted through its own plane."""
    picked = xp.take_along_axis(flat_planes(input, spatial), flat_planes(indices, spatial), -2, mode="clip")
    return shaped_planes(picked, indices.shape[-spatial:])


@op(
    linear=True,
    strides=formats.channels_last_if_any,
    saves=("input",),
    flat_gradient=True,
    node="MaxPool2DWithIndicesBackward0",
    shape=lambda indices_spec: same_unless_empty(indices_spec),
)
def maxima_at(input: Array, indices: Raw, spatial: int) -> Array:
    return read_planes(input, indices, spatial)
