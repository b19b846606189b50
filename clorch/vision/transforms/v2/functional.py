"""The functional transforms. Each picks a kernel by the type of its input, and the kernels are here by name too."""

# ruff: noqa: F401

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.transforms import _conversion
from clorch.vision.transforms import functional as _v1
from clorch.vision.transforms.functional import (
    InterpolationMode,
    get_image_size,
    pil_to_tensor,
    to_pil_image,
    to_tensor,
)
from clorch.vision.transforms.v2 import _color, _functions
from clorch.vision.transforms.v2._boxes import (
    clamp_bounding_boxes,
    clamp_keypoints,
    convert_bounding_box_format,
    sanitize_bounding_boxes,
    sanitize_keypoints,
)
from clorch.vision.transforms.v2._dispatch import family as _family
from clorch.vision.transforms.v2._dispatch import for_masks as _for_masks
from clorch.vision.transforms.v2._dispatch import is_pure_tensor, register_kernel
from clorch.vision.transforms.v2._dispatch import without_videos as _without_videos
from clorch.vision.transforms.v2._functions import (
    get_dimensions,
    get_num_channels,
    get_num_frames,
    get_size,
    resize_mask,
    to_image,
)
from clorch.vision.transforms.v2._moved_boxes import (
    affine_bounding_boxes,
    center_crop_bounding_boxes,
    crop_bounding_boxes,
    elastic_bounding_boxes,
    horizontal_flip_bounding_boxes,
    pad_bounding_boxes,
    perspective_bounding_boxes,
    resize_bounding_boxes,
    resized_crop_bounding_boxes,
    rotate_bounding_boxes,
    vertical_flip_bounding_boxes,
)
from clorch.vision.transforms.v2._points import (
    affine_keypoints,
    center_crop_keypoints,
    crop_keypoints,
    elastic_keypoints,
    horizontal_flip_keypoints,
    pad_keypoints,
    perspective_keypoints,
    resize_keypoints,
    resized_crop_keypoints,
    rotate_keypoints,
    vertical_flip_keypoints,
)

affine_mask = _for_masks(_v1.affine, "affine_mask")
center_crop_mask = _for_masks(_v1.center_crop, "center_crop_mask")
crop_mask = _for_masks(_v1.crop, "crop_mask")
elastic_mask = _for_masks(_v1.elastic_transform, "elastic_mask")
horizontal_flip_mask = _for_masks(_v1.hflip, "horizontal_flip_mask")
pad_mask = _for_masks(_v1.pad, "pad_mask")
perspective_mask = _for_masks(_functions.perspective, "perspective_mask")
resized_crop_mask = _for_masks(_functions.resized_crop, "resized_crop_mask")
rotate_mask = _for_masks(_functions.rotate, "rotate_mask")
vertical_flip_mask = _for_masks(_v1.vflip, "vertical_flip_mask")

affine, affine_image, affine_video = _family("affine", _v1.affine, affine_mask, affine_bounding_boxes, affine_keypoints)
center_crop, center_crop_image, center_crop_video = _family(
    "center_crop", _v1.center_crop, center_crop_mask, center_crop_bounding_boxes, center_crop_keypoints
)
crop, crop_image, crop_video = _family("crop", _v1.crop, crop_mask, crop_bounding_boxes, crop_keypoints)
elastic, elastic_image, elastic_video = _family(
    "elastic", _v1.elastic_transform, elastic_mask, elastic_bounding_boxes, elastic_keypoints
)
horizontal_flip, horizontal_flip_image, horizontal_flip_video = _family(
    "horizontal_flip", _v1.hflip, horizontal_flip_mask, horizontal_flip_bounding_boxes, horizontal_flip_keypoints
)
pad, pad_image, pad_video = _family("pad", _v1.pad, pad_mask, pad_bounding_boxes, pad_keypoints)
perspective, perspective_image, perspective_video = _family(
    "perspective", _functions.perspective, perspective_mask, perspective_bounding_boxes, perspective_keypoints
)
resize, resize_image, resize_video = _family(
    "resize", _functions.resize, resize_mask, resize_bounding_boxes, resize_keypoints
)
resized_crop, resized_crop_image, resized_crop_video = _family(
    "resized_crop", _functions.resized_crop, resized_crop_mask, resized_crop_bounding_boxes, resized_crop_keypoints
)
rotate, rotate_image, rotate_video = _family(
    "rotate", _functions.rotate, rotate_mask, rotate_bounding_boxes, rotate_keypoints
)
vertical_flip, vertical_flip_image, vertical_flip_video = _family(
    "vertical_flip", _v1.vflip, vertical_flip_mask, vertical_flip_bounding_boxes, vertical_flip_keypoints
)
to_dtype, to_dtype_image, to_dtype_video = _family("to_dtype", _conversion.to_dtype, *[_functions.cast_to] * 3)

adjust_brightness, adjust_brightness_image, adjust_brightness_video = _family(
    "adjust_brightness", _v1.adjust_brightness
)
adjust_contrast, adjust_contrast_image, adjust_contrast_video = _family("adjust_contrast", _color.adjust_contrast)
adjust_gamma, adjust_gamma_image, adjust_gamma_video = _family("adjust_gamma", _v1.adjust_gamma)
adjust_hue, adjust_hue_image, adjust_hue_video = _family("adjust_hue", _v1.adjust_hue)
adjust_saturation, adjust_saturation_image, adjust_saturation_video = _family(
    "adjust_saturation", _color.adjust_saturation
)
adjust_sharpness, adjust_sharpness_image, adjust_sharpness_video = _family("adjust_sharpness", _color.adjust_sharpness)
autocontrast, autocontrast_image, autocontrast_video = _family("autocontrast", _color.autocontrast)
equalize, equalize_image, equalize_video = _family("equalize", _color.equalize)
erase, erase_image, erase_video = _family("erase", _functions.erase)
five_crop, five_crop_image, five_crop_video = _family("five_crop", _v1.five_crop)
gaussian_blur, gaussian_blur_image, gaussian_blur_video = _family("gaussian_blur", _v1.gaussian_blur)
gaussian_noise, gaussian_noise_image, gaussian_noise_video = _family("gaussian_noise", _color.gaussian_noise)
invert, invert_image, invert_video = _family("invert", _v1.invert)
jpeg, jpeg_image, jpeg_video = _family("jpeg", _color.jpeg, first="image")
normalize, normalize_image, normalize_video = _family("normalize", _functions.normalize)
permute_channels, permute_channels_image, permute_channels_video = _family("permute_channels", _color.permute_channels)
posterize, posterize_image, posterize_video = _family("posterize", _color.posterize)
solarize, solarize_image, solarize_video = _family("solarize", _v1.solarize)
ten_crop, ten_crop_image, ten_crop_video = _family("ten_crop", _v1.ten_crop)
uniform_temporal_subsample, uniform_temporal_subsample_image, uniform_temporal_subsample_video = _family(
    "uniform_temporal_subsample", _functions.uniform_temporal_subsample
)

# As in torchvision, transforms leave the channels of a video as they are.
grayscale_to_rgb, grayscale_to_rgb_image = _without_videos(_family("grayscale_to_rgb", _color.grayscale_to_rgb))
rgb_to_grayscale, rgb_to_grayscale_image = _without_videos(_family("rgb_to_grayscale", _color.rgb_to_grayscale))

elastic_transform, hflip, vflip, to_grayscale = elastic, horizontal_flip, vertical_flip, rgb_to_grayscale
convert_image_dtype = _family("convert_image_dtype", _v1.convert_image_dtype, *[_functions.cast_to] * 3, first="image")[
    0
]
get_dimensions_image = get_dimensions_video = get_dimensions
get_image_num_channels = get_num_channels_image = get_num_channels_video = get_num_channels
get_num_frames_video = get_num_frames
get_size_bounding_boxes = get_size_image = get_size_keypoints = get_size_mask = get_size_video = get_size

__getattr__ = _missing_names(__name__)
