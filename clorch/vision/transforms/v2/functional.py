"""The functional transforms, with the names that v2 adds."""

# ruff: noqa: F401

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.transforms import _conversion
from clorch.vision.transforms import functional as _v1
from clorch.vision.transforms._image import for_images as _for_images
from clorch.vision.transforms.functional import (
    InterpolationMode,
    get_dimensions,
    get_image_num_channels,
    get_image_size,
    pil_to_tensor,
    to_pil_image,
    to_tensor,
)
from clorch.vision.transforms.v2 import _functions
from clorch.vision.transforms.v2._functions import get_size, to_image

adjust_brightness = _for_images(_v1.adjust_brightness)
adjust_contrast = _for_images(_v1.adjust_contrast)
adjust_hue = _for_images(_v1.adjust_hue)
adjust_saturation = _for_images(_v1.adjust_saturation)
affine = _for_images(_v1.affine)
center_crop = _for_images(_v1.center_crop)
convert_image_dtype = _for_images(_v1.convert_image_dtype)
crop = _for_images(_v1.crop)
erase = _for_images(_v1.erase)
gaussian_blur = _for_images(_v1.gaussian_blur)
hflip = _for_images(_v1.hflip)
normalize = _for_images(_functions.normalize)
pad = _for_images(_v1.pad)
resize = _for_images(_functions.resize)
resized_crop = _for_images(_functions.resized_crop)
rgb_to_grayscale = _for_images(_functions.rgb_to_grayscale)
rotate = _for_images(_functions.rotate)
to_dtype = _for_images(_conversion.to_dtype)
vflip = _for_images(_v1.vflip)

__all__ = ["get_num_channels", "get_size", "horizontal_flip", "to_dtype", "to_image", "vertical_flip"]
__all__ += _v1.__all__

horizontal_flip, vertical_flip, get_num_channels = hflip, vflip, get_image_num_channels
to_grayscale = rgb_to_grayscale

__getattr__ = _missing_names(__name__)
