"""Conversions between the ways to write a box. Angles are in degrees, anticlockwise as an image is shown."""

from __future__ import annotations

import functools
from collections.abc import Callable

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import stack

Conversion = Callable[[Tensor], Tensor]


def _box_cxcywh_to_xyxy(boxes: Tensor) -> Tensor:
    x, y, width, height = boxes.unbind(-1)
    return stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2], -1)


def _box_xyxy_to_cxcywh(boxes: Tensor) -> Tensor:
    left, top, right, bottom = boxes.unbind(-1)
    return stack([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top], -1)


def _box_xywh_to_xyxy(boxes: Tensor) -> Tensor:
    left, top, width, height = boxes.unbind(-1)
    return stack([left, top, left + width, top + height], -1)


def _box_xyxy_to_xywh(boxes: Tensor) -> Tensor:
    left, top, right, bottom = boxes.unbind(-1)
    return stack([left, top, right - left, bottom - top], -1)


def _keeping_dtype(convert: Conversion) -> Conversion:
    """Integer boxes are converted as floats, and rounded."""

    @functools.wraps(convert)
    def converted(boxes: Tensor) -> Tensor:
        return convert(boxes) if boxes.is_floating_point() else convert(boxes.float()).round().to(boxes.dtype)

    return converted


def _moved_along_diagonal(boxes: Tensor, share: float) -> Tensor:
    x, y, width, height, angle = boxes.unbind(-1)
    cos, sin = angle.deg2rad().cos(), angle.deg2rad().sin()
    across, down = width * share, height * share
    return stack([x + across * cos + down * sin, y - across * sin + down * cos, width, height, angle], -1)


@_keeping_dtype
def _box_cxcywhr_to_xywhr(boxes: Tensor) -> Tensor:
    return _moved_along_diagonal(boxes, -0.5)


@_keeping_dtype
def _box_xywhr_to_cxcywhr(boxes: Tensor) -> Tensor:
    return _moved_along_diagonal(boxes, 0.5)


@_keeping_dtype
def _box_xywhr_to_xyxyxyxy(boxes: Tensor) -> Tensor:
    x, y, width, height, angle = boxes.unbind(-1)
    cos, sin = angle.deg2rad().cos(), angle.deg2rad().sin()
    next_x, next_y, side_x, side_y = x + width * cos, y - width * sin, height * sin, height * cos
    return stack([x, y, next_x, next_y, next_x + side_x, next_y + side_y, x + side_x, y + side_y], -1)


@_keeping_dtype
def _box_xyxyxyxy_to_xywhr(boxes: Tensor) -> Tensor:
    x, y, second_x, second_y, third_x, third_y, _, _ = boxes.unbind(-1)
    width, height = (second_x - x).hypot(second_y - y), (third_x - second_x).hypot(third_y - second_y)
    return stack([x, y, width, height, (y - second_y).atan2(second_x - x).rad2deg()], -1)


def _unchanged(boxes: Tensor) -> Tensor:
    return boxes


# For each format, the conversions to and from its family's first.
UPRIGHT: dict[str, tuple[Conversion, Conversion]] = {
    "xyxy": (_unchanged, _unchanged),
    "xywh": (_box_xywh_to_xyxy, _box_xyxy_to_xywh),
    "cxcywh": (_box_cxcywh_to_xyxy, _box_xyxy_to_cxcywh),
}
ROTATED: dict[str, tuple[Conversion, Conversion]] = {
    "xywhr": (_unchanged, _unchanged),
    "cxcywhr": (_box_cxcywhr_to_xywhr, _box_xywhr_to_cxcywhr),
    "xyxyxyxy": (_box_xyxyxyxy_to_xywhr, _box_xywhr_to_xyxyxyxy),
}
