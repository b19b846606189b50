"""The changes of colour that v2 adds, or works out in another order than v1, which rounds some bytes differently."""

from __future__ import annotations

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import PIL.Image
from PIL.Image import Image

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import stack
from clorch._operators.sampling import randn_like
from clorch._runtime.ir import dtypes
from clorch.vision.transforms import _color, _tones
from clorch.vision.transforms import functional as v1
from clorch.vision.transforms._pixels import AnyImage, as_tensor, cast, float_pixels, fused, library, pixels, white


def rgb_to_grayscale(inpt: AnyImage, num_output_channels: int = 1) -> Any:
    """As in v1, except that a gray tensor can get three channels."""
    gray = _color.in_grays(inpt, num_output_channels, fused)
    if isinstance(gray, Tensor) and gray.shape[-3] != num_output_channels:
        return gray.repeat_interleave(num_output_channels, -3)
    return gray


def grayscale_to_rgb(inpt: AnyImage) -> Any:
    """A tensor with three channels or more is left as it is."""
    if isinstance(inpt, Image):
        return inpt.convert("RGB")
    return inpt if v1.get_image_num_channels(inpt) >= 3 else rgb_to_grayscale(inpt, 3)


def adjust_contrast(inpt: AnyImage, contrast_factor: float) -> Any:
    """0 gives the image's mean gray, and 1 the same image."""
    return _color.with_contrast(inpt, contrast_factor, fused)


def adjust_saturation(inpt: AnyImage, saturation_factor: float) -> Any:
    """0 gives the image in grays, and 1 the same image."""
    return _color.with_saturation(inpt, saturation_factor, fused)


def adjust_sharpness(inpt: AnyImage, sharpness_factor: float) -> Any:
    """0 gives a blurred image, and 1 the same image."""
    if isinstance(inpt, Image) or sharpness_factor < 0 or not _tones.has_inside(inpt):
        return v1.adjust_sharpness(inpt, sharpness_factor)
    result = float_pixels(inpt) * 1
    inside = float_pixels(inpt)[..., 1:-1, 1:-1]
    sharpened = fused(inside, _tones.smoothed_inside(inpt) - inside, 1 - sharpness_factor)
    result[..., 1:-1, 1:-1] = sharpened.clip(0, white(inpt.dtype))
    return as_tensor(cast(result, inpt.dtype))


def autocontrast(inpt: AnyImage) -> Any:
    """Stretch each channel to run from black to white."""
    if isinstance(inpt, Image):
        return v1.autocontrast(inpt)
    (values, low, spread), top = _tones.channel_ranges(inpt), white(inpt.dtype)
    return as_tensor(cast(((values - low) / (spread * (1 / top))).clip(0, top), inpt.dtype))


def equalize(inpt: AnyImage) -> Any:
    """Flatten each channel's histogram, in 256 levels."""
    if isinstance(inpt, Image):
        return v1.equalize(inpt)
    return v1.convert_image_dtype(_tones.equalized(v1.convert_image_dtype(inpt, dtypes.uint8)), inpt.dtype)


def posterize(inpt: AnyImage, bits: int) -> Any:
    """Keep `2 ** bits` levels."""
    if not isinstance(bits, int) or not 0 <= bits <= 8:
        raise TypeError(f"bits must be a whole number from 0 to 8, but it is {bits!r}")
    if isinstance(inpt, Image):
        return v1.posterize(inpt, bits)
    values, levels = pixels(inpt), 1 << bits
    if inpt.is_floating_point():
        return as_tensor(library(values).floor(values * levels).clip(0, levels - 1) / levels)
    return as_tensor(values & (levels - 1 << max(white(inpt.dtype).bit_length() - bits, 0) & white(inpt.dtype)))


def permute_channels(inpt: AnyImage, permutation: Sequence[int]) -> Any:
    """Channel `i` of the result is channel `permutation[i]`."""
    if isinstance(inpt, Image):
        return v1.to_pil_image(permute_channels(v1.pil_to_tensor(inpt), permutation))
    if len(permutation) != v1.get_image_num_channels(inpt):
        raise ValueError(f"{permutation} does not have an entry for each of {inpt.shape[-3]} channels")
    return as_tensor(pixels(inpt)[..., [int(channel) for channel in permutation], :, :])


def gaussian_noise(inpt: Tensor, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> Tensor:
    """`mean` and `sigma` are shares of white. Without `clip`, bytes wrap round."""
    if not isinstance(inpt, Tensor) or not (inpt.is_floating_point() or inpt.dtype is dtypes.uint8):
        found = inpt.dtype if isinstance(inpt, Tensor) else type(inpt).__name__
        raise ValueError(f"gaussian_noise takes a tensor of floats or of uint8, but got {found}")
    _color.require_not_negative(sigma, "sigma")
    if inpt.is_floating_point():
        noisy = inpt + (mean + randn_like(inpt) * sigma)
    else:
        noisy = inpt + (mean * 255 + randn_like(inpt, dtype=dtypes.float32) * (sigma * 255)).to(dtypes.int16)
    return (noisy.clamp(0, white(inpt.dtype)) if clip else noisy).to(inpt.dtype)


def jpeg(image: AnyImage, quality: int) -> Any:
    """The image after a round trip through JPEG, at a quality from 1 to 100."""
    if not 1 <= quality <= 100:
        raise ValueError(f"quality must lie between 1 and 100, but it is {quality}")
    if isinstance(image, Image):
        image.save(file := BytesIO(), "JPEG", quality=quality)
        return PIL.Image.open(file, formats=["JPEG"]).copy()
    if image.dtype is not dtypes.uint8 or v1.get_image_num_channels(image) not in (1, 3):
        raise RuntimeError(f"JPEG holds 1 or 3 channels of uint8, not {list(image.shape)} of {image.dtype}")
    if not image.numel():
        return image.clone()
    frames = [v1.pil_to_tensor(jpeg(v1.to_pil_image(each), quality)) for each in image.reshape(-1, *image.shape[-3:])]
    return stack(frames).reshape(image.shape).to(image.device)
