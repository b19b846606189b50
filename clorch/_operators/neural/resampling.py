"""Resizing: `interpolate` and its older spellings."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.define import overridable
from clorch._operators.neural.adaptive_pooling import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d
from clorch._operators.neural.filters import (
    Resize,
    antialiasing_taps,
    fixed_point,
    half_weights,
    interpolating_taps,
    nearest_taps,
)
from clorch._operators.neural.windows import Sizes, Table, channels_first, channels_last, cpu_half_type, take_or_zero
from clorch._operators.toolkit import OUT, Array, Promote, Tensor, checks, composite, dtypes, formats, op, xp
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.observe import callsite
from clorch._runtime.system.deferred import jax

__all__ = ["interpolate", "upsample", "upsample_bilinear", "upsample_nearest"]

Factors = float | Sequence[float]

_NEAREST = ("nearest", "nearest-exact")
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "lanczos": 2, "trilinear": 3}
_AREA_POOLS = (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)
# PyTorch has a routine of its own for images whose new height and width add up to at most this.
_SMALL_IMAGE = 128


def _precision(array: Array) -> Any:
    return np.float64 if array.dtype == np.float64 else np.float32


def _resampled_shape(input_spec: Spec, resizes: Any) -> Shape:
    return (*input_spec.shape[:2], *[length for _, length, _, _ in resizes])


@op(
    promote=Promote.COMMON,
    linear=True,
    strides=formats.channels_last_if_any,
    node="UpsampleNearest2DBackward0",
    shape=_resampled_shape,
)
def _upsample_nearest(input: Array, resizes: Any, exact: bool, by_pixel: bool) -> Array:
    result = channels_last(input, len(resizes))
    for dim, resize in enumerate(map(Resize._make, resizes), 1):
        if by_pixel and not exact and resize.length in (resize.size, 2 * resize.size):
            resize = resize._replace(factor=None)
        taps = nearest_taps(resize, exact, np.float32 if by_pixel else _precision(input))
        repeats = resize.length // resize.size
        # A repeat is a broadcast, whose gradient is a sum where a gather's is a scatter.
        is_repeat = np.array_equal(taps, np.arange(resize.size).repeat(repeats))
        result = xp.repeat(result, repeats, dim) if is_repeat else take_or_zero(result, taps, dim)
    return channels_first(result, len(resizes))


def _weighted_sums(array: Array, taps: Table, weights: Table, dim: int) -> Array:
    weights = np.expand_dims(weights, tuple(range(2, array.ndim - dim + 1)))
    return (take_or_zero(array, taps, dim) * weights).sum(dim + 1, dtype=weights.dtype)


def _filtered(input: Array, resizes: Any, mode: str, antialias: bool, half: dtypes.dtype | None) -> Array:
    is_bytes = input.dtype == np.uint8
    precision = np.float64 if is_bytes else _precision(input)
    result = channels_last(input, len(resizes))
    for dim, resize in reversed(list(enumerate(map(Resize._make, resizes), 1))):
        if resize.length == resize.size and (mode != "bicubic" or antialias or is_bytes):
            continue
        if antialias:
            taps, weights = antialiasing_taps(resize, mode, precision)
        else:
            taps, weights = interpolating_taps(resize, mode == "bicubic", precision)
        if half is not None:
            weights = half_weights(weights, half._numpy)
        if is_bytes:
            weights, bits = fixed_point(taps, weights)
            rounded = (_weighted_sums(result, taps, weights, dim) + (1 << (bits - 1))) >> bits
            result = xp.clip(rounded, 0, 255).astype(np.uint8)
        else:
            result = _weighted_sums(result, taps, weights, dim)
    return channels_first(result, len(resizes))


def _unrounded_gradient(grad: Array, input_spec: Spec, resizes: Any, mode: str) -> Array:
    """PyTorch's backward pass does not round the weights that its forward pass does."""
    zeros = xp.zeros(input_spec.shape, grad.dtype)
    return jax.vjp(lambda input: _filtered(input, resizes, mode, False, None), zeros)[1](grad)[0]


_filtering = functools.partial(
    op,
    name="interpolate",
    promote=Promote.COMMON,
    linear=True,
    strides=formats.channels_last_if_any,
    node="UpsampleBilinear2DBackward0",
    shape=_resampled_shape,
)
_upsample_filtered = _filtering()(_filtered)
_upsample_half = _filtering(gradient=_unrounded_gradient)(_filtered)


def _resized(
    input: Tensor,
    sizes: Sequence[int],
    factors: Sequence[float | None],
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> Any:
    if min(*sizes, *input.shape[1:]) <= 0:
        raise RuntimeError(
            f"Cannot resample an input of shape {list(input.shape)} to size {list(sizes)}: a size is not positive"
        )
    takes_bytes = mode in _NEAREST or len(sizes) == 2
    if not (input.dtype.is_floating_point or (input.dtype is dtypes.uint8 and takes_bytes)):
        raise NotImplementedError(f'"interpolate" in {mode} mode is not implemented for {input.dtype}')
    resizes = [Resize(*each, align_corners) for each in zip(input.shape[2:], sizes, factors, strict=True)]
    if mode not in _NEAREST:
        if cpu_half_type(input) and mode != "bilinear" and not antialias:
            return _upsample_half(input, resizes, mode, antialias, input.dtype)
        return _upsample_filtered(input, resizes, mode, antialias, None)
    # The routine that copies whole pixels ignores a factor that leaves a size unchanged or doubled.
    has_pixels = input.shape[1] > 3 and formats.looks_channels_last(input._layout)
    by_pixel = has_pixels or (len(sizes) == 2 and sum(sizes) <= _SMALL_IMAGE)
    return _upsample_nearest(input, resizes, mode == "nearest-exact", by_pixel)


def _one_for_each(given: Any, input: Tensor, name: str) -> list[Any]:
    spatial = input.ndim - 2
    if not isinstance(given, tuple | list):
        return [given] * spatial
    if len(given) != spatial:
        raise ValueError(f"{name} must match the input's spatial dimensions {list(input.shape[2:])}, but got {given}")
    return list(given)


def _require_mode(mode: str, ndim: int, align_corners: bool | None, antialias: bool) -> None:
    if align_corners is not None and mode in (*_NEAREST, "area"):
        raise ValueError(f"align_corners can only be set with {', '.join(_RANKS)}, but the mode is {mode}")
    if antialias and (_RANKS.get(mode) != 2 or ndim != 4):
        raise ValueError(f"antialias needs 4D input and bilinear, bicubic or lanczos, but got {ndim}D and {mode}")
    if mode not in (*_NEAREST, "area", *_RANKS) or not 3 <= ndim <= 5:
        raise NotImplementedError(
            f"interpolate takes 3D, 4D or 5D input in the modes {', '.join((*_NEAREST, 'area', *_RANKS))}, "
            f"but got {ndim}D and {mode}"
        )
    if mode in _RANKS and ndim != _RANKS[mode] + 2:
        raise NotImplementedError(f"Got {ndim}D input, but {mode} mode needs {_RANKS[mode] + 2}D input")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("lanczos mode needs antialias=True, and cannot align corners")


@composite()
def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    if (size is None) == (scale_factor is None):
        raise ValueError("exactly one of size and scale_factor should be defined")
    factors: Sequence[float | None] = [None] * (input.ndim - 2)
    if size is None:
        given = [float(factor) for factor in _one_for_each(scale_factor, input, "scale_factor")]
        sizes = tuple(math.floor(old * factor) for old, factor in zip(input.shape[2:], given, strict=True))
        factors = factors if recompute_scale_factor else given
    elif recompute_scale_factor:
        raise ValueError("recompute_scale_factor applies to scale_factor. Drop it when you pass size")
    else:
        sizes = checks.sizes(_one_for_each(size, input, "size"))
    _require_mode(mode, input.ndim, align_corners, antialias)
    if mode == "area":
        return _AREA_POOLS[len(sizes) - 1](input, sizes)
    return _resized(input, sizes, factors, mode, bool(align_corners), antialias)


def _warn_deprecated(name: str) -> None:
    callsite.warn(f"nn.functional.{name} is deprecated in favour of nn.functional.interpolate")


@overridable
def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Any:
    _warn_deprecated("upsample")
    return interpolate(input, size, scale_factor, mode, align_corners)


@overridable
def upsample_nearest(input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None) -> Any:
    _warn_deprecated("upsample_nearest")
    return interpolate(input, size, scale_factor)


@overridable
def upsample_bilinear(input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None) -> Any:
    _warn_deprecated("upsample_bilinear")
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)


@composite(OUT, name="_upsample_bilinear2d_aa")
def _upsample_bilinear2d_aa(
    input: Tensor,
    output_size: Sequence[int] | None,
    align_corners: bool,
    scales_h: Any = None,
    scales_w: float | None = None,
    *,
    scale_factors: Sequence[float] | None = None,
) -> Any:
    factors = scales_h if isinstance(scales_h, tuple | list) else scale_factors
    if output_size is None or factors is not None:
        return interpolate(input, output_size, factors, "bilinear", align_corners, antialias=True)
    sizes = checks.sizes((output_size,), "output_size")
    if input.ndim != 4 or len(sizes) != 2:
        raise RuntimeError(f"Expected 4D input and two sizes, but got {list(input.shape)} and {list(sizes)}")
    return _resized(input, sizes, (scales_h, scales_w), "bilinear", align_corners, antialias=True)
