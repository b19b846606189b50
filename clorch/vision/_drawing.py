"""Draws boxes, masks and key points on an image, and shows optical flow as colours."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import ImageColor, ImageDraw, ImageFont
from PIL.Image import Image

from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch._runtime.ir import dtypes
from clorch.vision.transforms.functional import convert_image_dtype, pil_to_tensor, to_pil_image

Color = str | tuple[int, ...]
Colors = Color | list[Color] | None

# The colour of object `i` is `i` times these, modulo 255.
_PALETTE_STEPS = (2**25 - 1, 2**15 - 1, 2**21 - 1)
_FILL_OPACITY = 100
_DASH = 5
# The colour wheel of Baker and others (2011): each corner, and the steps from it to the next.
_WHEEL = {(1, 0, 0): 15, (1, 1, 0): 6, (0, 1, 0): 4, (0, 1, 1): 11, (0, 0, 1): 13, (1, 0, 1): 6}


def _require_image(image: Tensor, channels: tuple[int, ...]) -> None:
    if not isinstance(image, Tensor):
        raise TypeError(f"image should be a tensor, but got {type(image).__name__}")
    if image.dtype is not dtypes.uint8 and not image.is_floating_point():
        raise ValueError(f"The image must hold uint8 or floats, but it has {image.dtype}")
    if image.ndim != 3 or len(image) not in channels:
        raise ValueError(f"Pass one image of shape ({' or '.join(map(str, channels))}, H, W), not {list(image.shape)}")


def _canvas(image: Tensor) -> Image:
    return to_pil_image(convert_image_dtype(image.detach(), dtypes.uint8)).convert("RGB")


def _like(image: Tensor, canvas: Image) -> Tensor:
    return convert_image_dtype(pil_to_tensor(canvas), image.dtype)


def _colors(given: Colors, count: int) -> list[tuple[int, ...]]:
    """At least one for each of `count` objects."""
    if given is None:
        return [tuple(index * step % 255 for step in _PALETTE_STEPS) for index in range(count)]
    if not isinstance(given, list | str | tuple) or (isinstance(given, tuple) and len(given) != 3):
        raise ValueError(f"A colour is a name or a tuple (R, G, B), and several go in a list, but got {given!r}")
    colors = given if isinstance(given, list) else [given] * count
    if len(colors) < count:
        raise ValueError(f"There are {count} objects, but only {len(colors)} colours")
    return [ImageColor.getrgb(color) if isinstance(color, str) else tuple(color) for color in colors]


def _draw_turned_box(draw: Any, box: list[int], inside: Color | None, outline: Color, width: int) -> None:
    """Its first edge is dashed, to show which way is up."""
    corners = np.reshape(box, (4, 2))
    start, edge = corners[0], corners[1] - corners[0]
    length = math.hypot(*edge)
    for along in range(0, math.ceil(length), 2 * _DASH):
        ends = (start + edge * (min(reach, length) / length) for reach in (along, along + _DASH))
        draw.line([tuple(end) for end in ends], outline, width)
    for first in (1, 2, 3):
        draw.line(corners[[first, (first + 1) % 4]].ravel().tolist(), outline, width)
    draw.polygon(box, inside, None, 0)


def draw_bounding_boxes(
    image: Tensor,
    boxes: Tensor,
    labels: Sequence[str] | None = None,
    colors: Colors = None,
    fill: bool | None = False,
    width: int = 1,
    font: str | None = None,
    font_size: int | None = None,
    label_colors: Colors = None,
    label_background_colors: Colors = None,
    fill_labels: bool = False,
) -> Tensor:
    """A copy of the image with boxes on it. Each is (left, top, right, bottom), or the x and y of four corners."""
    _require_image(image, (1, 3))
    if boxes.ndim != 2 or boxes.shape[1] not in (4, 8):
        raise ValueError(f"boxes should have the shape (N, 4) or (N, 8), but has {list(boxes.shape)}")
    rows, count = boxes.tolist(), len(boxes)
    if boxes.shape[1] == 4 and any(left > right or top > bottom for left, top, right, bottom in rows):
        raise ValueError("Boxes must be (left, top, right, bottom). torchvision.ops.box_convert changes their format")
    if not count:
        warnings.warn("There are no boxes, so nothing was drawn", stacklevel=2)
        return image
    if labels is not None and len(labels) != count:
        raise ValueError(f"There are {count} boxes, but {len(labels)} labels")
    if font is None and font_size is not None:
        warnings.warn("font_size has no effect unless font is given", stacklevel=2)
    typeface = ImageFont.load_default() if font is None else ImageFont.truetype(font, font_size or 10)
    outlines = _colors(colors, count)
    inks = _colors(label_colors or "black", count) if label_colors or fill_labels else outlines
    backgrounds = _colors(label_background_colors, count) if label_background_colors else outlines
    draw = ImageDraw.Draw(canvas := _canvas(image), "RGBA" if fill else None)
    for index, row in enumerate(rows):
        box, inside = list(map(int, row)), (*outlines[index], _FILL_OPACITY) if fill else None
        if len(box) == 4:
            draw.rectangle(box, inside, outlines[index], width)
        else:
            _draw_turned_box(draw, box, inside, outlines[index], width)
        if labels is not None and labels[index] is not None:
            corner = box[0] + width + 1, box[1] + width + 1
            if fill_labels:
                left, top, right, bottom = draw.textbbox(corner, labels[index], typeface)
                draw.rectangle((left - 1, top - 1, right + 1, bottom + 1), backgrounds[index])
            draw.text(corner, labels[index], inks[index], typeface)
    return _like(image, canvas)


def draw_segmentation_masks(image: Tensor, masks: Tensor, alpha: float = 0.8, colors: Colors = None) -> Tensor:
    """A copy of the image, tinted where each of the boolean `masks` is set, and darkened where they overlap."""
    _require_image(image, (3,))
    if masks.dtype is not dtypes.bool or masks.ndim not in (2, 3) or masks.shape[-2:] != image.shape[-2:]:
        raise ValueError(
            f"masks must be booleans of shape (N, H, W) or (H, W), for an image of {list(image.shape[-2:])}, "
            f"but got {masks.dtype} of {list(masks.shape)}"
        )
    layers, image = (masks[None] if masks.ndim == 2 else masks).numpy(force=True), image.detach()
    if not len(layers):
        warnings.warn("There are no masks, so nothing was drawn", stacklevel=2)
        return image
    palette = np.array([*_colors(colors, len(layers))[: len(layers)], (0, 0, 0)], np.uint8)
    depth = layers.sum(0)
    tints = tensor(palette[np.where(depth > 1, -1, layers.argmax(0))].transpose(2, 0, 1), device=image.device)
    tints = tints.to(image.dtype) / 255 if image.is_floating_point() else tints
    painted = tints.where(tensor(depth > 0, device=image.device), image)
    return (image * (1 - alpha) + painted * alpha).to(image.dtype)


def draw_keypoints(
    image: Tensor,
    keypoints: Tensor,
    connectivity: Sequence[tuple[int, int]] | None = None,
    colors: Color | None = None,
    radius: int = 2,
    width: int = 3,
    visibility: Tensor | None = None,
) -> Tensor:
    """A copy of the image with the points of shape (objects, K, 2) on it, and white lines for `connectivity`."""
    _require_image(image, (3,))
    if keypoints.ndim != 3 or keypoints.shape[2] != 2:
        raise ValueError(f"keypoints should have the shape (objects, K, 2), but has {list(keypoints.shape)}")
    shape = keypoints.shape[:2]
    if visibility is not None and visibility.shape not in (shape, (*shape, 1)):
        raise ValueError(f"visibility should have the shape {list(shape)}, but has {list(visibility.shape)}")
    shown = np.ones(shape, bool) if visibility is None else visibility.bool().numpy(force=True).reshape(shape)
    draw = ImageDraw.Draw(canvas := _canvas(image))
    for points, is_shown in zip(keypoints.long().tolist(), shown, strict=True):
        for x, y in (point for point, wanted in zip(points, is_shown, strict=True) if wanted):
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), colors, None, 0)
        for start, end in connectivity or ():
            if is_shown[start] and is_shown[end]:
                draw.line((*points[start], *points[end]), width=width)
    return _like(image, canvas)


def _color_wheel() -> Any:
    corners, arcs = np.array(list(_WHEEL)), []
    for start, end, steps in zip(corners, np.roll(corners, -1, 0), _WHEEL.values(), strict=True):
        arcs.append(255 * start + (end - start) * (255 * np.arange(steps) // steps)[:, None])
    return np.concatenate(arcs).astype(np.float32) / 255


def flow_to_image(flow: Tensor) -> Tensor:
    """Bytes whose hue shows the direction of a flow of shape (..., 2, H, W), and whose saturation shows its speed."""
    if flow.dtype is not dtypes.float32 or flow.ndim not in (3, 4) or flow.shape[-3] != 2:
        raise ValueError(f"flow must be float32 of (2, H, W) or (N, 2, H, W), not {flow.dtype} of {list(flow.shape)}")
    moves, wheel = np.moveaxis(flow.numpy(force=True), -3, 0), _color_wheel()
    across, down = moves / (np.sqrt((moves**2).sum(0)).max() + np.finfo(np.float32).eps)
    place = (np.arctan2(-down, -across) / math.pi + 1) / 2 * (len(wheel) - 1)
    before, past = np.floor(place).astype(int), (place - np.floor(place))[..., None]
    hues = (1 - past) * wheel[before] + past * wheel[(before + 1) % len(wheel)]
    levels = np.floor(255 * (1 - np.sqrt(across**2 + down**2)[..., None] * (1 - hues))).astype(np.uint8)
    return tensor(np.ascontiguousarray(np.moveaxis(levels, -1, -3)), device=flow.device)
