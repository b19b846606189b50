"""The functions that v2 adds or changes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import dtypes
from clorch.vision.transforms import _conversion
from clorch.vision.transforms import functional as v1
from clorch.vision.transforms._geometry import (
    Fill,
    Interpolation,
    InterpolationMode,
    Size,
    interpolation_mode,
    resized_shape,
)
from clorch.vision.transforms._image import as_image
from clorch.vision.transforms._pixels import AnyImage, as_tensor, pixels
from clorch.vision.transforms._resampling import resampled


def get_size(inpt: AnyImage) -> list[int]:
    """Height and width."""
    return v1.get_dimensions(inpt)[1:]


def resize(
    inpt: AnyImage,
    size: Size | None,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """As in v1, except that bytes on the CPU are filtered in integers and not as floats."""
    shape = resized_shape(inpt, size, max_size)
    if isinstance(inpt, Tensor) and inpt.dtype is dtypes.uint8 and inpt.is_cpu and list(shape) != get_size(inpt):
        return as_tensor(resampled(pixels(inpt), shape, interpolation_mode(interpolation).value, bool(antialias)))
    return v1.resize(inpt, shape, interpolation, None, antialias)


def resized_crop(
    inpt: AnyImage,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Any:
    return resize(v1.crop(inpt, top, left, height, width), size, interpolation, None, antialias)


def normalize(inpt: Tensor, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> Tensor:
    """As in v1, except that a gray image gets as many channels as there are means."""
    if isinstance(inpt, Tensor) and inpt.shape[-3:-2] == (1,) and isinstance(mean, Sequence) and not inplace:
        inpt = inpt.expand(*inpt.shape[:-3], len(mean), -1, -1)
    return v1.normalize(inpt, mean, std, inplace)


def rotate(
    inpt: AnyImage,
    angle: float,
    interpolation: Interpolation = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Any:
    """As in v1, except that whole quarter turns of a tensor are exact where the result has room for them."""
    angle %= 360
    if isinstance(inpt, Tensor) and center is None and angle % 90 == 0:
        height, width = get_size(inpt)
        if expand or height == width or angle % 180 == 0:
            return inpt.rot90(int(angle // 90), (-2, -1))
    return v1.rotate(inpt, angle, interpolation, expand, center, fill)


def rgb_to_grayscale(inpt: AnyImage, num_output_channels: int = 1) -> Any:
    """As in v1, except that a gray tensor can get three channels."""
    gray = v1.rgb_to_grayscale(inpt, num_output_channels)
    if isinstance(gray, Tensor) and gray.shape[-3] != num_output_channels:
        return gray.repeat_interleave(num_output_channels, -3)
    return gray


def to_image(inpt: Any) -> Tensor:
    """A tensor with the channels first, which v2 transforms know to be an image."""
    return as_image(_conversion.to_image(inpt))
