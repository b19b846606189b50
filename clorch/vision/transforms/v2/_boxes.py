"""The formats of boxes, and what keeps boxes and key points on their canvas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch.vision import tv_tensors
from clorch.vision.transforms.v2._dispatch import is_pure_tensor, plain
from clorch.vision.tv_tensors import BoundingBoxes, BoundingBoxFormat, KeyPoints

Format = BoundingBoxFormat | str
# The height and the width.
Canvas = Sequence[int]

XYXY, XYWH, CXCYWH = BoundingBoxFormat.XYXY, BoundingBoxFormat.XYWH, BoundingBoxFormat.CXCYWH


def upright(format: Format) -> BoundingBoxFormat:
    known = BoundingBoxFormat[format.upper()] if isinstance(format, str) else format
    if tv_tensors.is_rotated_bounding_format(known):
        raise NotImplementedError(
            f"clorch cannot transform rotated boxes, such as these in {known.value}. Pass their corners as KeyPoints"
        )
    return known


def as_floats(coordinates: Tensor) -> Tensor:
    return coordinates if coordinates.is_floating_point() else coordinates.float()


def to_corners(boxes: Tensor, format: Format) -> Tensor:
    """As XYXY."""
    if (format := upright(format)) is XYXY:
        return boxes
    place, sides = boxes[..., :2], boxes[..., 2:]
    if format is XYWH:
        return cat([place, place + sides], -1)
    return cat([place - sides / 2, place + sides / 2], -1).to(boxes.dtype)


def from_corners(corners: Tensor, format: Format) -> Tensor:
    if (format := upright(format)) is XYXY:
        return corners
    start, sides = corners[..., :2], corners[..., 2:] - corners[..., :2]
    if format is CXCYWH:
        start = (start * 2 + sides).div(2, rounding_mode=None if corners.is_floating_point() else "floor")
    return cat([start, sides], -1)


def _facts(inpt: Any, kind: type, **given: Any) -> list[Any]:
    """A plain tensor needs each fact to be given. One of `kind` has its own."""
    if not is_pure_tensor(inpt) and not isinstance(inpt, kind):
        raise TypeError(f"Expected a plain tensor or {kind.__name__}, but got {type(inpt).__name__}")
    if any((value is None) == is_pure_tensor(inpt) for value in given.values()):
        raise ValueError(f"Pass {' and '.join(given)} with a plain tensor, and not with {kind.__name__}")
    return [getattr(inpt, name) if value is None else value for name, value in given.items()]


def _like(result: Tensor, inpt: Tensor, **facts: Any) -> Any:
    return result if is_pure_tensor(inpt) else tv_tensors.wrap(result, like=inpt, **facts)


def convert_bounding_box_format(
    inpt: Tensor, old_format: Format | None = None, new_format: Format | None = None, inplace: bool = False
) -> Any:
    """`old_format` is for plain tensors."""
    if new_format is None:
        raise TypeError("convert_bounding_box_format needs new_format")
    old, new = upright(*_facts(inpt, BoundingBoxes, format=old_format)), upright(new_format)
    boxes = plain(inpt)
    if old is not new:
        converted = from_corners(to_corners(boxes, old), new)
        boxes = boxes.copy_(converted) if inplace else converted
    return _like(boxes, inpt, format=new)


def clamped(boxes: Tensor, format: Format, canvas_size: Canvas, clamping_mode: str | None) -> Tensor:
    """The two modes differ only for rotated boxes."""
    if clamping_mode not in ("soft", "hard", None):
        raise ValueError(f"clamping_mode should be 'soft', 'hard' or None, but it is {clamping_mode!r}")
    if clamping_mode is None:
        return boxes.clone()
    corners = to_corners(as_floats(boxes), format)
    inside = corners.clamp(min=0).minimum(corners.new_tensor([*canvas_size[::-1]] * 2))
    return from_corners(inside, format).to(boxes.dtype)


def clamp_bounding_boxes(
    inpt: Tensor, format: Format | None = None, canvas_size: Canvas | None = None, clamping_mode: str | None = "auto"
) -> Any:
    """Cut off what lies outside the canvas. "auto" takes the boxes' own mode."""
    known_format, canvas = _facts(inpt, BoundingBoxes, format=format, canvas_size=canvas_size)
    if clamping_mode == "auto":
        [clamping_mode] = _facts(inpt, BoundingBoxes, clamping_mode=None)
    return _like(clamped(plain(inpt), known_format, canvas, clamping_mode), inpt)


def clamp_keypoints(inpt: Tensor, canvas_size: Canvas | None = None) -> Any:
    """Move each point that is off the canvas to the nearest pixel on it."""
    [(height, width)], points = _facts(inpt, KeyPoints, canvas_size=canvas_size), plain(inpt)
    return _like(points.clamp(min=0).minimum(points.new_tensor([width - 1, height - 1])), inpt)


def sanitize_bounding_boxes(
    bounding_boxes: Tensor,
    format: Format | None = None,
    canvas_size: Canvas | None = None,
    min_size: float = 1.0,
    min_area: float = 1.0,
) -> tuple[Any, Tensor]:
    """The boxes that are large enough and lie wholly on the canvas, and a mask that says which they were."""
    known_format, (height, width) = _facts(bounding_boxes, BoundingBoxes, format=format, canvas_size=canvas_size)
    boxes = plain(bounding_boxes)
    corners = to_corners(boxes, known_format)
    sides = corners[:, 2:] - corners[:, :2]
    is_inside = ((corners >= 0) & (corners <= corners.new_tensor([width, height] * 2))).all(1)
    is_kept = is_inside & (sides >= min_size).all(1) & (sides[:, 0] * sides[:, 1] >= min_area)
    return _like(boxes[is_kept], bounding_boxes), is_kept


def sanitize_keypoints(key_points: Tensor, canvas_size: Canvas | None = None) -> tuple[Any, Tensor]:
    """The points, or groups of points, that lie wholly on the canvas, and a mask that says which they were."""
    [(height, width)], points = _facts(key_points, KeyPoints, canvas_size=canvas_size), plain(key_points)
    is_kept = ((points >= 0) & (points < points.new_tensor([width, height]))).flatten(1).all(1)
    return _like(points[is_kept], key_points), is_kept
