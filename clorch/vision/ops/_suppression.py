"""Greedy non-maximum suppression. The result's length depends on the data, so it runs on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch.vision.ops._utils import in_one_float_dtype

_Array = np.ndarray[Any, Any]
# So many boxes are settled at a time, and then thin out the rest.
_BLOCK = 64
# Up to here torchvision moves the categories apart and makes one pass, which rounds the coordinates.
_MOST_BOXES_IN_ONE_PASS = 1000


def _overlap_too_much(better: _Array, worse: _Array, threshold: float) -> _Array:
    """A matrix of flags, for boxes whose corners and area are the five rows."""
    left, top, right, bottom, area = better[:, :, None]
    shared = (np.minimum(right, worse[2]) - np.maximum(left, worse[0])).clip(0)
    shared *= (np.minimum(bottom, worse[3]) - np.maximum(top, worse[1])).clip(0)
    return shared / (area + worse[4] - shared) > threshold


def _survivors(boxes: _Array, order: _Array, threshold: float) -> _Array:
    """Those of `order`, which is best first, that no better survivor overlaps by more than `threshold`."""
    # Against the largest number of the boxes' dtype that is not above it, an IoU compares as it would in float64.
    limit = boxes.dtype.type(threshold)
    limit = np.nextafter(limit, -limit.dtype.type(np.inf)) if float(limit) > threshold else limit
    left, top, right, bottom = boxes[order].T
    kept = [order[:0]]
    with np.errstate(all="ignore"):
        waiting = np.stack([left, top, right, bottom, (right - left) * (bottom - top)])
        while len(order):
            block, waiting = waiting[:, :_BLOCK], waiting[:, _BLOCK:]
            clashes = np.triu(_overlap_too_much(block, block, limit), 1)
            alive: _Array = np.ones(len(clashes), bool)
            for place in np.flatnonzero(clashes.any(1)):
                if alive[place]:
                    alive &= ~clashes[place]
            kept.append(order[:_BLOCK][alive])
            is_clear = ~_overlap_too_much(block[:, alive], waiting, limit).any(0)
            order, waiting = order[_BLOCK:][is_clear], waiting.compress(is_clear, 1)
    return np.concatenate(kept)


def _ranked(name: str, boxes: Tensor, scores: Tensor) -> tuple[_Array, _Array]:
    """The boxes on the host, and their numbers from the best down. NaN is best, and ties keep their order."""
    if boxes.ndim != 2 or boxes.size(1) != 4 or scores.shape != boxes.shape[:1]:
        shapes = f"{list(boxes.shape)} and {list(scores.shape)}"
        raise RuntimeError(f"{name}() needs boxes of size [N, 4] and scores of size [N], but got {shapes}")
    corners, values = (each.numpy(force=True) for each in in_one_float_dtype(name, boxes=boxes, scores=scores))
    return corners, np.lexsort((-values, ~np.isnan(values)))


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The indices, best first, of the boxes whose IoU with every better box that is kept is at most the threshold."""
    return tensor(_survivors(*_ranked("nms", boxes, scores), float(iou_threshold)), device=boxes.device)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` in which only boxes of the same category in `idxs` suppress each other."""
    if not boxes.numel():
        return tensor(np.zeros(0, np.int64), device=boxes.device)
    corners, order = _ranked("batched_nms", boxes, scores)
    if idxs.shape != scores.shape:
        raise RuntimeError(f"batched_nms() needs a category for each of {len(scores)} boxes, not {list(idxs.shape)}")
    categories, threshold = idxs.numpy(force=True), float(iou_threshold)
    if len(corners) <= _MOST_BOXES_IN_ONE_PASS:
        apart = corners + categories.astype(corners.dtype)[:, None] * (corners.max() + 1)
        return tensor(_survivors(apart, order, threshold), device=boxes.device)
    is_kept: _Array = np.zeros(len(corners), bool)
    ranked_categories = categories[order]
    for category in np.unique(categories):
        is_kept[_survivors(corners, order[ranked_categories == category], threshold)] = True
    return tensor(order[is_kept[order]], device=boxes.device)
