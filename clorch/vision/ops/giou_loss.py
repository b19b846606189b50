"""The generalized IoU loss (Rezatofighi et al., 2019)."""

from __future__ import annotations

from clorch._core.tensor.base import Tensor
from clorch.vision.ops._overlaps import hull_sides, paired_intersection_and_union
from clorch.vision.ops._utils import _upcast_non_float, reduced_over_boxes


def generalized_box_iou_loss(boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7) -> Tensor:
    """One less the generalized IoU of each box with its counterpart."""
    first, second = _upcast_non_float(boxes1), _upcast_non_float(boxes2)
    shared, union = paired_intersection_and_union(first, second)
    width, height = hull_sides(first, second).unbind(-1)
    hull = width * height
    return reduced_over_boxes(1 - (shared / (union + eps) - (hull - union) / (hull + eps)), reduction)
