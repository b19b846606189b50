"""Reads image files into tensors, with Pillow."""

from __future__ import annotations

import enum
import os

import numpy as np
from PIL import Image

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host
from clorch._operators.construction import from_numpy
from clorch._runtime.ir import dtypes
from clorch.vision._decoding import FORMATS, decoded
from clorch.vision.transforms._pixels import as_tensor

__all__ = ["ImageReadMode", "decode_image", "read_file", "read_image"]

_Path = str | os.PathLike[str]
_PILLOW_MODES = (None, "L", "LA", "RGB", "RGBA")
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
        return from_numpy(np.fromfile(path, np.uint8))
    except OSError as error:
        raise RuntimeError(str(error)) from error


def decode_image(
    input: Tensor | _Path, mode: ImageReadMode | str = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """The JPEG, PNG, WebP or GIF image in a file or in a tensor of its bytes, as (C, H, W) or (frames, C, H, W)."""
    chosen = ImageReadMode[mode.upper()] if isinstance(mode, str) else mode
    if isinstance(input, Tensor) and (input.dtype is not dtypes.uint8 or input.ndim != 1):
        raise RuntimeError(f"Expected one dimension of uint8, but got {input.ndim} of {input.dtype}")
    content = on_host(input if isinstance(input, Tensor) else read_file(input)).tobytes()
    try:
        levels = decoded(content, _PILLOW_MODES[chosen.value], apply_exif_orientation)
    except _DAMAGED as error:
        raise RuntimeError(f"Cannot decode the image as {', '.join(FORMATS)}: {error}") from error
    return as_tensor(np.moveaxis(levels, -1, -3).copy())


def read_image(
    path: _Path, mode: ImageReadMode | str = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """`decode_image` for a file."""
    return decode_image(path, mode, apply_exif_orientation)


__getattr__ = missing_names(__name__)
