"""Max, average and power-average pooling over sliding windows."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.neural.windows import (
    Axis,
    Sizes,
    argmax_in_windows,
    channels_first,
    channels_last,
    cpu_half_type,
    maxima_at,
    require_planes,
)
from clorch._operators.shapes import resized
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    OUT,
    Array,
    Loops,
    Promote,
    Tensor,
    bounds,
    cast,
    checks,
    composite,
    constant,
    dtypes,
    formats,
    loops,
    op,
    xp,
)
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.ir.sizes import is_symbolic
from clorch._runtime.loops import arrays as looped
from clorch._runtime.system.deferred import jax

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool2d_with_indices",
    "max_pool3d",
    "max_pool3d_with_indices",
]

# A window of up to this many elements is read as one slice for each, which XLA fuses into a single loop.
_MOST_SLICES = 32
_FIELDS = len(Axis._fields)

_pool = functools.partial(
    op, promote=Promote.COMMON, refuses=(BOOLEAN, COMPLEX), strides=formats.channels_last_if_any, flat_gradient=True
)


def pool_axes(
    input: Tensor, spatial: int, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil: bool
) -> list[Axis]:
    if stride is None or (isinstance(stride, tuple | list) and not stride):
        stride = kernel_size
    given = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    per_dim = [checks.per_dim(value, spatial, name) for name, value in given.items()]
    require_planes(input, spatial)
    axes = []
    for size, kernel, step, pad, spacing in zip(input.shape[-spatial:], *per_dim, strict=True):
        if min(kernel, step, spacing) <= 0 or not 0 <= pad <= kernel // 2:
            raise RuntimeError(
                f"kernel_size, stride and dilation must be positive, and padding at most half the kernel: {given}"
            )
        axes.append(Axis.fitted(size, kernel, step, pad, spacing, ceil))
        if axes[-1].windows < 1:
            raise RuntimeError(f"Given input size {list(input.shape)}, a kernel of size {kernel} leaves no output")
    return axes


def _packed(axes: Sequence[Axis]) -> Shape:
    """As plain ints, so that the calls of a kernel share their result's dtypes whatever the sizes."""
    return sum(axes, ())


def _unpacked(geometry: Shape) -> list[Axis]:
    return [Axis._make(geometry[start : start + _FIELDS]) for start in range(0, len(geometry), _FIELDS)]


def _pooled_shape(input_spec: Spec, geometry: Shape) -> Shape:
    windows = geometry[_FIELDS - 1 :: _FIELDS]
    return input_spec.shape[: -len(windows)] + windows


def _is_large(axes: Sequence[Axis]) -> bool:
    return math.prod(axis.kernel for axis in axes) > _MOST_SLICES


def _taps(input: Array, axes: Sequence[Axis], fill: Any, half: dtypes.dtype | None = None) -> list[Array]:
    """For each place in the window, the element that every window has there. Channels come last, as in convolution.

    With `half`, their gradients are added in that dtype, from the last place to the first: in the order of the windows.
    """
    first = input.ndim - len(axes) - 1
    sides = [(0, 0, 0)] * first + [(axis.padding, axis.after, 0) for axis in axes] + [(0, 0, 0)]
    taps = [jax.lax.pad(channels_last(input, len(axes)), xp.asarray(fill, input.dtype), sides)]

    def at(array: Array, dim: int, place: int) -> Array:
        axis = axes[dim]
        start = place * axis.dilation
        return jax.lax.slice_in_dim(
            array, start, start + (axis.windows - 1) * axis.stride + 1, axis.stride, first + dim
        )

    if half is None:
        for dim, axis in enumerate(axes):
            taps = [at(tap, dim, place) for tap in taps for place in range(axis.kernel)]
        return taps
    padded, taps = cast(taps[0], half), []
    for places in np.ndindex(*(axis.kernel for axis in axes)):
        tap = padded
        for dim, place in enumerate(places):
            tap = at(tap, dim, place)
        taps.append(cast(tap, input.dtype))
    return taps


def _max_pool_gradient(
    grad: Any, residuals: Sequence[Array], input_spec: Spec, geometry: Shape, half: dtypes.dtype | None
) -> Array:
    axes, winner = _unpacked(geometry), residuals[0]
    grad = grad[0] if isinstance(grad, tuple) else grad
    first, places = input_spec.ndim - len(axes) - 1, math.prod(axis.kernel for axis in axes)
    grad = channels_last(grad, len(axes))
    if any(axis.stride != axis.kernel or axis.dilation != 1 for axis in axes):
        _, spread = jax.vjp(lambda input: _taps(input, axes, 0, half), xp.zeros(input_spec.shape, grad.dtype))
        return spread([xp.where(winner == place, grad, 0) for place in range(places)])[0]
    # Windows that tile the input need no sum: give each its own dimensions, and merge those with the windows'.
    inner = range(first + 1, first + 2 * len(axes), 2)
    place = np.arange(places, dtype=winner.dtype).reshape([n for axis in axes for n in (1, axis.kernel)] + [1])
    tiled = xp.where(xp.expand_dims(winner, inner) == place, xp.expand_dims(grad, inner), 0)
    tiled = tiled.reshape(*grad.shape[:first], *(axis.windows * axis.kernel for axis in axes), grad.shape[-1])
    sides = [(0, 0, 0)] * first + [(-axis.padding, -axis.after, 0) for axis in axes] + [(0, 0, 0)]
    return channels_first(jax.lax.pad(tiled, xp.zeros((), grad.dtype), sides), len(axes))


def _place_bounds(geometry: Shape) -> bounds.Bounds:
    axes = _unpacked(geometry)
    return bounds.below(math.prod(axis.size for axis in axes)) if _all_meet_input(axes) else bounds.UNKNOWN


def _all_meet_input(axes: Sequence[Axis]) -> bool:
    """Dilation can make a window miss the input altogether, and then there is no element to pick."""
    return all(axis.dilation <= axis.size or axis.inside().any(1).all() for axis in axes)


def _max_pool_shapes(input_spec: Spec, geometry: Shape, return_indices: bool) -> list[Shape] | None:
    if math.prod(geometry[1::_FIELDS]) > _MOST_SLICES:  # The residual's dtype depends on the window's size.
        return None
    shape, dim = _pooled_shape(input_spec, geometry), -len(geometry) // _FIELDS - 1
    winner = (*resized(shape, dim), shape[dim])
    return [shape, shape, winner] if return_indices else [shape, winner]


def _max_pool_in_loop(input: Array, geometry: Shape) -> tuple[Array, Array]:
    images = looped.channels_last(input)
    shape = (len(images), *geometry[_FIELDS - 1 :: _FIELDS], images.shape[-1])
    best, winner = looped.empty(shape), np.empty(shape, np.int8)
    loops.max_pool(best, winner, images, _as_two_axes(geometry))
    return looped.channels_first(best), winner


def _max_pool_gradient_in_loop(grad: Array, residuals: Sequence[Array], input_spec: Spec, geometry: Shape) -> Array:
    batch, channels, *sizes = input_spec.shape
    result = looped.empty((batch, *sizes, channels))
    loops.max_pool_gradient(looped.channels_last(grad), looped.contiguous(residuals[0]), result, _as_two_axes(geometry))
    return looped.channels_first(result)


def _as_two_axes(geometry: Shape) -> Array:
    return np.array((*Axis(1, 1, 1, 0, 1, 1), *geometry)[-2 * _FIELDS :], np.int64)


def _suits_loop(input_spec: Spec, geometry: Shape, return_indices: bool) -> bool:
    axes = _unpacked(geometry)
    is_batch = input_spec.ndim == len(axes) + 2 <= 4
    return is_batch and not return_indices and not _is_large(axes) and all(axis.dilation == 1 for axis in axes)


@_pool(
    loops=Loops(_max_pool_in_loop, _max_pool_gradient_in_loop, _suits_loop, last_dtypes=(dtypes.int8,)),
    gradient=_max_pool_gradient,
    bounds=lambda geometry: (bounds.UNKNOWN, _place_bounds(geometry)),
    residuals=1,
    saves=("input",),
    node="MaxPool2DWithIndicesBackward0",
    shape=_max_pool_shapes,
)
def _max_pool(input: Array, geometry: Shape, return_indices: bool, half: dtypes.dtype | None) -> tuple[Array, ...]:
    axes = _unpacked(geometry)
    best, *others = _taps(input, axes, np.iinfo(input.dtype).min if input.dtype.kind in "iu" else -np.inf)
    # Padding never wins, not even a tie with -inf, so each window starts from its first real element.
    first_real: Any = 0
    for axis, shape in zip(axes, _unit_shapes(axes), strict=True):
        starts = (xp if is_symbolic(axis.windows) else np).arange(axis.windows) * axis.stride - axis.padding
        first_real = first_real * axis.kernel + (-(starts.clip(max=0) // axis.dilation) % axis.kernel).reshape(shape)
    winner = xp.broadcast_to(first_real.astype(np.int8 if len(others) < 127 else np.int32), best.shape)
    for place, tap in enumerate(others, 1):
        better = (constant(tap) > constant(best)) | xp.isnan(tap)
        best, winner = xp.where(better, tap, best), xp.where(better, place, winner)
    if not return_indices:
        return channels_first(best, len(axes)), winner
    indices = 0
    places = xp.unravel_index(winner.astype(np.int64), [axis.kernel for axis in axes])
    for axis, place, shape in zip(axes, places, _unit_shapes(axes), strict=True):
        indices = indices * axis.size + axis.taps()[:, 0].reshape(shape) + place * axis.dilation
    return channels_first(best, len(axes)), channels_first(indices, len(axes)), winner


def _unit_shapes(axes: Sequence[Axis]) -> list[tuple[int, ...]]:
    """For each axis, the shape that broadcasts a vector along it when channels come last."""
    return [(-1,) + (1,) * (len(axes) - position) for position in range(len(axes))]


@_pool(promote=Promote.NONE, differentiable=False, bounds=_place_bounds, shape=_pooled_shape)
def _max_pool_indices(input: Array, geometry: Shape) -> Array:
    all_taps = []
    for axis in _unpacked(geometry):
        taps, inside = axis.taps(), axis.inside()
        first, last = np.where(inside, taps, axis.size).min(1), np.where(inside, taps, 0).max(1)
        all_taps.append(np.clip(taps, first[:, None], last[:, None]))
    return argmax_in_windows(input, all_taps)


def _maxima(input: Tensor, axes: Sequence[Axis], return_indices: bool) -> Any:
    if not _is_large(axes) or not _all_meet_input(axes):
        return _max_pool(input, _packed(axes), bool(return_indices), cpu_half_type(input))
    indices = _max_pool_indices(input, _packed(axes))
    values = maxima_at(input, indices, len(axes))
    return (values, indices) if return_indices else values


def _window_sums(input: Array, axes: Sequence[Axis], half: dtypes.dtype | None) -> Array:
    """With channels last."""
    if not _is_large(axes):
        return functools.reduce(xp.add, _taps(input, axes, 0, half))
    total = channels_last(input, len(axes))
    for dim, axis in enumerate(axes, input.ndim - len(axes) - 1):
        window, steps, sides = [1] * input.ndim, [1] * input.ndim, [(0, 0, 0)] * input.ndim
        window[dim], steps[dim], sides[dim] = axis.kernel, axis.stride, (axis.padding, axis.after, 0)
        zero = np.zeros((), total.dtype)
        total = jax.lax.reduce_window(jax.lax.pad(total, zero, sides), zero, jax.lax.add, window, steps, "VALID")
    return total


@_pool(linear=True, node="AvgPool2DBackward0", shape=_pooled_shape)
def _avg_pool(
    input: Array, geometry: Shape, count_include_pad: bool, divisor_override: int | None, half: dtypes.dtype | None
) -> Array:
    axes = _unpacked(geometry)
    total = _window_sums(input, axes, half)
    divisor: Any = 1
    for axis, shape in zip(axes, _unit_shapes(axes), strict=True):
        divisor = divisor * axis.inside(axis.padding if count_include_pad else 0).sum(1).reshape(shape)
    divisor = xp.broadcast_to(xp.asarray(divisor_override or divisor, total.dtype), total.shape)
    return channels_first(jax.lax.div(total, divisor), len(axes))


def _averages(input: Tensor, axes: Sequence[Axis], count_include_pad: bool, divisor_override: int | None) -> Any:
    if divisor_override is not None and checks.integer(divisor_override, "divisor_override") == 0:
        raise RuntimeError("divisor must be not zero")
    return _avg_pool(input, _packed(axes), count_include_pad, divisor_override, cpu_half_type(input))


@composite()
def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    return _averages(input, pool_axes(input, 1, kernel_size, stride, padding, 1, ceil_mode), count_include_pad, None)


@composite(OUT)
def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    axes = pool_axes(input, 2, kernel_size, stride, padding, 1, ceil_mode)
    return _averages(input, axes, count_include_pad, divisor_override)


@composite(OUT)
def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    axes = pool_axes(input, 3, kernel_size, stride, padding, 1, ceil_mode)
    if any(axis.size < axis.kernel for axis in axes):
        raise RuntimeError(f"The kernel {kernel_size} does not fit in an input of size {list(input.shape[-3:])}")
    return _averages(input, axes, count_include_pad, divisor_override).contiguous()


def _define_max_pool(name: str, spatial: int, always_indices: bool = False) -> Any:
    @composite(name=name)
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        axes = pool_axes(input, spatial, kernel_size, stride, padding, dilation, ceil_mode)
        return _maxima(input, axes, always_indices or return_indices)

    return max_pool


def _define_lp_pool(spatial: int, avg_pool: Any, max_pool: Any) -> Any:
    @composite(name=f"lp_pool{spatial}d")
    def lp_pool(
        input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
    ) -> Any:
        if norm_type == math.inf:
            return max_pool(input.abs(), kernel_size, stride, ceil_mode=ceil_mode)
        if norm_type == -math.inf:
            return -max_pool(-input.abs(), kernel_size, stride, ceil_mode=ceil_mode)
        mean = avg_pool(input.pow(norm_type), kernel_size, stride, ceil_mode=ceil_mode)
        total = mean * math.prod(checks.per_dim(kernel_size, spatial, "kernel_size"))
        # The root is infinitely steep at zero, where the gradient is defined to be zero.
        return total.masked_fill(total == 0, 0).pow(1.0 / norm_type)

    return lp_pool


max_pool1d = _define_max_pool("max_pool1d", 1)
max_pool2d = _define_max_pool("max_pool2d", 2)
max_pool3d = _define_max_pool("max_pool3d", 3)
max_pool1d_with_indices = _define_max_pool("max_pool1d_with_indices", 1, always_indices=True)
max_pool2d_with_indices = _define_max_pool("max_pool2d_with_indices", 2, always_indices=True)
max_pool3d_with_indices = _define_max_pool("max_pool3d_with_indices", 3, always_indices=True)
lp_pool1d = _define_lp_pool(1, avg_pool1d, max_pool1d)
lp_pool2d = _define_lp_pool(2, avg_pool2d, max_pool2d)
lp_pool3d = _define_lp_pool(3, avg_pool3d, max_pool3d)
