"""A detector's second stage, which classifies and refines each proposed box, and may predict its mask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import zeros
from clorch._operators.joining import cat
from clorch._runtime.ir import dtypes
from clorch.nn import functional as F
from clorch.vision.models.detection import _utils
from clorch.vision.models.detection._masks import maskrcnn_inference as maskrcnn_inference
from clorch.vision.models.detection._masks import maskrcnn_loss as maskrcnn_loss
from clorch.vision.models.detection._masks import paste_masks_in_image as paste_masks_in_image
from clorch.vision.models.detection._masks import project_masks_on_boxes as project_masks_on_boxes
from clorch.vision.models.detection._utils import Target, places_of
from clorch.vision.ops import boxes as box_ops

_Tensors = Sequence[Tensor]
_Sizes = Sequence[Sequence[int]]
_SMALLEST_SIDE = 1e-2


def fastrcnn_loss(
    class_logits: Tensor, box_regression: Tensor, labels: _Tensors, regression_targets: _Tensors
) -> tuple[Tensor, Tensor]:
    """The losses of the classes, and of the boxes that are predicted for each object's true class."""
    classes = cat(labels)
    objects = places_of(classes > 0)
    changes = box_regression.unflatten(1, (box_regression.size(1) // 4, 4))[objects, classes[objects]]
    box_loss = F.smooth_l1_loss(changes, cat(regression_targets)[objects], beta=1 / 9, reduction="sum")
    return F.cross_entropy(class_logits, classes), box_loss / len(classes)


def _picked(tensors: _Tensors, places: _Tensors) -> list[Tensor]:
    return [each[own] for each, own in zip(tensors, places, strict=True)]


class RoIHeads(nn.Module):
    """Gives losses on a sample of the proposals in training, and otherwise the detections."""

    def __init__(
        self,
        box_roi_pool: nn.Module,
        box_head: nn.Module,
        box_predictor: nn.Module,
        fg_iou_thresh: float,
        bg_iou_thresh: float,
        batch_size_per_image: int,
        positive_fraction: float,
        bbox_reg_weights: Sequence[float] | None,
        score_thresh: float,
        nms_thresh: float,
        detections_per_img: int,
        mask_roi_pool: nn.Module | None = None,
        mask_head: nn.Module | None = None,
        mask_predictor: nn.Module | None = None,
        keypoint_roi_pool: nn.Module | None = None,
        keypoint_head: nn.Module | None = None,
        keypoint_predictor: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.box_similarity, self.proposal_matcher = box_ops.box_iou, _utils.Matcher(fg_iou_thresh, bg_iou_thresh)
        self.fg_bg_sampler = _utils.BalancedPositiveNegativeSampler(batch_size_per_image, positive_fraction)
        self.box_coder = _utils.BoxCoder((10.0, 10.0, 5.0, 5.0) if bbox_reg_weights is None else bbox_reg_weights)
        self.score_thresh, self.nms_thresh, self.detections_per_img = score_thresh, nms_thresh, detections_per_img
        self.box_roi_pool, self.box_head, self.box_predictor = box_roi_pool, box_head, box_predictor
        self.mask_roi_pool: Any = mask_roi_pool
        self.mask_head: Any = mask_head
        self.mask_predictor: Any = mask_predictor
        self.keypoint_roi_pool, self.keypoint_head = keypoint_roi_pool, keypoint_head
        self.keypoint_predictor = keypoint_predictor

    def has_mask(self) -> bool:
        return None not in (self.mask_roi_pool, self.mask_head, self.mask_predictor)

    def has_keypoint(self) -> bool:
        return None not in (self.keypoint_roi_pool, self.keypoint_head, self.keypoint_predictor)

    def assign_targets_to_proposals(
        self, proposals: _Tensors, gt_boxes: _Tensors, gt_labels: _Tensors
    ) -> tuple[list[Tensor], list[Tensor]]:
        """For each image, the number of each proposal's target, and its label: 0 for background, or -1 to pass over."""
        numbers, labels = [], []
        for own, boxes, classes in zip(proposals, gt_boxes, gt_labels, strict=True):
            if boxes.numel():
                matches = self.proposal_matcher(self.box_similarity(boxes, own))
                numbers.append(matches.clamp(min=0))
                labels.append(_utils.labels_of(matches, classes.long()))
            else:
                numbers.append(zeros(len(own), dtype=dtypes.int64, device=own.device))
                labels.append(numbers[-1].clone())
        return numbers, labels

    def subsample(self, labels: _Tensors) -> list[Tensor]:
        return [places_of(positive | negative) for positive, negative in zip(*self.fg_bg_sampler(labels), strict=True)]

    def add_gt_proposals(self, proposals: _Tensors, gt_boxes: _Tensors) -> list[Tensor]:
        return [cat(pair) for pair in zip(proposals, gt_boxes, strict=True)]

    def check_targets(self, targets: Sequence[Target] | None) -> None:
        if targets is None:
            raise ValueError("In training mode, targets must be given")
        for key in ["boxes", "labels", "masks"] if self.has_mask() else ["boxes", "labels"]:
            if not all(key in target for target in targets):
                raise ValueError(f"Every target must have the key {key!r}")

    def select_training_samples(
        self, proposals: _Tensors, targets: Any
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor], _Tensors]:
        """For each image: the proposals drawn, their targets' numbers, their labels, and the changes that they need."""
        self.check_targets(targets)
        boxes = [target["boxes"].to(proposals[0].dtype) for target in targets]
        candidates = self.add_gt_proposals(proposals, boxes)
        numbers, labels = self.assign_targets_to_proposals(candidates, boxes, [target["labels"] for target in targets])
        drawn = self.subsample(labels)
        sample, numbers = _picked(candidates, drawn), _picked(numbers, drawn)
        goals = _picked([each if each.numel() else each.new_zeros(1, 4) for each in boxes], numbers)
        return sample, numbers, _picked(labels, drawn), self.box_coder.encode(goals, sample)

    def postprocess_detections(
        self, class_logits: Tensor, box_regression: Tensor, proposals: _Tensors, image_shapes: _Sizes
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """Each image's boxes, scores and labels. A proposal may be detected as several classes."""
        counts, classes = [len(each) for each in proposals], class_logits.size(1) - 1
        every_box = self.box_coder.decode(box_regression, proposals)[:, 1:].split(counts)
        every_score = class_logits.softmax(-1)[:, 1:].split(counts)
        found: tuple[list[Tensor], list[Tensor], list[Tensor]] = [], [], []
        for boxes, scores, size in zip(every_box, every_score, image_shapes, strict=True):
            boxes, scores = box_ops.clip_boxes_to_image(boxes, size).reshape(-1, 4), scores.flatten()
            kept = places_of(scores > self.score_thresh)
            kept = kept[box_ops.remove_small_boxes(boxes[kept], _SMALLEST_SIDE)]
            kept = kept[box_ops.batched_nms(boxes[kept], scores[kept], kept % classes + 1, self.nms_thresh)]
            kept = kept[: self.detections_per_img]
            for results, result in zip(found, (boxes[kept], scores[kept], kept % classes + 1), strict=True):
                results.append(result)
        return found

    def _box_predictions(self, features: Mapping[str, Tensor], boxes: _Tensors, sizes: _Sizes) -> tuple[Tensor, Tensor]:
        return self.box_predictor(self.box_head(self.box_roi_pool(features, boxes, sizes)))

    def _mask_logits(self, features: Mapping[str, Tensor], boxes: _Tensors, sizes: _Sizes) -> Tensor:
        return self.mask_predictor(self.mask_head(self.mask_roi_pool(features, boxes, sizes)))

    def _losses(self, features: Mapping[str, Tensor], proposals: _Tensors, sizes: _Sizes, targets: Any) -> Target:
        sample, numbers, labels, changes = self.select_training_samples(proposals, targets)
        class_loss, box_loss = fastrcnn_loss(*self._box_predictions(features, sample, sizes), labels, changes)
        losses = {"loss_classifier": class_loss, "loss_box_reg": box_loss}
        if self.has_mask():
            objects = [places_of(each > 0) for each in labels]
            boxes = _picked(sample, objects)
            masks, classes = ([target[key] for target in targets] for key in ("masks", "labels"))
            logits = self._mask_logits(features, boxes, sizes)
            losses["loss_mask"] = maskrcnn_loss(logits, boxes, masks, classes, _picked(numbers, objects))
        return losses

    def _detections(self, features: Mapping[str, Tensor], proposals: _Tensors, sizes: _Sizes) -> list[Target]:
        logits, changes = self._box_predictions(features, proposals, sizes)
        boxes, scores, labels = self.postprocess_detections(logits, changes, proposals, sizes)
        parts: dict[str, _Tensors] = {"boxes": boxes, "labels": labels, "scores": scores}
        if self.has_mask():
            parts["masks"] = maskrcnn_inference(self._mask_logits(features, boxes, sizes), labels)
        return [dict(zip(parts, image, strict=True)) for image in zip(*parts.values(), strict=True)]

    def forward(
        self,
        features: Mapping[str, Tensor],
        proposals: _Tensors,
        image_shapes: _Sizes,
        targets: Sequence[Target] | None = None,
    ) -> tuple[list[Target], Target]:
        if self.has_keypoint():
            raise NotImplementedError("clorch's RoIHeads predicts boxes and masks, but not keypoints")
        for target in targets or ():
            if not target["boxes"].is_floating_point():
                raise TypeError(f"A target's boxes must be floating point, not {target['boxes'].dtype}")
            if target["labels"].dtype != dtypes.int64:
                raise TypeError(f"A target's labels must be torch.int64, not {target['labels'].dtype}")
        if self.training:
            return [], self._losses(features, proposals, image_shapes, targets)
        return self._detections(features, proposals, image_shapes), {}
