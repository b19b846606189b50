"""Resizes tensors. Random crops come in countless shapes, so data on the host is filtered without tracing."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._operators.neural import filters
from clorch.nn.functional import interpolate
from clorch.vision.transforms._pixels import Pixels, get_dimensions


def resampled(values: Pixels, shape: tuple[int, int], mode: str, antialias: bool) -> Pixels:
    """What `interpolate` gives for the last two dimensions."""
    nearest = mode.startswith("nearest")
    if min(*shape, *values.shape[-2:]) <= 0:
        raise RuntimeError(f"Sizes must be positive, but an image of {values.shape[-2:]} was to become {shape}")
    if not nearest and mode not in ("bilinear", "bicubic") and not (mode == "lanczos" and antialias):
        raise NotImplementedError(f"Tensors cannot be resized in {mode} mode with antialias={antialias}")
    if isinstance(values, Tensor):
        batch = values.reshape(-1, *get_dimensions(values))
        resized = interpolate(batch, shape, mode=mode, antialias=antialias and not nearest)
        return resized.reshape(*values.shape[:-2], *shape)
    for axis in (-1, -2):
        resize = filters.Resize(values.shape[axis], shape[axis], None, False)
        if nearest:
            values = values.take(filters.nearest_taps(resize, mode == "nearest-exact", np.float32), axis)
        elif resize.size != resize.length:
            values = np.moveaxis(_filtered(np.moveaxis(values, axis, 0), resize, mode, antialias), 0, axis)
    return values


def _filtered(lines: Any, resize: filters.Resize, mode: str, antialias: bool) -> Any:
    """Resize the first axis, by a product with the banded matrix of weights."""
    from scipy.sparse import csr_array

    is_bytes = lines.dtype == np.uint8
    precision = np.float64 if is_bytes else lines.dtype.type
    if antialias:
        taps, weights = filters.antialiasing_taps(resize, mode, precision)
    else:
        taps, weights = filters.interpolating_taps(resize, mode == "bicubic", precision)
    weights, bits = filters.fixed_point(taps, weights) if is_bytes else (weights, 0)
    used = taps < resize.size
    row_starts = np.concatenate([[0], used.sum(1).cumsum()])
    matrix = csr_array((weights[used], taps[used], row_starts), (resize.length, resize.size))
    result = matrix @ np.ascontiguousarray(lines, weights.dtype).reshape(resize.size, -1)
    if is_bytes:
        result = ((result + (1 << (bits - 1))) >> bits).clip(0, 255)
    return result.astype(lines.dtype, copy=False).reshape(resize.length, *lines.shape[1:])
