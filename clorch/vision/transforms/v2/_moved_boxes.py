"""Where each geometric transform takes boxes. A box that is turned or bent becomes the hull of its corners."""

from __future__ import annotations

from collections.abc import Sequence

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch.vision.transforms._distortion import Corners
from clorch.vision.transforms._geometry import Size
from clorch.vision.transforms.v2 import _points
from clorch.vision.transforms.v2._boxes import (
    XYWH,
    XYXY,
    Canvas,
    Format,
    as_floats,
    clamped,
    from_corners,
    to_corners,
    upright,
)
from clorch.vision.transforms.v2._dispatch import plain
from clorch.vision.transforms.v2._points import Placed


def _flipped(bounding_boxes: Tensor, format: Format, axis: int, length: int) -> Tensor:
    boxes: Tensor = plain(bounding_boxes)
    first, second, flipped = boxes[..., axis], boxes[..., axis + 2], boxes.clone()
    if upright(format) is XYXY:
        flipped[..., axis], flipped[..., axis + 2] = length - second, length - first
    else:
        flipped[..., axis] = length - (first + second if upright(format) is XYWH else first)
    return flipped


def horizontal_flip_bounding_boxes(bounding_boxes: Tensor, format: Format, canvas_size: Canvas) -> Tensor:
    return _flipped(bounding_boxes, format, 0, canvas_size[1])


def vertical_flip_bounding_boxes(bounding_boxes: Tensor, format: Format, canvas_size: Canvas) -> Tensor:
    return _flipped(bounding_boxes, format, 1, canvas_size[0])


def resize_bounding_boxes(
    bounding_boxes: Tensor,
    canvas_size: Canvas,
    size: Size | None,
    max_size: int | None = None,
    format: Format = XYXY,
    clamping_mode: str | None = "soft",
) -> Placed:
    """Only rotated boxes would need clamping after this."""
    upright(format)
    pairs, canvas = _points.resize_keypoints(plain(bounding_boxes).unflatten(-1, (2, 2)), size, canvas_size, max_size)
    return pairs.flatten(-2), canvas


def crop_bounding_boxes(
    bounding_boxes: Tensor,
    format: Format,
    top: int,
    left: int,
    height: int,
    width: int,
    clamping_mode: str | None = "soft",
) -> Placed:
    shift, boxes = [left, top] * 2 if upright(format) is XYXY else [left, top, 0, 0], plain(bounding_boxes)
    return clamped(boxes - boxes.new_tensor(shift), format, (height, width), clamping_mode), (height, width)


def pad_bounding_boxes(
    bounding_boxes: Tensor,
    format: Format,
    canvas_size: Canvas,
    padding: Size,
    padding_mode: str = "constant",
    clamping_mode: str | None = "soft",
) -> Placed:
    window = _points.padding_as_crop(canvas_size, padding, padding_mode)
    return crop_bounding_boxes(bounding_boxes, format, *window, clamping_mode)


def center_crop_bounding_boxes(
    bounding_boxes: Tensor, format: Format, canvas_size: Canvas, output_size: Size, clamping_mode: str | None = "soft"
) -> Placed:
    return crop_bounding_boxes(bounding_boxes, format, *_points.middle_as_crop(canvas_size, output_size), clamping_mode)


def resized_crop_bounding_boxes(
    bounding_boxes: Tensor,
    format: Format,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    clamping_mode: str | None = "soft",
) -> Placed:
    return resize_bounding_boxes(
        *crop_bounding_boxes(bounding_boxes, format, top, left, height, width, clamping_mode), size
    )


def _four_corners(boxes: Tensor, format: Format) -> Tensor:
    """Of shape (..., 4, 2)."""
    return as_floats(to_corners(boxes, format))[..., [0, 1, 2, 1, 2, 3, 0, 3]].unflatten(-1, (4, 2))


def _hull(corners: Tensor) -> Tensor:
    return cat([corners.amin(-2), corners.amax(-2)], -1)


def _placed(hull: Tensor, format: Format, canvas_size: Canvas, clamping_mode: str | None) -> Tensor:
    return from_corners(clamped(hull, XYXY, canvas_size, clamping_mode), format)


def affine_bounding_boxes(
    bounding_boxes: Tensor,
    format: Format,
    canvas_size: Canvas,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    center: Sequence[float] | None = None,
    clamping_mode: str | None = "soft",
) -> Tensor:
    corners = _four_corners(as_floats(plain(bounding_boxes)), format)
    moved, _ = _points.affine_keypoints(corners, canvas_size, angle, translate, scale, shear, center)
    return _placed(_hull(moved), format, canvas_size, clamping_mode).to(bounding_boxes.dtype)


def rotate_bounding_boxes(
    bounding_boxes: Tensor,
    format: Format,
    canvas_size: Canvas,
    angle: float,
    expand: bool = False,
    center: Sequence[float] | None = None,
    clamping_mode: str | None = "soft",
) -> Placed:
    corners = _four_corners(as_floats(plain(bounding_boxes)), format)
    moved, canvas = _points.rotate_keypoints(corners, canvas_size, angle, expand, center)
    return _placed(_hull(moved), format, canvas, clamping_mode).to(bounding_boxes.dtype), canvas


def perspective_bounding_boxes(
    bounding_boxes: Tensor,
    format: Format,
    canvas_size: Canvas,
    startpoints: Corners | None,
    endpoints: Corners | None,
    coefficients: Sequence[float] | None = None,
    clamping_mode: str | None = "soft",
) -> Tensor:
    corners = _four_corners(plain(bounding_boxes), format)
    moved = _points.perspective_keypoints(corners, canvas_size, startpoints, endpoints, coefficients)
    return _placed(_hull(moved), format, canvas_size, clamping_mode).to(bounding_boxes.dtype)


def elastic_bounding_boxes(
    bounding_boxes: Tensor,
    format: Format,
    canvas_size: Canvas,
    displacement: Tensor,
    clamping_mode: str | None = "soft",
) -> Tensor:
    moved = _points.elastic_keypoints(_four_corners(plain(bounding_boxes), format).ceil(), canvas_size, displacement)
    return _placed(_hull(moved).to(bounding_boxes.dtype), format, canvas_size, clamping_mode)
