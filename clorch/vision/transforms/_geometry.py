"""Resizing, padding, cropping and flipping."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL.Image import Image, Resampling, Transpose

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import dtypes
from clorch.vision.transforms._pixels import (
    AnyImage,
    as_tensor,
    constant,
    float_pixels,
    get_dimensions,
    pixels,
    rounded_to,
    take,
)
from clorch.vision.transforms._resampling import resampled

Size = int | Sequence[int]
Fill = float | Sequence[float] | None
PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


class InterpolationMode(enum.Enum):
    """How a value between pixels is worked out. `BOX` and `HAMMING` are for PIL images only."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


Interpolation = InterpolationMode | str | int


def interpolation_mode(given: Interpolation) -> InterpolationMode:
    """Also accepts a mode's value, and Pillow's constants."""
    if not isinstance(given, InterpolationMode | str | int):
        raise TypeError(f"interpolation should be an InterpolationMode, but got {given!r}")
    return InterpolationMode[Resampling(given).name] if isinstance(given, int) else InterpolationMode(given)


def pil_filter(given: Interpolation) -> Resampling:
    return Resampling[interpolation_mode(given).name.removesuffix("_EXACT")]


def pil_color(fill: Fill, image: Image) -> Any:
    if isinstance(fill, str):
        return fill
    levels = [(float if image.mode == "F" else int)(level) for level in fill_levels(fill, len(image.getbands()))]
    return levels[0] if len(levels) == 1 else tuple(levels)


def fill_levels(fill: Fill, channels: int) -> list[float]:
    levels = list(fill) if isinstance(fill, Sequence) else [fill or 0]
    if len(levels) not in (1, channels):
        raise ValueError(f"fill needs one value, or one for each of {channels} channels, but it is {fill}")
    return levels * (channels // len(levels))


def height_and_width(size: Any, name: str = "size") -> tuple[int, int]:
    sides = [int(float(size))] if isinstance(size, numbers.Real) else list(size)
    if len(sides) not in (1, 2):
        raise ValueError(f"{name} should be one number or two, but it is {size}")
    return sides[0], sides[-1]


def borders(padding: Size) -> tuple[int, ...]:
    """Left, top, right and bottom."""
    if not isinstance(padding, numbers.Integral | list | tuple):
        raise TypeError(f"padding takes one int or a sequence of them, not {padding!r}")
    sides = tuple(padding) if isinstance(padding, list | tuple) else (int(padding),)
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"padding should have 1, 2 or 4 entries, but it is {padding}")
    return sides * (4 // len(sides))


def require_padding_mode(padding_mode: str) -> None:
    if padding_mode not in PADDING_MODES:
        raise ValueError(f"padding_mode should be one of {', '.join(PADDING_MODES)}, but it is {padding_mode!r}")


def room_for(height: int, width: int, size: Sequence[int]) -> tuple[int, int]:
    """How far down and how far right a crop of `size` can start."""
    if height < size[0] or width < size[1]:
        raise ValueError(f"A crop of {tuple(size)} does not fit in an image of {(height, width)}")
    return height - size[0], width - size[1]


def resized_shape(before: Sequence[int], size: Size | None, max_size: int | None) -> tuple[int, int]:
    height, width = before
    short, long = sorted((height, width))
    if size is None:
        if max_size is None:
            raise ValueError("Either size or max_size must be given")
        short, long = int(max_size * short / long), max_size
    elif isinstance(size, Sequence) and len(size) != 1:
        if max_size is not None:
            raise ValueError(f"max_size needs size to be the shorter side alone, but size is {size}")
        return height_and_width(size)
    else:
        wanted = height_and_width(size)[0]
        short, long = wanted, int(wanted * long / short)
        if max_size is not None and max_size <= wanted:
            raise ValueError(f"max_size must exceed size, but they are {max_size} and {size}")
        if max_size is not None and long > max_size:
            short, long = int(max_size * short / long), max_size
    return (long, short) if width <= height else (short, long)


def resize(
    img: AnyImage,
    size: Size | None,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """`size` is a height and a width, or the length of the shorter side. PIL images are always antialiased."""
    shape, mode = resized_shape(get_dimensions(img)[1:], size, max_size), interpolation_mode(interpolation).value
    if list(shape) == get_dimensions(img)[1:]:
        return img
    if isinstance(img, Image):
        return img.resize(shape[::-1], pil_filter(mode))
    resized = resampled(float_pixels(img), shape, mode, bool(antialias))
    if img.dtype is dtypes.bool:  # A mask is set wherever any of it reaches.
        return as_tensor(resized != 0)
    return rounded_to(resized.clip(0, 255) if img.dtype is dtypes.uint8 else resized, img.dtype)


def pad(img: AnyImage, padding: Size, fill: Fill = 0, padding_mode: Any = "constant") -> Any:
    """`padding` is for all sides, for the columns and the rows, or for left, top, right and bottom. Negative crops."""
    require_padding_mode(padding_mode)
    left, top, right, bottom = sides = borders(padding)
    channels, height, width = get_dimensions(img)
    if min(sides) < 0:
        kept = height + min(top, 0) + min(bottom, 0), width + min(left, 0) + min(right, 0)
        inner = crop(img, max(-top, 0), max(-left, 0), *kept)
        return pad(inner, [max(side, 0) for side in sides], fill, padding_mode)
    if isinstance(img, Image):
        return _padded_image(img, sides, fill, padding_mode)
    values = pixels(img)
    if padding_mode != "constant":
        rows, columns = _sources(height, top, bottom, padding_mode), _sources(width, left, right, padding_mode)
        return as_tensor(take(take(values, rows, -2), columns, -1))
    shape = (*img.shape[:-2], top + height + bottom, left + width + right)
    canvas = values.new_empty(shape) if isinstance(values, Tensor) else np.empty(shape, values.dtype)
    canvas[...] = constant(fill_levels(fill, channels), values).reshape(-1, 1, 1)
    canvas[..., top : top + height, left : left + width] = values
    return as_tensor(canvas)


def _sources(length: int, before: int, after: int, padding_mode: Any) -> Any:
    """The row or column that each one of the padded image repeats."""
    return np.pad(np.arange(length), (before, after), padding_mode)


def _padded_image(image: Image, sides: Sequence[int], fill: Fill, padding_mode: str) -> Image:
    left, top, right, bottom = sides
    # Cropping outwards keeps the mode and the palette.
    canvas = image.crop((-left, -top, image.width + right, image.height + bottom))
    if padding_mode != "constant":
        rows = _sources(image.height, top, bottom, padding_mode)
        array = np.asarray(image)[rows][:, _sources(image.width, left, right, padding_mode)]
        canvas.frombytes((np.packbits(array, 1) if image.mode == "1" else array).tobytes())
    elif fill:
        canvas.paste(pil_color(fill, image), (0, 0, *canvas.size))
        canvas.paste(image, (left, top))
    return canvas


def crop(img: AnyImage, top: int, left: int, height: int, width: int) -> Any:
    """What lies outside the image is black. A tensor's crop is a view if it lies inside."""
    _, rows, columns = get_dimensions(img)
    bottom, right = top + height, left + width
    if isinstance(img, Image):
        return img.crop((left, top, right, bottom))
    inside = img[..., max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
    if top >= 0 and left >= 0 and bottom <= rows and right <= columns:
        return inside
    above, before = min(max(-top, 0), height), min(max(-left, 0), width)
    return pad(inside, (before, above, width - before - inside.shape[-1], height - above - inside.shape[-2]))


def center_crop(img: AnyImage, output_size: Size) -> Any:
    """An image that is too small is padded with black."""
    wanted = height_and_width(output_size, "output_size")
    spare = [side - length for side, length in zip(get_dimensions(img)[1:], wanted, strict=True)]
    top, left = (round(excess / 2) if excess > 0 else int(excess / 2) for excess in spare)
    return crop(img, top, left, *wanted)


def resized_crop(
    img: AnyImage,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    antialias: bool | None = True,
) -> Any:
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def five_crop(img: AnyImage, size: Size) -> tuple[Any, ...]:
    """The top left, top right, bottom left and bottom right corners, and the middle."""
    wanted, (_, height, width) = height_and_width(size), get_dimensions(img)
    bottom, right = room_for(height, width, wanted)
    return *(crop(img, top, left, *wanted) for top in (0, bottom) for left in (0, right)), center_crop(img, wanted)


def ten_crop(img: AnyImage, size: Size, vertical_flip: bool = False) -> tuple[Any, ...]:
    """The five crops of the image, and then those of its mirror image."""
    return *five_crop(img, size), *five_crop(vflip(img) if vertical_flip else hflip(img), size)


def hflip(img: AnyImage) -> Any:
    return img.transpose(Transpose.FLIP_LEFT_RIGHT) if isinstance(img, Image) else _flipped(img, -1)


def vflip(img: AnyImage) -> Any:
    return img.transpose(Transpose.FLIP_TOP_BOTTOM) if isinstance(img, Image) else _flipped(img, -2)


def _flipped(image: Tensor, dim: int) -> Tensor:
    values = pixels(image)
    return values.flip(dim) if isinstance(values, Tensor) else as_tensor(np.flip(values, dim).copy())
