"""Rotations and other affine maps. Each output pixel is looked up in the input, through the inverse map."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL.Image import Image, Transform

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import dtypes
from clorch.vision.transforms._geometry import (
    Fill,
    Interpolation,
    InterpolationMode,
    fill_levels,
    interpolation_mode,
    pil_color,
    pil_filter,
)
from clorch.vision.transforms._pixels import (
    AnyImage,
    Pixels,
    constant,
    float_pixels,
    get_dimensions,
    library,
    rounded_to,
    take,
)

_Array = np.ndarray[Any, Any]
# The angle, the move, the scale and the shear.
Motion = tuple[float, Sequence[float], float, Sequence[float]]

# A corner that passes a whole pixel by less than this adds no row or column.
_SLACK = 1e-4


def rotate(
    img: AnyImage,
    angle: float,
    interpolation: Interpolation = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Any:
    """Turn anticlockwise by `angle` degrees. With `expand`, the result grows to hold the whole image."""
    if isinstance(img, Image):
        pivot = None if center is None else (center[0], center[1])
        return img.rotate(angle, pil_filter(interpolation), expand, pivot, fillcolor=pil_color(fill, img))
    _, height, width = get_dimensions(img)
    inverse = inverse_map(_from_middle(center, img), -angle, (0, 0), 1, (0, 0))
    if expand:
        height, width = expanded_size(inverse, height, width)
    return _warped(img, inverse, height, width, interpolation, fill)


def expanded_size(inverse: _Array, height: int, width: int) -> tuple[int, int]:
    corners = np.array([[x * width / 2, y * height / 2, 1] for x in (-1, 1) for y in (-1, 1)], np.float32)
    reach = corners @ inverse.T.astype(np.float32) + corners[-1, :2]
    reach = np.trunc(reach / _SLACK) * _SLACK
    width, height = (np.ceil(reach.max(0)) - np.floor(reach.min(0))).astype(int).tolist()
    return height, width


def checked_motion(angle: float, translate: Sequence[float], scale: float, shear: float | Sequence[float]) -> Motion:
    slants = list(shear) if isinstance(shear, Sequence) else [shear, 0]
    if len(translate) != 2 or len(slants) not in (1, 2):
        raise ValueError(f"translate needs two values and shear one or two, but they are {translate} and {shear}")
    if scale <= 0:
        raise ValueError(f"scale must be positive, but it is {scale}")
    return angle, translate, scale, (slants[0], slants[-1])


def affine(
    img: AnyImage,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Interpolation = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Any:
    """Shear, scale and turn clockwise about `center`, and then move. Angles are in degrees."""
    _, height, width = get_dimensions(img)
    motion = checked_motion(angle, translate, scale, shear)
    if isinstance(img, Image):
        entries = inverse_map(center or (width / 2, height / 2), *motion).ravel().tolist()
        return img.transform(img.size, Transform.AFFINE, entries, pil_filter(interpolation), 1, pil_color(fill, img))
    return _warped(img, inverse_map(_from_middle(center, img), *motion), height, width, interpolation, fill)


def _from_middle(center: Sequence[float] | None, image: Tensor) -> tuple[float, float]:
    return (0, 0) if center is None else (center[0] - image.shape[-1] / 2, center[1] - image.shape[-2] / 2)


def inverse_map(
    center: Sequence[float], angle: float, translate: Sequence[float], scale: float, shear: Sequence[float]
) -> _Array:
    """The 2x3 matrix that takes an output's (x, y, 1) to the input's (x, y)."""
    cosine, sine = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    along_x, along_y = (math.tan(math.radians(slant)) for slant in shear)
    linear = np.array([[1, along_x], [0, 1]]) @ [[1, 0], [along_y, 1]] @ [[cosine, sine], [-sine, cosine]] / scale
    return np.column_stack([linear, center - linear @ np.add(center, translate)])


def grid_precision(image: Tensor) -> Any:
    return np.float64 if image.dtype is dtypes.float64 else np.float32


def _grid(coefficients: _Array, length: int, height: int, width: int) -> _Array:
    """One input coordinate of each output pixel, from -1 to 1."""
    precision = coefficients.dtype
    per_column, per_row, offset = coefficients / (length / 2)
    across = (np.arange(width, dtype=precision) - (width - 1) / 2) * per_column
    down = (np.arange(height, dtype=precision)[:, None] - (height - 1) / 2) * per_row
    grid: _Array = across + down + offset
    return grid


def _positions(grid: _Array, length: int) -> _Array:
    """In pixels. They are rounded as in `grid_sample`, which settles ties."""
    wider: Any = np.longdouble if grid.dtype == np.float64 else np.float64  # The product and sum round once.
    positions: _Array = (grid.ravel() + 1).astype(wider) * (length / 2) - 0.5
    return positions.astype(grid.dtype)


def _taps(positions: _Array, length: int, nearest: bool) -> list[tuple[_Array, _Array, _Array]]:
    """Indices and weights along one axis, and whether each tap lies in the image."""
    first = positions.round() if nearest else np.floor(positions)
    past = np.zeros_like(positions) if nearest else positions - first
    taps = [(first, 1 - past)] if nearest else [(first, 1 - past), (first + 1, past)]
    return [(at.clip(0, length - 1).astype(np.intp), weight, (at >= 0) & (at < length)) for at, weight in taps]


def _warped(image: Tensor, inverse: _Array, height: int, width: int, interpolation: Interpolation, fill: Fill) -> Any:
    """`inverse` measures from the middle of each image."""
    for_x, for_y = inverse.astype(grid_precision(image))
    across, down = _grid(for_x, image.shape[-1], height, width), _grid(for_y, image.shape[-2], height, width)
    return sampled(image, across, down, interpolation, fill)


def sampled(image: Tensor, across: _Array, down: _Array, interpolation: Interpolation, fill: Fill) -> Any:
    """What `grid_sample` gives for a grid with these two coordinates."""
    mode = interpolation_mode(interpolation).value
    if mode not in ("nearest", "bilinear"):
        raise ValueError(f"Tensors are warped with nearest or bilinear interpolation, not {mode}")
    channels, rows, columns = get_dimensions(image)
    x, y = _positions(across, columns), _positions(down, rows)
    flat = float_pixels(image).reshape(-1, channels, rows * columns)
    # Taps outside the image read a zero at the end. A weight of zero would let a NaN at the edge spread there.
    xp = library(flat)
    flat = xp.concatenate([flat, xp.zeros_like(flat[..., :1])], -1)
    result: Any = 0
    coverage: Any = 0
    column_taps = _taps(x, columns, mode == "nearest")
    for row, row_weight, row_is_inside in _taps(y, rows, mode == "nearest"):
        for column, column_weight, column_is_inside in column_taps:
            inside = row_is_inside & column_is_inside
            weight = constant(row_weight * column_weight * inside, flat)
            values = take(flat, np.where(inside, row * columns + column, rows * columns), -1)
            result, coverage = result + values * weight, coverage + weight
    return rounded_to(filled(result, coverage, fill, mode), image.dtype).reshape(*image.shape[:-2], *across.shape)


def filled(values: Pixels, coverage: Pixels, fill: Fill, mode: str) -> Pixels:
    """`values` has the shape (N, C, pixels). `coverage` says how much of each pixel came from inside the image."""
    if fill is None:
        return values
    color = constant(fill_levels(fill, values.shape[1]), values)[:, None]
    if mode == "nearest":
        return library(values).where(coverage > 0, values, color)
    return values * coverage + (1 - coverage) * color
