"""The functions that v2 adds or changes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from PIL.Image import Image

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import linspace
from clorch._runtime.ir import dtypes
from clorch.vision import tv_tensors
from clorch.vision.transforms import _conversion
from clorch.vision.transforms import functional as v1
from clorch.vision.transforms._distortion import Corners, projected
from clorch.vision.transforms._geometry import (
    Fill,
    Interpolation,
    InterpolationMode,
    Size,
    interpolation_mode,
    resized_shape,
)
from clorch.vision.transforms._pixels import AnyImage, as_tensor, pixels
from clorch.vision.transforms._resampling import resampled
from clorch.vision.transforms.v2._dispatch import plain
from clorch.vision.transforms.v2._points import chosen_coefficients


def get_size(inpt: AnyImage) -> list[int]:
    """Height and width, of the canvas for boxes and key points."""
    if isinstance(inpt, tv_tensors.BoundingBoxes | tv_tensors.KeyPoints):
        return list(inpt.canvas_size)
    return v1.get_dimensions(inpt)[1:]


def get_dimensions(inpt: AnyImage) -> list[int]:
    """Channels, height and width."""
    if isinstance(inpt, tv_tensors.TVTensor) and not isinstance(inpt, tv_tensors.Image | tv_tensors.Video):
        raise TypeError(f"Only images and videos have channels, but got {type(inpt).__name__}")
    return v1.get_dimensions(inpt)


def get_num_channels(inpt: AnyImage) -> int:
    return get_dimensions(inpt)[0]


def get_num_frames(inpt: Tensor) -> int:
    return inpt.shape[-4]


def resize(
    inpt: AnyImage,
    size: Size | None,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """As in v1, except that bytes on the CPU are filtered in integers and not as floats."""
    shape = resized_shape(get_size(inpt), size, max_size)
    if isinstance(inpt, Tensor) and inpt.dtype is dtypes.uint8 and inpt.is_cpu and list(shape) != get_size(inpt):
        return as_tensor(resampled(pixels(inpt), shape, interpolation_mode(interpolation).value, bool(antialias)))
    return v1.resize(inpt, shape, interpolation, None, antialias)


def resize_mask(
    mask: Tensor,
    size: Size | None,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    max_size: int | None = None,
) -> Any:
    """Every mode but `NEAREST_EXACT` means `NEAREST`."""
    is_exact = interpolation_mode(interpolation) is InterpolationMode.NEAREST_EXACT
    return resize(plain(mask).unsqueeze(-3), size, "nearest-exact" if is_exact else "nearest", max_size).squeeze(-3)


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


def perspective(
    inpt: AnyImage,
    startpoints: Corners | None,
    endpoints: Corners | None,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    fill: Fill = None,
    coefficients: Sequence[float] | None = None,
) -> Any:
    """As in v1, except that the eight coefficients may take the place of the points."""
    return projected(inpt, chosen_coefficients(startpoints, endpoints, coefficients), interpolation, fill)


def erase(inpt: AnyImage, i: int, j: int, h: int, w: int, v: Tensor, inplace: bool = False) -> Any:
    """As in v1, except that it also takes a PIL image."""
    if isinstance(inpt, Image):
        return v1.to_pil_image(v1.erase(v1.pil_to_tensor(inpt), i, j, h, w, v), inpt.mode)
    return v1.erase(inpt, i, j, h, w, v, inplace)


def cast_to(inpt: Tensor, dtype: dtypes.dtype) -> Tensor:
    """`to_dtype` for labels and coordinates, which have no range to scale."""
    return inpt.to(dtype)


def uniform_temporal_subsample(inpt: Tensor, num_samples: int) -> Tensor:
    """Evenly spaced frames, from the first to the last."""
    return inpt.index_select(-4, linspace(0, get_num_frames(inpt) - 1, num_samples, device=inpt.device).long())


def to_image(inpt: Any) -> Tensor:
    """A tensor with the channels first, which v2 transforms know to be an image."""
    return tv_tensors.Image(inpt if isinstance(inpt, Tensor) else _conversion.to_image(inpt))
