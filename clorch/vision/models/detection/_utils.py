"""How detectors pair boxes with targets, sample the pairs, and write one box relative to another."""

from __future__ import annotations

import math
from collections.abc import Sequence

from clorch import nn
from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import zeros_like
from clorch._operators.joining import cat
from clorch._operators.sampling import randperm
from clorch._runtime.ir import dtypes
from clorch.vision.ops.misc import FrozenBatchNorm2d

Target = dict[str, Tensor]
_LARGEST_LOG_GROWTH = math.log(1000 / 16)


def places_of(flags: Tensor) -> Tensor:
    return flags.nonzero()[:, 0]


class BalancedPositiveNegativeSampler:
    """Draws `batch_size_per_image` boxes, of which at most `positive_fraction` show an object."""

    def __init__(self, batch_size_per_image: int, positive_fraction: float) -> None:
        self.batch_size_per_image, self.positive_fraction = batch_size_per_image, positive_fraction

    def __call__(self, matched_idxs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Masks of the positives and of the negatives (label 0) that are drawn in each image. -1 is neither."""
        masks: tuple[list[Tensor], list[Tensor]] = [], []
        for labels in matched_idxs:
            positives, negatives = places_of(labels >= 1), places_of(labels == 0)
            quota = min(len(positives), int(self.batch_size_per_image * self.positive_fraction))
            draws = (masks[0], positives, quota), (masks[1], negatives, self.batch_size_per_image - quota)
            for found, places, count in draws:
                drawn = places[randperm(len(places), device=labels.device)[:count]]
                found.append(zeros_like(labels, dtype=dtypes.uint8).index_fill(0, drawn, 1))
        return masks


def _centres_and_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    sides = boxes[..., 2:] - boxes[..., :2]
    return boxes[..., :2] + 0.5 * sides, sides


def encode_boxes(reference_boxes: Tensor, proposals: Tensor, weights: Tensor) -> Tensor:
    """How far each proposal must move, in its own sides, and the logarithms of how much it must grow."""
    (goal_centres, goal_sides), (centres, sides) = _centres_and_sides(reference_boxes), _centres_and_sides(proposals)
    return cat([weights[:2] * (goal_centres - centres) / sides, weights[2:] * (goal_sides / sides).log()], 1)


class BoxCoder:
    """Converts between boxes and the changes that a model predicts, which are scaled by `weights`."""

    def __init__(self, weights: Sequence[float], bbox_xform_clip: float = _LARGEST_LOG_GROWTH) -> None:
        self.weights, self.bbox_xform_clip = weights, bbox_xform_clip

    def encode(self, reference_boxes: Sequence[Tensor], proposals: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.encode_single(cat(reference_boxes), cat(proposals)).split([len(each) for each in reference_boxes])

    def encode_single(self, reference_boxes: Tensor, proposals: Tensor) -> Tensor:
        return encode_boxes(reference_boxes, proposals, reference_boxes.new_tensor(self.weights))

    def decode(self, rel_codes: Tensor, boxes: Sequence[Tensor]) -> Tensor:
        """As [boxes, codes for each box, 4]."""
        if not isinstance(boxes, list | tuple) or not isinstance(rel_codes, Tensor):
            raise AssertionError("decode() needs a tensor of codes, and a list of each image's boxes")
        every = cat(boxes)
        codes = rel_codes.reshape(len(every), -1) if len(every) else rel_codes
        return self.decode_single(codes, every).unflatten(1, (codes.size(1) // 4, 4))

    def decode_single(self, rel_codes: Tensor, boxes: Tensor) -> Tensor:
        centres, sides = _centres_and_sides(boxes.to(rel_codes.dtype)[:, None])
        changes = rel_codes.unflatten(1, (rel_codes.size(1) // 4, 4)) / rel_codes.new_tensor(self.weights)
        moved = changes[..., :2] * sides + centres
        reaches = 0.5 * (changes[..., 2:].clamp(max=self.bbox_xform_clip).exp() * sides)
        return cat([moved - reaches, moved + reaches], 2).flatten(1)


class Matcher:
    """Gives each prediction the number of its best target, or one of the two negative codes if that is not good enough.

    With `allow_low_quality_matches`, a prediction that is best for some target keeps its match anyway.
    """

    BELOW_LOW_THRESHOLD = -1
    BETWEEN_THRESHOLDS = -2

    def __init__(self, high_threshold: float, low_threshold: float, allow_low_quality_matches: bool = False) -> None:
        if low_threshold > high_threshold:
            raise AssertionError(f"{low_threshold=} must not exceed {high_threshold=}")
        self.high_threshold, self.low_threshold = high_threshold, low_threshold
        self.allow_low_quality_matches = allow_low_quality_matches

    def __call__(self, match_quality_matrix: Tensor) -> Tensor:
        """The matrix has a row for each target and a column for each prediction."""
        if not match_quality_matrix.numel():
            missing = "proposal" if len(match_quality_matrix) else "ground-truth"
            raise ValueError(f"One of the images has no {missing} boxes to match")
        quality, best = match_quality_matrix.max(0)
        matches = best.masked_fill(quality < self.high_threshold, self.BETWEEN_THRESHOLDS)
        matches = matches.masked_fill(quality < self.low_threshold, self.BELOW_LOW_THRESHOLD)
        if self.allow_low_quality_matches:
            self.set_low_quality_matches_(matches, best, match_quality_matrix)
        return matches

    def set_low_quality_matches_(self, matches: Tensor, all_matches: Tensor, match_quality_matrix: Tensor) -> None:
        is_best_for_some = (match_quality_matrix == match_quality_matrix.amax(1, keepdim=True)).any(0)
        matches.copy_(all_matches.where(is_best_for_some, matches))


def labels_of(matches: Tensor, target_labels: Tensor) -> Tensor:
    """The label of each match's target, 0 for background, and -1 for what training passes over."""
    labels = target_labels[matches.clamp(min=0)].masked_fill(matches == Matcher.BELOW_LOW_THRESHOLD, 0)
    return labels.masked_fill(matches == Matcher.BETWEEN_THRESHOLDS, -1)


def overwrite_eps(model: nn.Module, eps: float) -> None:
    """Set the `eps` of every frozen batch norm."""
    for layer in model.modules():
        if isinstance(layer, FrozenBatchNorm2d):
            layer.eps = eps


__getattr__ = missing_names(__name__)
