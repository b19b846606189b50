"""Pools whose windows follow from the size of the output: adaptive and fractional ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.neural.windows import (
    Sizes,
    Table,
    argmax_in_windows,
    cpu_half_type,
    maxima_at,
    require_planes,
    take_or_zero,
)
from clorch._operators.sampling import rand
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    INTEGRAL,
    Array,
    Promote,
    Raw,
    Rounding,
    Tensor,
    bounds,
    checks,
    composite,
    formats,
    op,
    xp,
)
from clorch._runtime.ir.arrays import total
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.system.deferred import jax

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d",
    "adaptive_max_pool3d_with_indices",
    "fractional_max_pool2d",
    "fractional_max_pool2d_with_indices",
    "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices",
]

OutputSize = int | Sequence[int | None]

_MOST_OVERLAPS = 32

_search = functools.partial(op, differentiable=False, refuses=(BOOLEAN, INTEGRAL, COMPLEX))


def _windows(size: int, count: int) -> tuple[Table, Table]:
    """Each window's positions, continued to the length of the longest, and a column of where each really stops."""
    index = np.arange(count)[:, None]
    starts, stops = index * size // max(count, 1), -(-(index + 1) * size // max(count, 1))
    return starts + np.arange((stops - starts).max(initial=1)), stops


def _window_means(input: Array, counts: Sequence[int]) -> Array:
    for dim, count in enumerate(counts, input.ndim - len(counts)):
        size = input.shape[dim]
        if count and size % count == 0:
            input = input.reshape(*input.shape[:dim], count, size // count, *input.shape[dim + 1 :]).mean(dim + 1)
        else:
            taps, stops = _windows(size, count)
            lengths = (taps < stops).sum(1).astype(input.dtype)
            totals = take_or_zero(input, np.where(taps < stops, taps, size), dim).sum(dim + 1)
            input = totals / np.expand_dims(lengths, tuple(range(1, input.ndim - dim)))
    return input


def _covering(size: int, count: int) -> Table:
    """For each position, the windows that cover it. Unused entries point past the last window."""
    taps, stops = _windows(size, count)
    first = np.searchsorted(stops[:, 0], np.arange(size), "right")[:, None]
    after = np.searchsorted(taps[:, 0], np.arange(size), "right")[:, None]
    windows = first + np.arange((after - first).max())
    return np.where(windows < after, windows, count)


def _half_mean_gradient(grad: Array, input_spec: Spec, counts: Sequence[int], rounded: Rounding) -> Array:
    """PyTorch divides by one length after another, and adds window by window."""
    dims = list(enumerate(counts, grad.ndim - len(counts)))
    for dim, count in dims:
        taps, stops = _windows(input_spec.shape[dim], count)
        lengths = rounded(xp.asarray((taps < stops).sum(1), grad.dtype))
        grad = rounded(grad / xp.expand_dims(lengths, tuple(range(1, grad.ndim - dim))))
    shares = [grad]
    for dim, count in dims:
        columns = _covering(input_spec.shape[dim], count).T
        shares = [take_or_zero(share, column, dim) for share in shares for column in columns]
    return functools.reduce(lambda so_far, share: rounded(so_far + share), shares)


def _global_means(input: Array, counts: Sequence[int]) -> Array:
    axes = tuple(range(input.ndim - len(counts), input.ndim))
    return total(input, axes, keepdims=True) / math.prod(input.shape[-len(counts) :])


def _global_mean_gradient(grad: Array, input_spec: Spec, counts: Sequence[int]) -> Array:
    return grad / math.prod(input_spec.shape[-len(counts) :])


def _pooled_shape(input_spec: Spec, counts: Shape) -> Shape | None:
    return input_spec.shape[: -len(counts)] + counts if input_spec.size and all(counts) else None


_averaging = functools.partial(
    op,
    name="adaptive_avg_pool",
    promote=Promote.MATCH,
    linear=True,
    strides=formats.channels_last_if_any,
    flat_gradient=True,
    node="AdaptiveAvgPool2DBackward0",
    shape=_pooled_shape,
)
_adaptive_avg_pool = _averaging()(_window_means)
_global_avg_pool = _averaging(portable=True, gradient=_global_mean_gradient)(_global_means)
_half_adaptive_avg_pool = _averaging(gradient=_half_mean_gradient)(_window_means)


def _adds_in_half_type(input: Tensor, counts: Sequence[int]) -> bool:
    """A global pool is a plain mean, and one that enlarges much would need a term for each of many windows."""
    if cpu_half_type(input) is None or math.prod(counts) <= 1:
        return False
    overlaps = [-(-count // size) + 1 for size, count in zip(input.shape[-len(counts) :], counts, strict=True)]
    return math.prod(overlaps) <= _MOST_OVERLAPS


def _place_bounds(input_spec: Spec, counts: Sequence[int]) -> bounds.Bounds:
    return bounds.below(math.prod(input_spec.shape[-len(counts) :]))


@_search(strides=formats.channels_last_if_any, bounds=_place_bounds, shape=_pooled_shape)
def _adaptive_max_pool(input: Array, counts: Sequence[int]) -> Array:
    windows = map(_windows, input.shape[-len(counts) :], counts)
    return argmax_in_windows(input, [np.minimum(taps, stops - 1) for taps, stops in windows])


def _output_sizes(input: Tensor, spatial: int, output_size: OutputSize, needs_channels: bool = True) -> tuple[int, ...]:
    """`output_size` as one int for each spatial dimension. None keeps the input's."""
    is_sequence = isinstance(output_size, Sequence)
    given = list(output_size) if isinstance(output_size, Sequence) else [output_size] * spatial
    if spatial > 1 and is_sequence and input.ndim <= len(given):
        raise ValueError(f"The input must be {len(given) + 1}D or more, but it has shape {list(input.shape)}")
    if len(given) != spatial:
        raise RuntimeError(f"output_size must have {spatial} elements, but got {given}")
    require_planes(input, spatial, needs_channels)
    kept = input.shape[-spatial:]
    return checks.new_shape([size if count is None else count for count, size in zip(given, kept, strict=True)])


def _define_adaptive_avg(spatial: int) -> Any:
    @composite(name=f"adaptive_avg_pool{spatial}d")
    def adaptive_avg_pool(input: Tensor, output_size: OutputSize) -> Any:
        counts = _output_sizes(input, spatial, output_size, needs_channels=spatial == 3)
        pool = _half_adaptive_avg_pool if _adds_in_half_type(input, counts) else _adaptive_avg_pool
        result = (_global_avg_pool if set(counts) == {1} else pool)(input, counts)
        return result.contiguous() if spatial == 3 else result

    return adaptive_avg_pool


def _define_adaptive_max(name: str, spatial: int, always_indices: bool = False) -> Any:
    @composite(name=name)
    def adaptive_max_pool(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
        indices = _adaptive_max_pool(input, _output_sizes(input, spatial, output_size))
        values = maxima_at(input, indices, spatial)
        if spatial == 3:
            values, indices = values.contiguous(), indices.contiguous()
        return (values, indices) if always_indices or return_indices else values

    return adaptive_max_pool


def _fractional_taps(sample: Array, size: int, kernel: int, count: int) -> Array:
    """Windows at an even, fractional spacing, rounded down from a phase of `sample`. The last ends with the input."""
    index, last = np.arange(count), size - kernel
    spacing = np.asarray(last / max(count - 1, 1), sample.dtype)
    starts = ((index.astype(sample.dtype) + sample) * spacing).astype(np.int32) - (sample * spacing).astype(np.int32)
    return xp.where(index == count - 1, last, starts)[:, None] + np.arange(kernel)


@_search()
def _fractional_max_pool(input: Array, samples: Raw, kernel: Sequence[int], counts: Sequence[int]) -> Array:
    spatial = len(counts)
    sizes = input.shape[-spatial:]

    def search(plane: Array, phases: Array) -> Array:
        phases = phases[::-1] if spatial == 2 else phases  # The 2D pool's first sample is the width's.
        return argmax_in_windows(plane, list(map(_fractional_taps, phases, sizes, kernel, counts)))

    planes = input.reshape(-1, 1, *sizes)
    indices = jax.vmap(search)(planes, samples.reshape(-1, spatial)[: len(planes)])
    return indices.reshape(*input.shape[:-spatial], *counts)


def _fractional_sizes(input: Tensor, spatial: int, output_size: Sizes | None, output_ratio: Any) -> tuple[int, ...]:
    if output_size is not None:
        return checks.new_shape(checks.per_dim(output_size, spatial, "output_size"))
    ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * spatial
    if len(ratios) != spatial:
        raise ValueError(f"output_ratio must be a number or {spatial} numbers, but got {output_ratio}")
    return checks.new_shape([int(size * ratio) for size, ratio in zip(input.shape[-spatial:], ratios, strict=True)])


def _fractional_samples(input: Tensor, spatial: int, given: Tensor | None) -> Any:
    batch, channels = (1, *input.shape[:-spatial])[-2:]
    if given is None:
        return rand(batch, channels, spatial, dtype=input.dtype, device=input.device)
    if given.dtype is not input.dtype:
        raise RuntimeError(f"Expected _random_samples to have the input's dtype {input.dtype}, but got {given.dtype}")
    if given.shape[1:] != (channels, spatial) or given.shape[0] < batch:
        raise RuntimeError(
            f"Expected _random_samples of size {[batch, channels, spatial]}, but got {list(given.shape)}"
        )
    return given


def _define_fractional(name: str, spatial: int, always_indices: bool = False) -> Any:
    @composite(name=name)
    def fractional_max_pool(
        input: Tensor,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        if output_size is None and output_ratio is None:
            raise ValueError(f"{name} needs output_size or output_ratio")
        require_planes(input, spatial)
        for given in (kernel_size, output_size):
            if isinstance(given, Sequence) and len(given) != spatial:
                raise RuntimeError(f"{name}: kernel_size and output_size take an int or {spatial} ints, not {given}")
        kernel = checks.per_dim(kernel_size, spatial, "kernel_size")
        counts = _fractional_sizes(input, spatial, output_size, output_ratio)
        spare = spatial - 2  # PyTorch's 3D pool wants one element more than its windows need.
        for size, length, count in zip(input.shape[-spatial:], kernel, counts, strict=True):
            if length <= 0 or count + length - 1 + spare > size:
                raise RuntimeError(f"{name}: {count} windows of size {length} do not fit a dimension of size {size}")
        indices = _fractional_max_pool(input, _fractional_samples(input, spatial, _random_samples), kernel, counts)
        values = maxima_at(input, indices, spatial).contiguous()
        return (values, indices) if always_indices or return_indices else values

    return fractional_max_pool


adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_define_adaptive_avg, (1, 2, 3))
adaptive_max_pool1d = _define_adaptive_max("adaptive_max_pool1d", 1)
adaptive_max_pool2d = _define_adaptive_max("adaptive_max_pool2d", 2)
adaptive_max_pool3d = _define_adaptive_max("adaptive_max_pool3d", 3)
adaptive_max_pool1d_with_indices = _define_adaptive_max("adaptive_max_pool1d_with_indices", 1, always_indices=True)
adaptive_max_pool2d_with_indices = _define_adaptive_max("adaptive_max_pool2d_with_indices", 2, always_indices=True)
adaptive_max_pool3d_with_indices = _define_adaptive_max("adaptive_max_pool3d_with_indices", 3, always_indices=True)
fractional_max_pool2d = _define_fractional("fractional_max_pool2d", 2)
fractional_max_pool3d = _define_fractional("fractional_max_pool3d", 3)
fractional_max_pool2d_with_indices = _define_fractional("fractional_max_pool2d_with_indices", 2, always_indices=True)
fractional_max_pool3d_with_indices = _define_fractional("fractional_max_pool3d_with_indices", 3, always_indices=True)
