"""Areas, overlaps and formats of boxes. Unless a format is given, a box is (left, top, right, bottom)."""

from __future__ import annotations

from collections.abc import Sequence

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import arange, zeros
from clorch._operators.joining import stack
from clorch._runtime.ir import dtypes
from clorch.vision.ops import _overlaps
from clorch.vision.ops._box_convert import ROTATED, UPRIGHT
from clorch.vision.ops._suppression import batched_nms, nms
from clorch.vision.ops._utils import _upcast, in_one_float_dtype

__all__ = [
    "batched_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "clip_boxes_to_image",
    "complete_box_iou",
    "distance_box_iou",
    "generalized_box_iou",
    "masks_to_boxes",
    "nms",
    "remove_small_boxes",
]


def remove_small_boxes(boxes: Tensor, min_size: float) -> Tensor:
    """The indices of the boxes that have no side shorter than `min_size`."""
    return (_overlaps.sides_of(boxes[..., :4]) >= min_size).all(-1).nonzero(as_tuple=True)[0]


def clip_boxes_to_image(boxes: Tensor, size: Sequence[int]) -> Tensor:
    """The boxes, cut to an image whose `size` is (height, width)."""
    height, width = size
    return stack([boxes[..., 0::2].clamp(0, width), boxes[..., 1::2].clamp(0, height)], -1).reshape(boxes.shape)


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Convert among "xyxy", "xywh" and "cxcywh", or among the rotated formats "xywhr", "cxcywhr" and "xyxyxyxy"."""
    known = [*UPRIGHT, *ROTATED]
    if in_fmt not in known or out_fmt not in known:
        raise ValueError(f"Unsupported conversion from {in_fmt!r} to {out_fmt!r}: the box formats are {known}")
    family = UPRIGHT if in_fmt in UPRIGHT else ROTATED
    if out_fmt not in family:
        raise NotImplementedError(f"Cannot convert from {in_fmt!r} to {out_fmt!r}, since only one of them is rotated")
    return boxes.clone() if in_fmt == out_fmt else family[out_fmt][1](family[in_fmt][0](boxes))


def box_area(boxes: Tensor, fmt: str = "xyxy") -> Tensor:
    """Each upright box's area."""
    if fmt not in UPRIGHT:
        raise ValueError(f"Unsupported format {fmt!r}: box_area() takes {list(UPRIGHT)}")
    boxes = _upcast(boxes)
    if fmt == "xyxy":
        return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
    return boxes[..., 2] * boxes[..., 3]


def _every_pair(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    return boxes1[..., None, :], boxes2[..., None, :, :]


def _area_within(sides: Tensor) -> Tensor:
    width, height = _upcast(sides).clamp(min=0).unbind(-1)
    return width * height


def _box_inter_union(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> tuple[Tensor, Tensor]:
    both = box_area(boxes1, fmt)[..., None] + box_area(boxes2, fmt)[..., None, :]
    corners = (UPRIGHT[fmt][0](boxes) for boxes in (boxes1, boxes2))
    shared = _area_within(_overlaps.shared_sides(*_every_pair(*corners)))
    return shared, both - shared


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """Intersection over union for every pair, as [..., N, M]. Rotated boxes have no batch and no gradient."""
    if fmt in UPRIGHT:
        shared, union = _box_inter_union(boxes1, boxes2, fmt)
        return shared / union
    first, second = (box_convert(boxes, fmt, "cxcywhr") for boxes in (boxes1, boxes2))
    if first.shape[1:] != (5,) or second.shape[1:] != (5,):
        raise RuntimeError(f"box_iou() needs two matrices of rotated boxes, but got {boxes1.shape} and {boxes2.shape}")
    return _overlaps.rotated_iou(*in_one_float_dtype("box_iou", boxes1=first, boxes2=second)).float()


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """For every pair, the IoU less the share of their hull that neither covers (Rezatofighi et al., 2019)."""
    shared, union = _box_inter_union(boxes1, boxes2)
    hull = _area_within(_overlaps.hull_sides(*_every_pair(boxes1, boxes2)))
    return shared / union - (hull - union) / hull


def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """For every pair, the IoU less a penalty for the distance between their centres."""
    boxes1, boxes2 = _upcast(boxes1), _upcast(boxes2)
    return box_iou(boxes1, boxes2) - _overlaps.distance_penalty(*_every_pair(boxes1, boxes2), eps)


def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """For every pair, the distance IoU less a penalty for a difference in shape."""
    boxes1, boxes2 = _upcast(boxes1), _upcast(boxes2)
    iou, pairs = box_iou(boxes1, boxes2), _every_pair(boxes1, boxes2)
    return iou - _overlaps.distance_penalty(*pairs, eps) - _overlaps.aspect_penalty(*pairs, iou, eps)


def _extent(is_covered: Tensor) -> tuple[Tensor, Tensor]:
    places = arange(is_covered.size(1), device=is_covered.device)
    last = places.where(is_covered, 0).amax(1)
    return places.where(is_covered, last[:, None]).amin(1), last


def masks_to_boxes(masks: Tensor) -> Tensor:
    """The box through the outermost pixels of each mask in [N, H, W]. An empty mask's is all zeros."""
    if not masks.numel():
        return zeros(0, 4, dtype=dtypes.float32, device=masks.device)
    if masks.ndim != 3:
        raise ValueError(f"masks_to_boxes() needs masks of size [N, H, W], but got {list(masks.shape)}")
    is_set = masks.bool()
    (left, right), (top, bottom) = _extent(is_set.any(1)), _extent(is_set.any(2))
    return stack([left, top, right, bottom], 1).float()
