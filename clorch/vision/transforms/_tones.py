"""Changes to an image's tones that the automatic augmentations use."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import ImageEnhance, ImageOps
from PIL.Image import Image

from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch._runtime.ir import dtypes
from clorch.vision.transforms._color import away_from, is_gray, require_not_negative
from clorch.vision.transforms._conversion import convert_image_dtype
from clorch.vision.transforms._pixels import AnyImage, Pixels, as_tensor, cast, float_pixels, library, pixels, white


def _require_bytes(image: Tensor, name: str) -> None:
    is_gray(image)
    if image.dtype is not dtypes.uint8:
        raise TypeError(f"{name} takes a tensor of uint8, but got {image.dtype}. The one in v2 takes any dtype")


def invert(img: AnyImage) -> Any:
    """The negative."""
    return ImageOps.invert(img) if isinstance(img, Image) else as_tensor(white(img.dtype) - pixels(img))


def posterize(img: AnyImage, bits: int) -> Any:
    """Keep the highest `bits` of each byte."""
    if not 0 <= bits <= 8:
        raise ValueError(f"bits must lie between 0 and 8, but it is {bits}")
    if isinstance(img, Image):
        return ImageOps.posterize(img, bits)
    _require_bytes(img, "posterize")
    return as_tensor(pixels(img) & (256 - 2 ** (8 - bits)))


def solarize(img: AnyImage, threshold: float) -> Any:
    """Invert the values that reach `threshold`."""
    if isinstance(img, Image):
        return ImageOps.solarize(img, threshold)  # type: ignore[arg-type]
    values, top = pixels(img), white(img.dtype)
    if threshold > top:
        raise TypeError(f"threshold must not exceed {top}, which is white in {img.dtype}, but it is {threshold}")
    return as_tensor(library(values).where(float_pixels(img) >= threshold, top - values, values))


def channel_ranges(image: Tensor) -> tuple[Pixels, Pixels, Pixels]:
    """The pixels as floats, and each channel's lowest value and spread. A flat channel spans all levels."""
    is_gray(image)
    values = float_pixels(image)
    xp = library(values)
    low, high = (extreme(values, (-2, -1))[..., None, None] for extreme in (xp.amin, xp.amax))
    return values, xp.where(low == high, 0, low), xp.where(low == high, white(image.dtype), high - low)


def autocontrast(img: AnyImage) -> Any:
    """Stretch each channel to run from black to white."""
    if isinstance(img, Image):
        return ImageOps.autocontrast(img)
    (values, low, spread), top = channel_ranges(img), white(img.dtype)
    scale = library(values).where(spread == top, 1, 1 / spread * top)
    return as_tensor(cast(((values - low) * scale).clip(0, top), img.dtype))


def equalize(img: AnyImage) -> Any:
    """Flatten each channel's histogram."""
    if isinstance(img, Image):
        return ImageOps.equalize(img)
    _require_bytes(img, "equalize")
    return equalized(img)


def equalized(image: Tensor) -> Tensor:
    """For bytes in any number of channels. The table is Pillow's."""
    planes = image.numpy(force=True).reshape(-1, image.shape[-2] * image.shape[-1]).copy()
    for plane in planes:
        counts = np.bincount(plane, minlength=256)
        if step := (plane.size - counts[plane.max()]) // 255:
            plane[...] = ((counts.cumsum() - counts + step // 2) // step).clip(0, 255)[plane]
    return tensor(planes.reshape(image.shape), device=image.device)


def smoothed_inside(image: Tensor) -> Pixels:
    """Pillow's SMOOTH filter, for all pixels but the outermost."""
    values = float_pixels(image)
    across = values[..., :-2] + values[..., 1:-1] + values[..., 2:]
    smooth = (across[..., :-2, :] + across[..., 1:-1, :] + across[..., 2:, :] + 4 * values[..., 1:-1, 1:-1]) / 13
    return smooth if image.is_floating_point() else smooth.round()


def has_inside(image: Tensor) -> bool:
    is_gray(image)
    return min(image.shape[-2:]) > 2


def adjust_sharpness(img: AnyImage, sharpness_factor: float) -> Any:
    """0 gives a blurred image, and 1 the same image."""
    require_not_negative(sharpness_factor, "sharpness_factor")
    if isinstance(img, Image):
        return ImageEnhance.Sharpness(img).enhance(sharpness_factor)
    if not has_inside(img):
        return img
    blurred = float_pixels(img) * 1
    blurred[..., 1:-1, 1:-1] = smoothed_inside(img)
    return away_from(blurred, img, sharpness_factor)


def adjust_gamma(img: AnyImage, gamma: float, gain: float = 1) -> Any:
    """`gain * level ** gamma`, for levels from 0 to 1."""
    require_not_negative(gamma, "gamma")
    if isinstance(img, Image):
        table = [int(255.999 * gain * (level / 255) ** gamma) for level in range(256)]
        return img.convert("RGB").point(table * 3).convert(img.mode)
    levels = pixels(img if img.is_floating_point() else convert_image_dtype(img))
    return convert_image_dtype(as_tensor((gain * levels**gamma).clip(0, 1)), img.dtype)
