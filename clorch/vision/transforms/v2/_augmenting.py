"""The automatic augmentations, with v2's draws, and the transforms that mix the samples of a batch."""

from __future__ import annotations

import math
from typing import Any

import PIL.Image

from clorch._core.support.trees import pytrees
from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch._operators.weighted_sampling import _sample_dirichlet
from clorch.nn.functional import one_hot
from clorch.vision.transforms import _draws, autoaugment
from clorch.vision.transforms._pixels import AnyImage, white
from clorch.vision.transforms.v2._dispatch import plain
from clorch.vision.transforms.v2._samples import (
    ANNOTATIONS,
    PICTURES,
    LabelsGetter,
    Transform,
    WithoutAnnotations,
    check_type,
    has_any,
    labels_finder,
    query_size,
    rebuilt,
    whole,
)
from clorch.vision.tv_tensors import TVTensor, Video, wrap

__all__ = ["AugMix", "AutoAugment", "CutMix", "MixUp", "RandAugment", "TrivialAugmentWide"]


def _like(result: Any, given: Any) -> Any:
    return wrap(result, like=given) if isinstance(given, TVTensor) else result


class _OnOneImage(WithoutAnnotations):
    _transformed_types = PICTURES

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        if len(flat_inputs) != 1:
            raise TypeError(f"{type(self).__name__} needs one image or video in a sample, but found {len(flat_inputs)}")
        return super().make_params(flat_inputs)

    def _threshold(self, img: AnyImage, level: int, levels: int) -> float:
        return autoaugment.evenly(1.0, 0.0, levels)[level] * (white(img.dtype) if isinstance(img, Tensor) else 255)

    def _is_reversed(self) -> bool:
        return bool(_draws.share() <= 0.5)


class AutoAugment(_OnOneImage, autoaugment.AutoAugment):
    def _render(self, img: AnyImage, choice: None) -> Any:
        for operation, p, level in self.policies[_draws.up_to(len(self.policies) - 1)]:
            if _draws.share() <= p:
                img = self._step(img, operation, level, self._levels)
        return img


class RandAugment(_OnOneImage, autoaugment.RandAugment): ...


class TrivialAugmentWide(_OnOneImage, autoaugment.TrivialAugmentWide): ...


class AugMix(_OnOneImage, autoaugment.AugMix):
    def _rank_of_a_batch(self, img: Tensor) -> int:
        return 5 if isinstance(img, Video) else 4

    def _render(self, img: AnyImage, choice: None) -> Any:
        return _like(super()._render(img, choice), img)


class _Mixing(Transform):
    """Mixes each sample of a batch with the one before it. The labels become shares of each class."""

    def __init__(
        self, *, alpha: float = 1.0, num_classes: int | None = None, labels_getter: LabelsGetter = "default"
    ) -> None:
        super().__init__()
        if not alpha > 0:
            raise ValueError(f"alpha must be positive, but it is {alpha}")
        self.alpha, self.num_classes, self._labels_getter = float(alpha), num_classes, labels_finder(labels_getter)

    def _plan(self, share: float, size: tuple[int, ...]) -> tuple[float, Any]:
        """The share that each sample really keeps of itself, and what `_mixed` needs to know."""
        return share, share

    def _mixed(self, batch: Tensor, plan: Any) -> Tensor:
        if not batch.is_floating_point():
            raise RuntimeError(f"A blend cannot be held in {batch.dtype}. Convert the images to floats first")
        return batch.roll(1, 0) * (1 - plan) + batch * plan

    def _as_shares(self, labels: Any) -> Tensor:
        if not isinstance(labels, Tensor) or labels.ndim not in (1, 2):
            found = list(labels.shape) if isinstance(labels, Tensor) else type(labels).__name__
            raise ValueError(f"The labels must be a tensor of shape (N,) or (N, classes), but got {found}")
        if labels.ndim == 1:
            if self.num_classes is None:
                raise ValueError("Labels that are class indices need num_classes")
            labels = one_hot(labels, self.num_classes)
        if self.num_classes not in (None, labels.shape[1]):
            raise ValueError(f"num_classes is {self.num_classes}, but the labels have {labels.shape[1]} columns")
        return labels if labels.is_floating_point() else labels.float()

    def forward(self, *inputs: Any) -> Any:
        sample = whole(inputs)
        leaves = pytrees.leaves(sample)
        if has_any(leaves, PIL.Image.Image, *ANNOTATIONS):
            raise ValueError(f"{type(self).__name__} cannot take PIL images, boxes, masks or key points")
        labels = self._labels_getter(sample)
        shares, needs = self._as_shares(labels), self._needs_transform_list(leaves)
        batches = {at: leaf for at, leaf in enumerate(leaves) if needs[at] and check_type(leaf, PICTURES)}
        batches = {at: leaf for at, leaf in batches.items() if leaf is not labels}
        for batch in batches.values():
            rank = 5 if isinstance(batch, Video) else 4
            if batch.ndim != rank or len(batch) != len(shares):
                raise ValueError(f"Expected a batch of {len(shares)} in {rank} dimensions, but got {list(batch.shape)}")
        drawn = _sample_dirichlet(tensor([self.alpha] * 2, device="cpu")).tolist()[0]
        kept, plan = self._plan(drawn, query_size(list(batches.values())))
        for at, leaf in enumerate(leaves):
            if leaf is labels:
                leaves[at] = _Mixing._mixed(self, shares, kept)
            elif at in batches:
                leaves[at] = _like(self._mixed(plain(leaf), plan), leaf)
        return rebuilt(sample, iter(leaves))


class MixUp(_Mixing):
    """Blends each image of a batch with the one before it, and their labels too (Zhang and others, 2018)."""


class CutMix(_Mixing):
    """Pastes a patch of the image before into each of a batch, and blends the labels by area (Yun and others, 2019)."""

    def _plan(self, share: float, size: tuple[int, ...]) -> tuple[float, Any]:
        spans = []
        for side in size[::-1]:
            middle, reach = _draws.up_to(side - 1), int(0.5 * math.sqrt(1 - share) * side)
            spans.append(slice(max(middle - reach, 0), min(middle + reach, side)))
        return 1 - math.prod(span.stop - span.start for span in spans) / math.prod(size), spans

    def _mixed(self, batch: Tensor, plan: Any) -> Tensor:
        # The patch is given as data, so that one compiled program serves every place and size.
        columns, rows = (
            tensor([span.start <= at < span.stop for at in range(side)], device=batch.device)
            for span, side in zip(plan, batch.shape[::-1], strict=False)
        )
        return batch.roll(1, 0).where(rows[:, None] & columns, batch)
