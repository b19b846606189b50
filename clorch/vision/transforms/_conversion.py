"""Conversions between PIL images, arrays, tensors and dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host
from clorch._operators.inspection import broadcast_shapes
from clorch._runtime.ir import dtypes
from clorch.vision._planes import channels_first
from clorch.vision.transforms._pixels import as_tensor, cast, constant, pixels, white

_MODES = {2: ("LA",), 3: ("RGB", "YCbCr", "HSV"), 4: ("RGBA", "CMYK", "RGBX")}
_ONE_CHANNEL_MODES = {"uint8": "L", "int16": "I;16", "uint16": "I;16", "int32": "I", "float32": "F"}


def to_tensor(pic: PIL.Image.Image | np.ndarray[Any, Any]) -> Tensor:
    """A tensor with the channels first. Bytes become floats from 0 to 1, and other dtypes keep their values."""
    planes = channels_first(pic)
    if isinstance(pic, PIL.Image.Image) and pic.mode == "1":
        planes = np.where(planes, np.uint8(255), np.uint8(0))
    elif isinstance(pic, PIL.Image.Image) and planes.dtype == np.uint16:
        planes = planes.view(np.int16)
    if planes.dtype == np.uint8:
        planes = cast(cast(planes, dtypes.default) / 255, dtypes.default)
    return as_tensor(planes)


def pil_to_tensor(pic: PIL.Image.Image) -> Tensor:
    """A tensor with the channels first, and the image's own dtype."""
    if not isinstance(pic, PIL.Image.Image):
        raise TypeError(f"pic should be a PIL image, but got {type(pic).__name__}")
    return to_image(pic)


def to_image(inpt: Tensor | PIL.Image.Image | np.ndarray[Any, Any]) -> Tensor:
    """`pil_to_tensor` that also takes arrays with the channels last, and tensors."""
    if isinstance(inpt, Tensor):
        if inpt.ndim < 2:
            raise ValueError(f"An image has at least 2 dimensions, but this tensor has {inpt.ndim}")
        return inpt[None] if inpt.ndim == 2 else inpt[...]
    return as_tensor(channels_first(inpt))


def to_pil_image(pic: Tensor | np.ndarray[Any, Any], mode: str | None = None) -> PIL.Image.Image:
    """`pic` is a tensor with the channels first or an array with them last. Floats are taken to run from 0 to 1."""
    if not isinstance(pic, Tensor | np.ndarray):
        raise TypeError(f"pic should be a tensor or an ndarray, but got {type(pic).__name__}")
    if pic.ndim not in (2, 3):
        raise ValueError(f"pic should have 2 or 3 dimensions, but has {pic.ndim}")
    array = np.atleast_3d(on_host(pic.permute(1, 2, 0) if pic.ndim == 3 else pic) if isinstance(pic, Tensor) else pic)
    height, width, channels = array.shape
    if channels > 4:
        raise ValueError(f"pic should have at most 4 channels, but has {channels}")
    if dtypes.of(array).is_floating_point and mode != "F":
        array = (array * 255).astype(np.uint8)
    if array.dtype.name not in (_ONE_CHANNEL_MODES if channels == 1 else ["uint8"]):
        raise TypeError(f"No PIL mode holds {channels} channels of {array.dtype}")
    fitting = _MODES.get(channels) or (_ONE_CHANNEL_MODES[array.dtype.name],)
    if mode is not None and mode not in fitting:
        raise ValueError(f"{channels} channels of {array.dtype} fit the modes {', '.join(fitting)}, not {mode}")
    return PIL.Image.frombytes(mode or fitting[0], (width, height), array.tobytes())


def convert_image_dtype(image: Tensor, dtype: dtypes.dtype = dtypes.float32) -> Tensor:
    """Change the dtype, and rescale so that full intensity stays full intensity."""
    if not isinstance(image, Tensor):
        raise TypeError(f"image should be a tensor, but got {type(image).__name__}")
    source = image.dtype
    if source is dtype or (source.is_floating_point and dtype.is_floating_point):
        return image.to(dtype)
    if dtype.is_floating_point:
        values = pixels(image) if dtype is dtypes.float32 else image
        return as_tensor(cast(values, dtype) / float(white(source)))
    if source.is_floating_point:
        if dtype.itemsize >= max(source.itemsize, 4):
            raise RuntimeError(f"{source} cannot hold the range of {dtype}, so the conversion is not safe")
        # Every level gets an equal share of the range, and 1.0 still lands on the last.
        return as_tensor(cast(pixels(image) * (white(dtype) + 0.999), dtype))
    old_levels, new_levels = white(source) + 1, white(dtype) + 1
    if old_levels > new_levels:
        return (image // (old_levels // new_levels)).to(dtype)
    return image.to(dtype) * (new_levels // old_levels)


def to_dtype(inpt: Tensor, dtype: dtypes.dtype = dtypes.float32, scale: bool = False) -> Tensor:
    """Change the dtype, and with `scale` the range too."""
    if not isinstance(inpt, Tensor):
        raise TypeError(f"inpt should be a tensor, but got {type(inpt).__name__}")
    return convert_image_dtype(inpt, dtype) if scale else inpt.to(dtype)


def normalize(tensor: Tensor, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> Tensor:
    """`(tensor - mean) / std`, with one mean and deviation for each channel or for all."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"normalize needs a float tensor, but got {found}. Convert the image first")
    if tensor.ndim < 3:
        raise ValueError(f"Expected an image of shape (..., C, H, W), but got {list(tensor.shape)}")
    values = tensor if isinstance(mean, Tensor) or isinstance(std, Tensor) else pixels(tensor)
    if not isinstance(std, Tensor) and not np.all(std):
        raise ValueError(f"std must not be zero, but it is {std}")
    shift, spread = (_for_each_channel(given, values) for given in (mean, std))
    result = as_tensor((values - shift) / spread)
    return tensor.copy_(result) if inplace else result


def _for_each_channel(given: Any, values: Any) -> Any:
    figures = given.to(values) if isinstance(given, Tensor) else constant(given, values)
    figures = figures.reshape(-1, 1, 1) if figures.ndim == 1 else figures
    if broadcast_shapes(figures.shape, values.shape) != values.shape:
        raise RuntimeError(f"An image of shape {list(values.shape)} has too few channels for the figures {given}")
    return figures
