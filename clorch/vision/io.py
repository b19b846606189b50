"""Reads image files into tensors, with Pillow."""

from __future__ import annotations

import enum
import os
from io import BytesIO

import numpy as np
from PIL import Image, ImageOps

import clorch
from clorch._core.missing import missing_names
from clorch._core.tensor import Tensor, on_host
from clorch.vision.transforms.functional import pil_to_tensor

__all__ = ["ImageReadMode", "decode_image", "read_file", "read_image"]

_Path = str | os.PathLike[str]
# Pillow knows many more, and hands some to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
# How Pillow fails on a damaged or oversized file.
_DAMAGED = (EOFError, OSError, SyntaxError, ValueError, Image.DecompressionBombError)


class ImageReadMode(enum.Enum):
    """The channels to convert to."""

    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = 4
    RGBA = RGB_ALPHA


def read_file(path: _Path) -> Tensor:
    """A file's bytes."""
    try:
        return clorch.from_numpy(np.fromfile(path, np.uint8))
    except OSError as error:
        raise RuntimeError(str(error)) from error


def decode_image(
    input: Tensor | _Path, mode: ImageReadMode | str = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """The JPEG, PNG, WebP or GIF image in a file or in a tensor of its bytes, with the channels first."""
    chosen = ImageReadMode[mode.upper()] if isinstance(mode, str) else mode
    if isinstance(input, Tensor) and (input.dtype is not clorch.uint8 or input.ndim != 1):
        raise RuntimeError(f"Expected one dimension of uint8, but got {input.ndim} of {input.dtype}")
    source = BytesIO(on_host(input).tobytes()) if isinstance(input, Tensor) else input
    try:
        with Image.open(source, formats=_FORMATS) as image:
            if getattr(image, "is_animated", False) and image.format == "GIF":
                raise RuntimeError("clorch does not decode animated GIFs")
            pil_mode = "RGB" if image.format == "GIF" else "L" if image.mode == "1" else image.mode
            if chosen is not ImageReadMode.UNCHANGED:
                pil_mode = ("L", "LA", "RGB", "RGBA")[chosen.value - 1]
            upright = ImageOps.exif_transpose(image) if apply_exif_orientation else image
            if image.mode.startswith("I"):
                return _sixteen_bit_gray(upright, chosen)
            return pil_to_tensor(upright.convert(pil_mode))
    except _DAMAGED as error:
        raise RuntimeError(f"Cannot decode the image as {', '.join(_FORMATS)}: {error}") from error


def _sixteen_bit_gray(image: Image.Image, mode: ImageReadMode) -> Tensor:
    """Pillow's conversions would clip it to 8 bits."""
    gray = np.asarray(image, np.uint16)
    colors = [gray] * (3 if mode.name.startswith("RGB") else 1)
    return clorch.from_numpy(np.stack([*colors, np.full_like(gray, 65535)] if "ALPHA" in mode.name else colors))


def read_image(
    path: _Path, mode: ImageReadMode | str = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """`decode_image` for a file."""
    return decode_image(path, mode, apply_exif_orientation)


__getattr__ = missing_names(__name__)
