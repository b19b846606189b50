"""Lets one formula run on NumPy when an image's data is at hand, and on tensor ops when it is not.

A formula calls `pixels`, uses what arrays and tensors have in common, and ends with `as_tensor`.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from PIL.Image import Image

import clorch
from clorch._core.support.limits import iinfo
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host, wrap
from clorch._operators.construction import tensor
from clorch._runtime.ir import dtypes
from clorch._runtime.memory.value import from_host
from clorch._runtime.record.threads import this_thread
from clorch.vision.tv_tensors import TVTensor

AnyImage = Tensor | Image
# A NumPy array that must not be written to, or a tensor.
Pixels = Any
Adder = Callable[[Pixels, Pixels, float], Pixels]

# NumPy's arithmetic in these matches PyTorch's.
_HOST_DTYPES = (dtypes.bool, dtypes.uint8, dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64)


def get_dimensions(img: AnyImage) -> list[int]:
    """Channels, height and width."""
    if isinstance(img, Image):
        return [len(img.getbands()), img.height, img.width]
    if not isinstance(img, Tensor):
        raise TypeError(f"Expected a PIL image or a tensor, but got {type(img).__name__}")
    if img.ndim < 2:
        raise TypeError(f"An image has a height and a width, but this tensor has shape {list(img.shape)}")
    return [1, *img.shape][-3:]


def get_image_size(img: AnyImage) -> list[int]:
    """Width and height."""
    return get_dimensions(img)[:0:-1]


def get_image_num_channels(img: AnyImage) -> int:
    return get_dimensions(img)[0]


def pixels(image: Tensor) -> Pixels:
    get_dimensions(image)
    image = image.as_subclass(Tensor) if isinstance(image, TVTensor) else image
    plain = type(image) is Tensor and not image.requires_grad and not this_thread().levels
    return on_host(image) if plain and image.dtype in _HOST_DTYPES and image._storage.is_on_host() else image


def as_tensor(result: Pixels) -> Tensor:
    """Takes over `result`, which must be new."""
    return result if isinstance(result, Tensor) else wrap(from_host(np.ascontiguousarray(result)))


def library(values: Pixels) -> ModuleType:
    return clorch if isinstance(values, Tensor) else np


def cast(values: Pixels, dtype: dtypes.dtype) -> Pixels:
    return values.to(dtype) if isinstance(values, Tensor) else values.astype(dtype._numpy, copy=False)


def constant(data: Any, like: Pixels) -> Pixels:
    """`data` in the dtype, and on the device, of `like`."""
    return like.new_tensor(data) if isinstance(like, Tensor) else np.asarray(data, like.dtype)


def take(values: Pixels, indices: np.ndarray[Any, Any], dim: int) -> Pixels:
    if isinstance(values, Tensor):
        return values.index_select(dim, tensor(indices, device=values.device))
    return values.take(indices, dim)


def added(total: Pixels, values: Pixels, factor: float) -> Pixels:
    return total + values * factor


def fused(total: Pixels, values: Pixels, factor: float) -> Pixels:
    """`added`, rounded once as PyTorch's `add(alpha=)` is. That decides some bytes, since a cast truncates."""
    if isinstance(total, Tensor) or total.dtype != np.float32:
        return added(total, values, factor)
    return (total + values * np.float64(np.float32(factor))).astype(np.float32)


def float_pixels(image: Tensor) -> Pixels:
    return pixels(image) if image.is_floating_point() else cast(pixels(image), dtypes.float32)


def rounded_to(values: Pixels, dtype: dtypes.dtype) -> Tensor:
    """Undo `float_pixels`."""
    return as_tensor(cast(values if dtype.is_floating_point else values.round(), dtype))


def white(dtype: dtypes.dtype) -> int:
    """The value of full intensity."""
    return 1 if dtype.is_floating_point or dtype is dtypes.bool else iinfo(dtype).max
