"""Moves masks between a whole image and the small square that a mask head predicts."""

from __future__ import annotations

from collections.abc import Sequence

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import arange
from clorch._operators.joining import cat, stack
from clorch.nn import functional as F
from clorch.vision.ops.roi_align import roi_align


def _of_own_class(logits: Tensor, labels: Tensor) -> Tensor:
    return logits[arange(len(labels), device=labels.device), labels]


def maskrcnn_inference(x: Tensor, labels: Sequence[Tensor]) -> Sequence[Tensor]:
    """For each image, the probabilities in each box's mask for its predicted class."""
    return _of_own_class(x, cat(labels)).sigmoid()[:, None].split([len(each) for each in labels])


def project_masks_on_boxes(gt_masks: Tensor, boxes: Tensor, matched_idxs: Tensor, M: int) -> Tensor:
    """The part of its matched mask that each box covers, as M x M."""
    rois = cat([matched_idxs[:, None].to(boxes), boxes], 1)
    return roi_align(gt_masks[:, None].to(rois), rois, M)[:, 0]


def maskrcnn_loss(
    mask_logits: Tensor,
    proposals: Sequence[Tensor],
    gt_masks: Sequence[Tensor],
    gt_labels: Sequence[Tensor],
    mask_matched_idxs: Sequence[Tensor],
) -> Tensor:
    labels = cat([each[matches] for each, matches in zip(gt_labels, mask_matched_idxs, strict=True)])
    images = zip(gt_masks, proposals, mask_matched_idxs, strict=True)
    goals = cat([project_masks_on_boxes(*image, mask_logits.size(-1)) for image in images])
    if not goals.numel():
        return mask_logits.sum() * 0
    return F.binary_cross_entropy_with_logits(_of_own_class(mask_logits, labels), goals)


def _pasted(mask: Tensor, box: Sequence[int], height: int, width: int) -> Tensor:
    left, top, right, bottom = box
    rows, columns = max(bottom - top + 1, 1), max(right - left + 1, 1)
    resized = F.interpolate(mask[None], (rows, columns), mode="bilinear", align_corners=False)[0]
    return F.pad(resized, [left, width - left - columns, top, height - top - rows])


def paste_masks_in_image(masks: Tensor, boxes: Tensor, img_shape: Sequence[int], padding: int = 1) -> Tensor:
    """Each of the masks [N, 1, M, M], stretched over its box in an image of zeros. `padding` lets its edge fade."""
    height, width = img_shape
    if not len(masks):
        return masks.new_empty(0, 1, height, width)
    centres, reaches = (boxes[:, 2:] + boxes[:, :2]) * 0.5, (boxes[:, 2:] - boxes[:, :2]) * 0.5
    reaches = reaches * ((masks.size(-1) + 2 * padding) / masks.size(-1))
    frames = cat([centres - reaches, centres + reaches], 1).long().tolist()
    padded = F.pad(masks, [padding] * 4)
    return stack([_pasted(mask, frame, height, width) for mask, frame in zip(padded, frames, strict=True)])
