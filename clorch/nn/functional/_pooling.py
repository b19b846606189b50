"""Max and average pooling."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from clorch._ops.toolkit import BOOLEAN, COMPLEX, Array, Promote, Tensor, checks, composite, constant, formats, op, xp
from clorch._runtime.layout import Spec

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]

Sizes = int | Sequence[int]

_pool = functools.partial(op, promote=Promote.COMMON, refuses=(BOOLEAN, COMPLEX), strides=formats.channels_last_if_any)


class _Axis(NamedTuple):
    """How windows move along one spatial dimension."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    windows: int

    @property
    def after(self) -> int:
        """What must be added after the last element, or cut if negative, for the windows to end exactly there."""
        return (self.windows - 1) * self.stride + self.dilation * (self.kernel - 1) + 1 - self.size - self.padding

    def taps(self) -> np.ndarray[Any, Any]:
        """For each window, the positions that it covers."""
        return np.arange(self.windows)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.padding


def require_poolable(input: Tensor, spatial: int) -> None:
    if input.ndim not in (spatial + 1, spatial + 2) or 0 in input.shape[-spatial - 1 :]:
        raise RuntimeError(
            f"Expected a {spatial + 1}D or {spatial + 2}D (batch mode) input with non-zero sizes outside the batch "
            f"dimension, but got {list(input.shape)}"
        )


def _axes(
    input: Tensor, spatial: int, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil: bool
) -> list[_Axis]:
    require_poolable(input, spatial)
    given = {"kernel_size": kernel_size, "stride": stride or kernel_size, "padding": padding, "dilation": dilation}
    if stride == 0:
        raise RuntimeError("stride should not be zero")
    axes = []
    per_dim = (checks.per_dim(value, spatial, name) for name, value in given.items())
    for size, kernel, step, pad, spacing in zip(input.shape[-spatial:], *per_dim, strict=True):
        if min(kernel, step, spacing) <= 0 or not 0 <= pad <= kernel // 2:
            raise RuntimeError(
                f"kernel_size, stride and dilation must be positive, and padding at most half the kernel: {given}"
            )
        windows = (size + 2 * pad - spacing * (kernel - 1) - 1 + (step - 1 if ceil else 0)) // step + 1
        if ceil and (windows - 1) * step >= size + pad:
            windows -= 1
        if windows < 1:
            raise RuntimeError(f"Given input size {list(input.shape)}, a kernel of size {kernel} leaves no output")
        axes.append(_Axis(size, kernel, step, pad, spacing, windows))
    return axes


def _taps(input: Array, axes: Sequence[_Axis], fill: Any) -> list[Array]:
    """For each place in the window, the element that every window has there. Channels come last, as in convolution."""
    first = input.ndim - len(axes) - 1
    sides = [(0, 0, 0)] * first + [(axis.padding, axis.after, 0) for axis in axes] + [(0, 0, 0)]
    taps = [jax.lax.pad(xp.moveaxis(input, first, -1), xp.asarray(fill, input.dtype), sides)]
    for dim, axis in enumerate(axes, first):
        span = (axis.windows - 1) * axis.stride + 1
        starts = [place * axis.dilation for place in range(axis.kernel)]
        taps = [jax.lax.slice_in_dim(tap, start, start + span, axis.stride, dim) for tap in taps for start in starts]
    return taps


def _channels_first(array: Array, axes: Sequence[_Axis]) -> Array:
    return xp.moveaxis(array, -1, array.ndim - len(axes) - 1)


def _max_pool_gradient(grad: Any, residuals: Sequence[Array], input_spec: Spec, axes: Any) -> Array:
    axes, winner = [_Axis(*axis) for axis in axes], residuals[0]
    grad = grad[0] if isinstance(grad, tuple) else grad
    first, places = input_spec.ndim - len(axes) - 1, math.prod(axis.kernel for axis in axes)
    grad = xp.moveaxis(grad, first, -1)
    if any(axis.stride != axis.kernel or axis.dilation != 1 for axis in axes):
        _, spread = jax.vjp(lambda input: _taps(input, axes, 0), xp.zeros(input_spec.shape, grad.dtype))
        return spread([xp.where(winner == place, grad, 0) for place in range(places)])[0]
    # Windows that tile the input need no sum: give each its own dimensions, and merge those with the windows'.
    inner = range(first + 1, first + 2 * len(axes), 2)
    place = np.arange(places, dtype=winner.dtype).reshape([n for axis in axes for n in (1, axis.kernel)] + [1])
    tiled = xp.where(xp.expand_dims(winner, inner) == place, xp.expand_dims(grad, inner), 0)
    tiled = tiled.reshape(*grad.shape[:first], *(axis.windows * axis.kernel for axis in axes), grad.shape[-1])
    sides = [(0, 0, 0)] * first + [(-axis.padding, -axis.after, 0) for axis in axes] + [(0, 0, 0)]
    return _channels_first(jax.lax.pad(tiled, xp.zeros((), grad.dtype), sides), axes)


@_pool(gradient=_max_pool_gradient, residuals=1, saves=("input",), node="MaxPool2DWithIndicesBackward0")
def _max_pool(input: Array, axes: Any, return_indices: bool) -> tuple[Array, ...]:
    axes = [_Axis(*axis) for axis in axes]
    best, *others = _taps(input, axes, np.iinfo(input.dtype).min if input.dtype.kind in "iu" else -np.inf)
    # Padding never wins, not even a tie with -inf, so each window starts from its first real element.
    first_real = 0
    for axis, shape in zip(axes, _unit_shapes(axes), strict=True):
        first_real = first_real * axis.kernel + (axis.taps() >= 0).argmax(1).reshape(shape)
    winner = xp.broadcast_to(np.asarray(first_real, np.int8 if len(others) < 127 else np.int32), best.shape)
    for place, tap in enumerate(others, 1):
        better = (constant(tap) > constant(best)) | xp.isnan(tap)
        best, winner = xp.where(better, tap, best), xp.where(better, place, winner)
    if not return_indices:
        return _channels_first(best, axes), winner
    indices = 0
    places = xp.unravel_index(winner.astype(np.int64), [axis.kernel for axis in axes])
    for axis, place, shape in zip(axes, places, _unit_shapes(axes), strict=True):
        indices = indices * axis.size + axis.taps()[:, 0].reshape(shape) + place * axis.dilation
    return _channels_first(best, axes), _channels_first(indices, axes), winner


def _unit_shapes(axes: Sequence[_Axis]) -> list[tuple[int, ...]]:
    """For each axis, the shape that broadcasts a vector along it when channels come last."""
    return [(-1,) + (1,) * (len(axes) - position) for position in range(len(axes))]


@_pool(linear=True, node="AvgPool2DBackward0")
def _avg_pool(input: Array, axes: Any, count_include_pad: bool, divisor_override: int | None) -> Array:
    axes = [_Axis(*axis) for axis in axes]
    total = functools.reduce(xp.add, _taps(input, axes, 0))
    divisor: Any = 1
    for axis, shape in zip(axes, _unit_shapes(axes), strict=True):
        margin = axis.padding if count_include_pad else 0
        divisor = divisor * ((axis.taps() >= -margin) & (axis.taps() < axis.size + margin)).sum(1).reshape(shape)
    divisor = xp.broadcast_to(xp.asarray(divisor_override or divisor, total.dtype), total.shape)
    return _channels_first(jax.lax.div(total, divisor), axes)


def adaptive_windows(size: int, count: int) -> list[tuple[int, int]]:
    return [(index * size // count, -(-(index + 1) * size // count)) for index in range(count)]


@_pool(promote=Promote.MATCH, linear=True, node="AdaptiveAvgPool2DBackward0")
def _adaptive_avg_pool(input: Array, counts: Sequence[int]) -> Array:
    for dim, count in enumerate(counts, input.ndim - len(counts)):
        size = input.shape[dim]
        if count and size % count == 0:
            input = input.reshape(*input.shape[:dim], count, size // count, *input.shape[dim + 1 :]).mean(dim + 1)
        else:
            windows = itertools.starmap(slice, adaptive_windows(size, count))
            means = [input[(slice(None),) * dim + (window,)].mean(dim, keepdims=True) for window in windows]
            input = xp.concatenate(means, dim) if means else jax.lax.slice_in_dim(input, 0, 0, axis=dim)
    return input


def output_sizes(input: Tensor, spatial: int, output_size: Any) -> tuple[int, ...]:
    """An adaptive pool's `output_size` as one int for each spatial dimension. None keeps the input's."""
    if input.ndim < spatial + 1:
        raise ValueError(f"Input dimension should be at least {spatial + 1}, but got {list(input.shape)}")
    require_poolable(input, spatial)
    given = list(output_size) if isinstance(output_size, tuple | list) else [output_size] * spatial
    if len(given) != spatial:
        raise RuntimeError(f"output_size must have {spatial} elements, but got {given}")
    return checks.new_shape(
        [size if count is None else count for count, size in zip(given, input.shape[-spatial:], strict=True)]
    )


def _define(spatial: int) -> tuple[Any, Any, Any]:
    @composite(name=f"max_pool{spatial}d")
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        return _max_pool(
            input, _axes(input, spatial, kernel_size, stride, padding, dilation, ceil_mode), return_indices
        )

    @composite(name=f"avg_pool{spatial}d")
    def avg_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        if divisor_override == 0:
            raise RuntimeError("divisor must be not zero")
        axes = _axes(input, spatial, kernel_size, stride, padding, 1, ceil_mode)
        return _avg_pool(input, axes, count_include_pad, divisor_override)

    @composite(name=f"adaptive_avg_pool{spatial}d")
    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Any:
        return _adaptive_avg_pool(input, output_sizes(input, spatial, output_size))

    return max_pool, avg_pool, adaptive_avg_pool


max_pool1d, avg_pool1d, adaptive_avg_pool1d = _define(1)
max_pool2d, avg_pool2d, adaptive_avg_pool2d = _define(2)
max_pool3d, avg_pool3d, adaptive_avg_pool3d = _define(3)
