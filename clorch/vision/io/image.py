"""Reads and writes image files, with Pillow."""

from __future__ import annotations

import enum
import os
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host
from clorch._operators.construction import from_numpy
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.devices import DeviceLike
from clorch.vision.io._decoding import FORMATS, decoded
from clorch.vision.transforms._conversion import to_pil_image
from clorch.vision.transforms._pixels import as_tensor

__all__ = [
    "ImageReadMode",
    "decode_gif",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "decode_webp",
    "encode_jpeg",
    "encode_png",
    "read_file",
    "read_image",
    "write_file",
    "write_jpeg",
    "write_png",
]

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
    return _decoded(input if isinstance(input, Tensor) else read_file(input), FORMATS, mode, apply_exif_orientation)


def _bytes_of(data: Tensor) -> bytes:
    if not isinstance(data, Tensor) or data.dtype is not dtypes.uint8 or data.ndim != 1:
        found = f"{data.ndim} of {data.dtype}" if isinstance(data, Tensor) else type(data).__name__
        raise RuntimeError(f"Expected a tensor with one dimension of uint8, but got {found}")
    return bytes(on_host(data).tobytes())


def _decoded(data: Tensor, formats: Sequence[str], mode: ImageReadMode | str, upright: bool) -> Tensor:
    chosen = ImageReadMode[mode.upper()] if isinstance(mode, str) else mode
    try:
        levels = decoded(_bytes_of(data), formats, _PILLOW_MODES[chosen.value], upright)
    except _DAMAGED as error:
        raise RuntimeError(f"Cannot decode the image as {', '.join(formats)}: {error}") from error
    return as_tensor(np.moveaxis(levels, -1, -3).copy())


def read_image(
    path: _Path, mode: ImageReadMode | str = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """`decode_image` for a file."""
    return decode_image(path, mode, apply_exif_orientation)


def decode_jpeg(
    input: Tensor | list[Tensor],
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    device: DeviceLike = "cpu",
    apply_exif_orientation: bool = False,
) -> Any:
    """One image or a list of them. They are decoded on the CPU, and then moved to `device`."""
    if isinstance(input, list):
        return [decode_jpeg(each, mode, device, apply_exif_orientation) for each in input]
    return _decoded(input, ["JPEG"], mode, apply_exif_orientation).to(device)


def decode_png(
    input: Tensor, mode: ImageReadMode | str = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    return _decoded(input, ["PNG"], mode, apply_exif_orientation)


def decode_webp(input: Tensor, mode: ImageReadMode | str = ImageReadMode.UNCHANGED) -> Tensor:
    return _decoded(input, ["WEBP"], mode, False)


def decode_gif(input: Tensor) -> Tensor:
    return _decoded(input, ["GIF"], ImageReadMode.UNCHANGED, False)


def _encoded(image: Tensor, format: str, **options: int) -> Tensor:
    if image.dtype is not dtypes.uint8 or image.ndim != 3 or len(image) not in (1, 3):
        raise RuntimeError(f"Expected uint8 of shape (1 or 3, H, W), but got {image.dtype} of {list(image.shape)}")
    to_pil_image(image).save(file := BytesIO(), format, **options)
    return from_numpy(np.frombuffer(file.getvalue(), np.uint8).copy())


def encode_jpeg(input: Tensor | list[Tensor], quality: int = 75) -> Any:
    """The bytes of a JPEG file, for one image or for each of a list."""
    if not 1 <= quality <= 100:
        raise ValueError(f"quality must lie between 1 and 100, but it is {quality}")
    if isinstance(input, list):
        return [encode_jpeg(each, quality) for each in input]
    return _encoded(input, "JPEG", quality=quality).to(input.device)


def encode_png(input: Tensor, compression_level: int = 6) -> Tensor:
    """The bytes of a PNG file."""
    if not 0 <= compression_level <= 9:
        raise RuntimeError(f"compression_level must lie between 0 and 9, but it is {compression_level}")
    return _encoded(input, "PNG", compress_level=compression_level)


def write_file(filename: _Path, data: Tensor) -> None:
    try:
        Path(filename).write_bytes(_bytes_of(data))
    except OSError as error:
        raise RuntimeError(str(error)) from error


def write_jpeg(input: Tensor, filename: _Path, quality: int = 75) -> None:
    write_file(filename, encode_jpeg(input, quality))


def write_png(input: Tensor, filename: _Path, compression_level: int = 6) -> None:
    write_file(filename, encode_png(input, compression_level))


__getattr__ = missing_names(__name__)
