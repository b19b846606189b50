"""Changes to the values of pixels: colour, blur and erasing."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL.Image
from PIL import ImageEnhance
from PIL.Image import Image

from clorch._core.tensor.base import Tensor
from clorch.vision.transforms._conversion import convert_image_dtype, pil_to_tensor, to_pil_image
from clorch.vision.transforms._geometry import Size, height_and_width, pad
from clorch.vision.transforms._pixels import (
    Adder,
    AnyImage,
    Pixels,
    added,
    as_tensor,
    cast,
    constant,
    float_pixels,
    get_dimensions,
    library,
    pixels,
    rounded_to,
    white,
)

_LUMA = (0.2989, 0.587, 0.114)


def is_gray(image: Tensor) -> bool:
    channels = get_dimensions(image)[0]
    if channels not in (1, 3) or image.ndim < 3:
        raise TypeError(f"Expected an image of shape (..., 1 or 3, H, W), but got {list(image.shape)}")
    return channels == 1


def _planes(values: Pixels) -> list[Pixels]:
    return [values[..., channel : channel + 1, :, :] for channel in range(3)]


def require_not_negative(factor: float, name: str) -> None:
    if factor < 0:
        raise ValueError(f"{name} must not be negative, but it is {factor}")


def _luma(image: Tensor, add: Adder) -> Pixels:
    """As floats, which are whole numbers if the image's are."""
    if is_gray(image):
        return float_pixels(image)
    red, green, blue = _planes(float_pixels(image))
    luma = add(add(red * _LUMA[0], green, _LUMA[1]), blue, _LUMA[2])
    return luma if image.is_floating_point() else library(luma).trunc(luma)


def rgb_to_grayscale(img: AnyImage, num_output_channels: int = 1) -> Any:
    """The luma of ITU-R BT.601, in one channel or repeated in three. A gray tensor keeps its one."""
    return in_grays(img, num_output_channels, added)


def in_grays(img: AnyImage, num_output_channels: int, add: Adder) -> Any:
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels should be 1 or 3, but it is {num_output_channels}")
    if isinstance(img, Image):
        return img.convert("L") if num_output_channels == 1 else img.convert("L").convert("RGB")
    gray = img.clone() if is_gray(img) else as_tensor(cast(_luma(img, add), img.dtype))
    return gray if num_output_channels == 1 else gray.expand(img.shape)


to_grayscale = rgb_to_grayscale


def away_from(base: Pixels, image: Tensor, factor: float, add: Adder = added) -> Tensor:
    """`base` at a factor of 0, `image` at 1, and an exaggeration of their difference past that."""
    mixed = add(float_pixels(image) * float(factor), base, 1 - float(factor))
    return as_tensor(cast(mixed.clip(0, white(image.dtype)), image.dtype))


def adjust_brightness(img: AnyImage, brightness_factor: float) -> Any:
    """0 gives black, and 1 the same image."""
    require_not_negative(brightness_factor, "brightness_factor")
    if isinstance(img, Image):
        return ImageEnhance.Brightness(img).enhance(brightness_factor)
    return away_from(0, img, brightness_factor)


def adjust_contrast(img: AnyImage, contrast_factor: float) -> Any:
    """0 gives the image's mean gray, and 1 the same image."""
    return with_contrast(img, contrast_factor, added)


def with_contrast(img: AnyImage, contrast_factor: float, add: Adder) -> Any:
    require_not_negative(contrast_factor, "contrast_factor")
    if isinstance(img, Image):
        return ImageEnhance.Contrast(img).enhance(contrast_factor)
    return away_from(_luma(img, add).mean((-2, -1))[..., None, None], img, contrast_factor, add)


def adjust_saturation(img: AnyImage, saturation_factor: float) -> Any:
    """0 gives the image in grays, and 1 the same image."""
    return with_saturation(img, saturation_factor, added)


def with_saturation(img: AnyImage, saturation_factor: float, add: Adder) -> Any:
    require_not_negative(saturation_factor, "saturation_factor")
    if isinstance(img, Image):
        return ImageEnhance.Color(img).enhance(saturation_factor)
    return img if is_gray(img) else away_from(_luma(img, add), img, saturation_factor, add)


def adjust_hue(img: AnyImage, hue_factor: float) -> Any:
    """Move each colour round the colour circle by `hue_factor` of a turn."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor must lie in [-0.5, 0.5], but it is {hue_factor}")
    if isinstance(img, Image):
        if img.mode in ("1", "L", "I", "F"):
            return img
        hue, *others = img.convert("HSV").split()
        turned = PIL.Image.fromarray(np.asarray(hue) + np.uint8(int(hue_factor * 255) % 256))
        return PIL.Image.merge("HSV", (turned, *others)).convert(img.mode)
    if is_gray(img):
        return img
    floats = img if img.is_floating_point() else convert_image_dtype(img)
    return convert_image_dtype(as_tensor(_turned_hue(pixels(floats), float(hue_factor))), img.dtype)


def _turned_hue(values: Pixels, turns: float) -> Pixels:
    """In HSV, a new hue leaves each pixel's largest and smallest channel values as they were."""
    xp = library(values)
    red, green, blue = planes = _planes(values)
    top = functools.reduce(xp.maximum, planes)
    chroma = top - functools.reduce(xp.minimum, planes)
    divisor = xp.where(chroma == 0, 1, chroma)
    from_green_or_blue = xp.where(top == green, 2 + (blue - red) / divisor, 4 + (red - green) / divisor)
    sixths = xp.where(top == red, (green - blue) / divisor, from_green_or_blue) + 6 * turns
    place = (sixths + constant([[[5]], [[3]], [[1]]], values)) % 6
    return top - chroma * xp.minimum(place, 4 - place).clip(0, 1)


def blur_sizes(kernel_size: Size) -> tuple[int, int]:
    sizes = height_and_width(kernel_size, "kernel_size")
    if any(size <= 0 or size % 2 == 0 for size in sizes):
        raise ValueError(f"kernel_size must be odd and positive, but it is {kernel_size}")
    return sizes


def gaussian_blur(img: AnyImage, kernel_size: Size, sigma: float | Sequence[float] | None = None) -> Any:
    """Pairs give x first. The image is reflected at its edges."""
    if isinstance(img, Image):
        return to_pil_image(gaussian_blur(pil_to_tensor(img), kernel_size, sigma), img.mode)
    sizes = blur_sizes(kernel_size)
    given = [0.15 * size + 0.35 for size in sizes] if sigma is None else sigma
    spreads = list(given) if isinstance(given, Sequence) else [given]
    if len(spreads) not in (1, 2) or min(spreads) <= 0:
        raise ValueError(f"sigma must be one or two positive numbers, but it is {sigma}")
    _, height, width = get_dimensions(img)
    padded = float_pixels(pad(img, [size // 2 for size in sizes], padding_mode="reflect"))
    across: Any = sum(padded[..., at : at + width] * weight for at, weight in _bell(sizes[0], spreads[0]))
    blurred = sum(across[..., at : at + height, :] * weight for at, weight in _bell(sizes[1], spreads[-1]))
    return rounded_to(blurred, img.dtype)


def _bell(size: int, spread: float) -> list[tuple[int, float]]:
    weights = np.exp(-0.5 * ((np.arange(size) - size // 2) / spread) ** 2)
    return list(enumerate((weights / weights.sum()).tolist()))


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Tensor, inplace: bool = False) -> Tensor:
    """Set `h` rows from `i` and `w` columns from `j` to `v`."""
    if not isinstance(img, Tensor):
        raise TypeError(f"img should be a tensor, but got {type(img).__name__}")
    result = img if inplace else img.clone()
    result[..., i : i + h, j : j + w] = v
    return result
