"""The complete IoU loss (Zheng et al., 2019)."""

from __future__ import annotations

from clorch._core.tensor.base import Tensor
from clorch.vision.ops._overlaps import aspect_penalty
from clorch.vision.ops._utils import _upcast_non_float, reduced_over_boxes
from clorch.vision.ops.diou_loss import _diou_iou_loss


def complete_box_iou_loss(boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7) -> Tensor:
    """One less the complete IoU of each box with its counterpart."""
    first, second = _upcast_non_float(boxes1), _upcast_non_float(boxes2)
    loss, iou = _diou_iou_loss(first, second, eps)
    return reduced_over_boxes(loss + aspect_penalty(first, second, iou, eps), reduction)
