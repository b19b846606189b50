"""The frame of a two-stage detector."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.vision.models.detection._utils import Target


def _require_boxes(targets: Sequence[Target] | None) -> None:
    if targets is None:
        raise AssertionError("In training mode, targets must be given. Call eval() to get detections")
    for boxes in (target["boxes"] for target in targets):
        if not isinstance(boxes, Tensor):
            raise AssertionError(f"A target's boxes must be a Tensor, not {type(boxes).__name__}")
        if boxes.shape[1:] != (4,):
            raise AssertionError(f"A target's boxes must have size [N, 4], not {list(boxes.shape)}")


def _require_areas(targets: Sequence[Target]) -> None:
    for number, boxes in enumerate(target["boxes"] for target in targets):
        is_flat = (boxes[:, 2:] <= boxes[:, :2]).any(1)
        if is_flat.any():
            found = boxes[is_flat][0].tolist()
            raise AssertionError(f"Every box needs a positive height and width, but target {number} has {found}")


class GeneralizedRCNN(nn.Module):
    """Takes a list of images. In training it takes targets too and returns losses, and otherwise the detections."""

    def __init__(self, backbone: nn.Module, rpn: nn.Module, roi_heads: nn.Module, transform: nn.Module) -> None:
        super().__init__()
        self.transform, self.backbone, self.rpn, self.roi_heads = transform, backbone, rpn, roi_heads

    def eager_outputs(self, losses: Target, detections: list[Target]) -> Any:
        return losses if self.training else detections

    def forward(self, images: Sequence[Tensor], targets: Sequence[Target] | None = None) -> Any:
        if self.training:
            _require_boxes(targets)
        original_sizes = [tuple(image.shape[-2:]) for image in images]
        if any(len(size) != 2 for size in original_sizes):
            raise AssertionError("Expected a list of images of size [C, H, W], or a batch of size [N, C, H, W]")
        batch, targets = self.transform(images, targets)
        _require_areas(targets or ())
        features = self.backbone(batch.tensors)
        features = OrderedDict({"0": features}) if isinstance(features, Tensor) else features
        proposals, proposal_losses = self.rpn(batch, features, targets)
        detections, losses = self.roi_heads(features, proposals, batch.image_sizes, targets)
        detections = self.transform.postprocess(detections, batch.image_sizes, original_sizes)
        return self.eager_outputs(losses | proposal_losses, detections)
