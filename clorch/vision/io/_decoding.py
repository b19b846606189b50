"""The pixels of each image format, with the channels last, as the decoders that torchvision uses give them."""

from __future__ import annotations

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageSequence

_Array = np.ndarray[Any, Any]

# Pillow knows many more, and hands some to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
# Pillow keeps only the high bytes of these PNG layouts. Read in the other byte order, they give the low ones.
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}
# libpng's shares of red, green and blue in gray, out of 2 ** 15.
_PNG_LUMA = np.array([9794, 19234, 3740])
_SRGB_GAMMA = 0.45455


def decoded(content: bytes, formats: Sequence[str], mode: str | None, upright: bool) -> _Array:
    """`mode` is "L", "LA", "RGB", "RGBA", or None for the file's own channels. An animated GIF has its frames first."""
    with Image.open(BytesIO(content), formats=list(formats)) as image:
        if image.format == "PNG":
            return _png(image, content, mode, upright)
        if image.format == "GIF":
            frames = [_levels(frame, mode or "RGB") for frame in _gif_frames(image)]
            return frames[0] if len(frames) == 1 else np.stack(frames)
        if mode == "L":
            image.draft("L", None)  # A JPEG holds its gray levels apart from its colours.
        levels = _levels(_turned(image, upright), mode)
        return 255 - levels if (mode or image.mode) == "CMYK" else levels  # Pillow inverts the stored inks.


def _turned(image: Image.Image, upright: bool) -> Image.Image:
    return ImageOps.exif_transpose(image) if upright else image


def _levels(image: Image.Image, mode: str | None) -> _Array:
    return np.atleast_3d(np.asarray(image.convert(mode) if mode else image))


def _gif_frames(image: Image.Image) -> list[Image.Image]:
    """What is transparent shows the background colour."""
    count = getattr(image, "n_frames", 1) * image.width * image.height
    if Image.MAX_IMAGE_PIXELS is not None and count > 2 * Image.MAX_IMAGE_PIXELS:
        raise ValueError(f"its frames have {count:,} pixels, past the limit of twice PIL.Image.MAX_IMAGE_PIXELS")
    start = 3 * image.info.get("background", 0)
    palette = getattr(image, "global_palette", None)
    color = tuple(palette.palette[start : start + 3]) if palette else ()
    background = Image.new("RGBA", image.size, color or "black")
    return [Image.alpha_composite(background, frame.convert("RGBA")) for frame in ImageSequence.Iterator(image)]


def _png(image: Any, content: bytes, mode: str | None, upright: bool) -> _Array:
    layout = image.tile[0][3] if image.tile else None
    if layout in _LOW_BYTES:
        levels = _sixteen_bits(image, content, layout, upright)
    elif image.mode.startswith("I"):
        levels = _levels(_turned(image, upright), None).astype(np.uint16)
    elif mode is None:
        return _levels(_turned(image, upright), "L" if image.mode == "1" else None)
    else:
        is_gray = image.mode in ("1", "L", "LA")
        levels = _levels(_turned(image, upright), mode if is_gray else mode.replace("L", "RGB"))
    if mode is None:
        return levels
    count = 1 if levels.shape[-1] < 3 else 3
    colors, alpha = levels[..., :count], levels[..., count:]
    if count == 3 and mode.startswith("L"):
        colors = _png_gray(colors, _SRGB_GAMMA if "srgb" in image.info else image.info.get("gamma") or 1)
    elif count == 1 and mode.startswith("RGB"):
        colors = colors.repeat(3, -1)
    if not mode.endswith("A"):
        return colors
    return np.dstack([colors, alpha if alpha.size else np.full_like(colors[..., 0], np.iinfo(colors.dtype).max)])


def _sixteen_bits(image: Any, content: bytes, layout: str, upright: bool) -> _Array:
    with Image.open(BytesIO(content), formats=["PNG"]) as again:
        again.tile = [(*tile[:3], _LOW_BYTES[layout]) for tile in again.tile]  # type: ignore[misc]
        high, low = (np.asarray(_turned(each, upright)) for each in (image, again))
    if layout == "LA;16B":  # Both bytes of both channels fit in one reading.
        high, low = low[..., ::2], low[..., 1::2]
    return high.astype(np.uint16) << 8 | low


def _png_gray(colors: _Array, gamma: float) -> _Array:
    """Where the file gives a gamma that is not about 1, the colours are mixed as light and not as levels."""
    white = np.iinfo(colors.dtype).max
    if abs(gamma - 1) <= 0.05:
        gray = (colors @ _PNG_LUMA + (0 if colors.dtype == np.uint8 else 1 << 14)) >> 15
    else:
        light = (np.rint(white * (colors / white) ** (1 / gamma)).astype(int) @ _PNG_LUMA + (1 << 14)) >> 15
        is_gray = colors.min(-1) == colors.max(-1)
        gray = np.where(is_gray, colors[..., 0], np.rint(white * (light / white) ** gamma))
    levels: _Array = gray.astype(colors.dtype)[..., None]
    return levels
