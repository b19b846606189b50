"""Reads and writes image files. Video is not provided."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.io import image
from clorch.vision.io.image import (
    ImageReadMode,
    decode_gif,
    decode_image,
    decode_jpeg,
    decode_png,
    decode_webp,
    encode_jpeg,
    encode_png,
    read_file,
    read_image,
    write_file,
    write_jpeg,
    write_png,
)

__all__ = image.__all__

__getattr__ = _missing_names(__name__)
