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
from clorch.vision.transforms._distortion import elastic_transform, perspective
from clorch.vision.transforms._geometry import (
    InterpolationMode,
    center_crop,
    crop,
    five_crop,
    hflip,
    pad,
    resize,
    resized_crop,
    ten_crop,
    vflip,
)
from clorch.vision.transforms._geometry import pil_filter as _pil_filter
from clorch.vision.transforms._pixels import get_dimensions, get_image_num_channels, get_image_size
from clorch.vision.transforms._tones import (
    adjust_gamma,
    adjust_sharpness,
    autocontrast,
    equalize,
    invert,
    posterize,
    solarize,
)
from clorch.vision.transforms._warping import affine, rotate

__all__ = [
    "InterpolationMode",
    "adjust_brightness",
    "adjust_contrast",
    "adjust_gamma",
    "adjust_hue",
    "adjust_saturation",
    "adjust_sharpness",
    "affine",
    "autocontrast",
    "center_crop",
    "convert_image_dtype",
    "crop",
    "elastic_transform",
    "equalize",
    "erase",
    "five_crop",
    "gaussian_blur",
    "get_dimensions",
    "get_image_num_channels",
    "get_image_size",
    "hflip",
    "invert",
    "normalize",
    "pad",
    "perspective",
    "pil_to_tensor",
    "posterize",
    "resize",
    "resized_crop",
    "rgb_to_grayscale",
    "rotate",
    "solarize",
    "ten_crop",
    "to_grayscale",
    "to_pil_image",
    "to_tensor",
    "vflip",
]

pil_modes_mapping = {mode: int(_pil_filter(mode)) for mode in InterpolationMode}

__getattr__ = _missing_names(__name__)
