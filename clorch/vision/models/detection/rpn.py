"""The region proposal network (Ren et al., 2015)."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import full, ones, zeros
from clorch._operators.joining import cat
from clorch._runtime.ir import dtypes
from clorch.nn import functional as F
from clorch.vision.models._initialization import initialize, small_normal
from clorch.vision.models.detection import _utils
from clorch.vision.models.detection._utils import Target, places_of
from clorch.vision.models.detection.anchor_utils import AnchorGenerator as AnchorGenerator
from clorch.vision.models.detection.image_list import ImageList
from clorch.vision.ops import boxes as box_ops
from clorch.vision.ops._utils import respell
from clorch.vision.ops.misc import Conv2dNormActivation

_Lists = tuple[list[Tensor], list[Tensor]]


class RPNHead(nn.Module):
    """For each map, predicts a logit and a change of box for every anchor."""

    _version = 2

    def __init__(self, in_channels: int, num_anchors: int, conv_depth: int = 1) -> None:
        super().__init__()
        layers = (Conv2dNormActivation(in_channels, in_channels, norm_layer=None) for _ in range(conv_depth))
        self.conv = nn.Sequential(*layers)
        self.cls_logits, self.bbox_pred = (
            nn.Conv2d(in_channels, num_anchors, 1),
            nn.Conv2d(in_channels, num_anchors * 4, 1),
        )
        initialize(self, small_normal)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        respell(state_dict, prefix, r"conv\.(weight|bias)", r"conv.0.0.\1")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def forward(self, x: Sequence[Tensor]) -> _Lists:
        hidden = [self.conv(features) for features in x]
        return [self.cls_logits(each) for each in hidden], [self.bbox_pred(each) for each in hidden]


def concat_box_prediction_layers(box_cls: Sequence[Tensor], box_regression: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The logits and the changes with a row for each anchor, in the order of image, map, place and shape."""

    def rows(maps: Sequence[Tensor], width: int) -> Tensor:
        return cat([each.permute(0, 2, 3, 1).reshape(len(each), -1, width) for each in maps], 1).reshape(-1, width)

    return rows(box_cls, 4 * box_cls[0].size(1) // box_regression[0].size(1)), rows(box_regression, 4)


class RegionProposalNetwork(nn.Module):
    """Proposes boxes that may hold an object. The two `top_n` give a count for "training" and one for "testing"."""

    def __init__(
        self,
        anchor_generator: nn.Module,
        head: nn.Module,
        fg_iou_thresh: float,
        bg_iou_thresh: float,
        batch_size_per_image: int,
        positive_fraction: float,
        pre_nms_top_n: dict[str, int],
        post_nms_top_n: dict[str, int],
        nms_thresh: float,
        score_thresh: float = 0.0,
    ) -> None:
        super().__init__()
        self.anchor_generator, self.head = anchor_generator, head
        self.box_coder, self.box_similarity = _utils.BoxCoder((1.0, 1.0, 1.0, 1.0)), box_ops.box_iou
        self.proposal_matcher = _utils.Matcher(fg_iou_thresh, bg_iou_thresh, allow_low_quality_matches=True)
        self.fg_bg_sampler = _utils.BalancedPositiveNegativeSampler(batch_size_per_image, positive_fraction)
        self._pre_nms_top_n, self._post_nms_top_n = pre_nms_top_n, post_nms_top_n
        self.nms_thresh, self.score_thresh, self.min_size = nms_thresh, score_thresh, 1e-3

    def pre_nms_top_n(self) -> int:
        return self._pre_nms_top_n["training" if self.training else "testing"]

    def post_nms_top_n(self) -> int:
        return self._post_nms_top_n["training" if self.training else "testing"]

    def assign_targets_to_anchors(self, anchors: Sequence[Tensor], targets: Sequence[Target]) -> _Lists:
        """For each image, its anchors' labels (1, 0, or -1 to pass over) and the boxes that they should become."""
        labels, goals = [], []
        for own, target in zip(anchors, targets, strict=True):
            boxes = target["boxes"]
            if boxes.numel():
                matches = self.proposal_matcher(self.box_similarity(boxes, own))
                labels.append(_utils.labels_of(matches, ones(len(boxes), dtype=dtypes.float32, device=own.device)))
                goals.append(boxes[matches.clamp(min=0)])
            else:
                labels.append(zeros(len(own), dtype=dtypes.float32, device=own.device))
                goals.append(zeros(own.shape, dtype=dtypes.float32, device=own.device))
        return labels, goals

    def filter_proposals(
        self,
        proposals: Tensor,
        objectness: Tensor,
        image_shapes: Sequence[Sequence[int]],
        num_anchors_per_level: Sequence[int],
    ) -> _Lists:
        """Each image's best boxes and their scores. Each map's are ranked and suppressed on their own."""
        logits = objectness.detach().reshape(len(proposals), -1)
        starts = itertools.accumulate(num_anchors_per_level, initial=0)
        best = [
            level.topk(min(self.pre_nms_top_n(), level.size(1))).indices + start
            for level, start in zip(logits.split(list(num_anchors_per_level), 1), starts, strict=False)
        ]
        levels = cat([full([each.size(1)], level, device=logits.device) for level, each in enumerate(best)])
        kept_boxes, kept_scores = [], []
        for every_box, every_logit, chosen, size in zip(proposals, logits, cat(best, 1), image_shapes, strict=True):
            boxes, scores = box_ops.clip_boxes_to_image(every_box[chosen], size), every_logit[chosen].sigmoid()
            kept = box_ops.remove_small_boxes(boxes, self.min_size)
            kept = kept[scores[kept] >= self.score_thresh]
            kept = kept[box_ops.batched_nms(boxes[kept], scores[kept], levels[kept], self.nms_thresh)]
            kept_boxes.append(boxes[kept[: self.post_nms_top_n()]])
            kept_scores.append(scores[kept[: self.post_nms_top_n()]])
        return kept_boxes, kept_scores

    def compute_loss(
        self,
        objectness: Tensor,
        pred_bbox_deltas: Tensor,
        labels: Sequence[Tensor],
        regression_targets: Sequence[Tensor],
    ) -> tuple[Tensor, Tensor]:
        """The losses of the logits and of the boxes, on a sample of the anchors."""
        positives, negatives = (places_of(cat(masks)) for masks in self.fg_bg_sampler(labels))
        sample, goals = cat([positives, negatives]), cat(regression_targets)[positives]
        box_loss = F.smooth_l1_loss(pred_bbox_deltas[positives], goals, beta=1 / 9, reduction="sum") / len(sample)
        return F.binary_cross_entropy_with_logits(objectness.flatten()[sample], cat(labels)[sample]), box_loss

    def forward(
        self, images: ImageList, features: Mapping[str, Tensor], targets: Sequence[Target] | None = None
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        maps = list(features.values())
        logit_maps, change_maps = self.head(maps)
        anchors = self.anchor_generator(images, maps)
        logits, changes = concat_box_prediction_layers(logit_maps, change_maps)
        proposals = self.box_coder.decode(changes.detach(), anchors).view(len(anchors), -1, 4)
        counts = [each.shape[1:].numel() for each in logit_maps]
        boxes, _ = self.filter_proposals(proposals, logits, images.image_sizes, counts)
        if not self.training:
            return boxes, {}
        if targets is None:
            raise ValueError("In training mode, targets must be given")
        labels, goals = self.assign_targets_to_anchors(anchors, targets)
        logit_loss, box_loss = self.compute_loss(logits, changes, labels, self.box_coder.encode(goals, anchors))
        return boxes, {"loss_objectness": logit_loss, "loss_rpn_box_reg": box_loss}
