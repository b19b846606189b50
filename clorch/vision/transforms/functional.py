"""Transforms as functions, with no randomness. An image is a PIL image or a tensor of shape (..., C, H, W)."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.transforms._color import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
    erase,
    gaussian_blur,
    rgb_to_grayscale,
    to_grayscale,
)
from clorch.vision.transforms._conversion import convert_image_dtype, normalize, pil_to_tensor, to_pil_image, to_tensor
from clorch.vision.transforms._geometry import (
    InterpolationMode,
    center_crop,
    crop,
    hflip,
    pad,
    resize,
    resized_crop,
    vflip,
)
from clorch.vision.transforms._pixels import get_dimensions, get_image_num_channels, get_image_size
from clorch.vision.transforms._warping import affine, rotate

__all__ = [
    "InterpolationMode",
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "affine",
    "center_crop",
    "convert_image_dtype",
    "crop",
    "erase",
    "gaussian_blur",
    "get_dimensions",
    "get_image_num_channels",
    "get_image_size",
    "hflip",
    "normalize",
    "pad",
    "pil_to_tensor",
    "resize",
    "resized_crop",
    "rgb_to_grayscale",
    "rotate",
    "to_grayscale",
    "to_pil_image",
    "to_tensor",
    "vflip",
]

__getattr__ = _missing_names(__name__)
