"""Warps that are not affine: changes of perspective, and elastic deformations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL.Image import Image, Transform

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import linspace, ones_like
from clorch._operators.joining import cat, stack
from clorch._runtime.ir import dtypes
from clorch.nn.functional import grid_sample
from clorch.vision.transforms._conversion import pil_to_tensor, to_pil_image
from clorch.vision.transforms._geometry import (
    Fill,
    Interpolation,
    InterpolationMode,
    interpolation_mode,
    pil_color,
    pil_filter,
)
from clorch.vision.transforms._pixels import AnyImage, get_dimensions, rounded_to
from clorch.vision.transforms._warping import filled, grid_precision, sampled

# Top left, top right, bottom right and bottom left, each as x and y.
Corners = Sequence[Sequence[float]]


def perspective_coefficients(startpoints: Corners, endpoints: Corners) -> list[float]:
    """The first eight entries of the matrix that takes each of `endpoints` back to its start."""
    if len(startpoints) != 4 or len(endpoints) != 4:
        raise ValueError(f"A perspective needs 4 points before and after, not {len(startpoints)} and {len(endpoints)}")
    starts, ends = (np.array([[float(x), float(y)] for x, y in points]) for points in (startpoints, endpoints))
    equations = np.zeros((4, 2, 8))
    equations[:, 0, :3] = equations[:, 1, 3:6] = np.column_stack([ends, np.ones(4)])
    equations[..., 6:] = -starts[:, :, None] * ends[:, None, :]
    solution = np.linalg.lstsq(equations.reshape(8, 8), starts.ravel())[0]
    return list(solution.astype(np.float32).tolist())


def projected(img: AnyImage, coefficients: Sequence[float], interpolation: Interpolation, fill: Fill) -> Any:
    if isinstance(img, Image):
        resample, color = pil_filter(interpolation), pil_color(fill, img)
        return img.transform(img.size, Transform.PERSPECTIVE, list(coefficients), resample, 1, color)
    _, height, width = get_dimensions(img)
    precision = grid_precision(img)
    for_x, for_y, for_depth = np.array([*coefficients, 1], precision).reshape(3, 3)
    x, y = np.arange(width, dtype=precision) + 0.5, np.arange(height, dtype=precision)[:, None] + 0.5
    across, down, depth = (x * a + y * b + c for a, b, c in (for_x / (width / 2), for_y / (height / 2), for_depth))
    return sampled(img, across / depth - 1, down / depth - 1, interpolation, fill)


def perspective(
    img: AnyImage,
    startpoints: Corners,
    endpoints: Corners,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    fill: Fill = None,
) -> Any:
    """Move the four `startpoints` to `endpoints`, and keep straight lines straight."""
    return projected(img, perspective_coefficients(startpoints, endpoints), interpolation, fill)


def still_grid(displacement: Tensor, size: Sequence[int], dtype: dtypes.dtype) -> Tensor:
    """The `grid_sample` grid that moves nothing, once `displacement` is known to fit it."""
    if not isinstance(displacement, Tensor):
        raise TypeError(f"displacement should be a tensor, but got {type(displacement).__name__}")
    if displacement.shape != (1, *size, 2):
        raise ValueError(f"displacement needs the shape {[1, *size, 2]}, but has {list(displacement.shape)}")
    y, x = (linspace((1 - n) / n, (n - 1) / n, n, dtype=dtype, device=displacement.device) for n in size)
    return stack([x.expand(*size), y[:, None].expand(*size)], -1)[None]


def elastic_transform(
    img: AnyImage, displacement: Tensor, interpolation: Interpolation = InterpolationMode.BILINEAR, fill: Fill = None
) -> Any:
    """Read each pixel from where `displacement`, of shape (1, H, W, 2), points. The image is 2 across and 2 down."""
    if isinstance(img, Image):
        return to_pil_image(elastic_transform(pil_to_tensor(img), displacement, interpolation, fill), img.mode)
    channels, *size = get_dimensions(img)
    dtype = dtypes.float64 if img.dtype is dtypes.float64 else dtypes.float32
    grid = (still_grid(displacement, size, dtype) + displacement.to(dtype)).to(img.device)
    if not img.numel():
        return img
    batch, mode = img.reshape(-1, channels, *size).to(dtype), interpolation_mode(interpolation).value
    # An extra channel of ones shows how much of each pixel came from inside the image.
    batch = cat([batch, ones_like(batch[:, :1])], 1)
    moved = grid_sample(batch, grid.expand(len(batch), -1, -1, -1), mode, "zeros", False).flatten(2)
    return rounded_to(filled(moved[:, :-1], moved[:, -1:], fill, mode), img.dtype).reshape(img.shape)
