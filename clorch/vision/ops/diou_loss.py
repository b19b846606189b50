"""The distance IoU loss (Zheng et al., 2019)."""

from __future__ import annotations

from clorch._core.tensor.base import Tensor
from clorch.vision.ops._overlaps import distance_penalty, paired_intersection_and_union
from clorch.vision.ops._utils import _upcast_non_float, reduced_over_boxes


def _diou_iou_loss(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> tuple[Tensor, Tensor]:
    shared, union = paired_intersection_and_union(boxes1, boxes2)
    iou = shared / (union + eps)
    return 1 - iou + distance_penalty(boxes1, boxes2, eps), iou


def distance_box_iou_loss(boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7) -> Tensor:
    """One less the distance IoU of each box with its counterpart."""
    return reduced_over_boxes(_diou_iou_loss(_upcast_non_float(boxes1), _upcast_non_float(boxes2), eps)[0], reduction)
