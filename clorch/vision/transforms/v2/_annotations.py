"""The transform classes that change only boxes or key points."""

from __future__ import annotations

from typing import Any

from clorch._core.support.trees import pytrees
from clorch._core.tensor.base import Tensor
from clorch.vision.transforms.v2 import functional as F
from clorch.vision.transforms.v2._boxes import Format
from clorch.vision.transforms.v2._samples import (
    LabelsGetter,
    Transform,
    get_bounding_boxes,
    get_keypoints,
    labels_finder,
    rebuilt,
    whole,
)
from clorch.vision.tv_tensors import BoundingBoxes, KeyPoints, Mask, wrap

__all__ = [
    "ClampBoundingBoxes",
    "ClampKeyPoints",
    "ConvertBoundingBoxFormat",
    "SanitizeBoundingBoxes",
    "SanitizeKeyPoints",
    "SetClampingMode",
]


class ConvertBoundingBoxFormat(Transform):
    """Changes what the boxes' numbers mean."""

    _transformed_types = (BoundingBoxes,)

    def __init__(self, format: Format) -> None:
        super().__init__()
        self.format = format

    def _render(self, img: BoundingBoxes, choice: None) -> Any:
        return F.convert_bounding_box_format(img, new_format=self.format)


class ClampBoundingBoxes(Transform):
    """Cuts off what lies outside the canvas. "auto" takes the boxes' own mode."""

    _transformed_types = (BoundingBoxes,)

    def __init__(self, clamping_mode: str | None = "auto") -> None:
        super().__init__()
        self.clamping_mode = clamping_mode

    def _render(self, img: BoundingBoxes, choice: None) -> Any:
        return F.clamp_bounding_boxes(img, clamping_mode=self.clamping_mode)


class SetClampingMode(Transform):
    """Says whether later transforms keep the boxes on the canvas."""

    _transformed_types = (BoundingBoxes,)

    def __init__(self, clamping_mode: str | None) -> None:
        super().__init__()
        if clamping_mode not in ("soft", "hard", None):
            raise ValueError(f"clamping_mode should be 'soft', 'hard' or None, but it is {clamping_mode!r}")
        self.clamping_mode = clamping_mode

    def _render(self, img: BoundingBoxes, choice: None) -> Any:
        return wrap(img.clone(), like=img, clamping_mode=self.clamping_mode)


class ClampKeyPoints(Transform):
    """Moves each point that is off the canvas to the nearest pixel on it."""

    _transformed_types = (KeyPoints,)

    def _render(self, img: KeyPoints, choice: None) -> Any:
        return F.clamp_keypoints(img)


class _Sanitizing(Transform):
    """Removes objects from a sample, with their labels."""

    def __init__(self, labels_getter: LabelsGetter) -> None:
        super().__init__()
        self.labels_getter, self._labels_getter = labels_getter, labels_finder(labels_getter)

    def _kept(self, leaves: list[Any]) -> Tensor:
        raise NotImplementedError

    def _lists_the_objects(self, leaf: Any, count: int) -> bool:
        raise NotImplementedError

    def forward(self, *inputs: Any) -> Any:
        sample = whole(inputs)
        found, leaves = self._labels_getter(sample), pytrees.leaves(sample)
        labels = () if found is None else found if isinstance(found, tuple | list) else [found]
        kept = self._kept(leaves)
        for label in labels:
            if not isinstance(label, Tensor):
                raise ValueError(f"The labels must be tensors, but labels_getter found {type(label).__name__}")
            if len(label) != len(kept):
                raise ValueError(f"There are {len(kept)} objects, but {len(label)} labels")
        for index, leaf in enumerate(leaves):
            if any(leaf is label for label in labels):
                leaves[index] = leaf[kept]
            elif self._lists_the_objects(leaf, len(kept)):
                leaves[index] = wrap(leaf[kept], like=leaf)
        return rebuilt(sample, iter(leaves))


class SanitizeBoundingBoxes(_Sanitizing):
    """Removes the boxes that are too small or not wholly on the canvas, with their labels and their masks."""

    def __init__(self, min_size: float = 1.0, min_area: float = 1.0, labels_getter: LabelsGetter = "default") -> None:
        super().__init__(labels_getter)
        if min(min_size, min_area) < 1:
            raise ValueError(f"min_size and min_area must be at least 1, but they are {min_size} and {min_area}")
        self.min_size, self.min_area = min_size, min_area

    def _kept(self, leaves: list[Any]) -> Tensor:
        return F.sanitize_bounding_boxes(get_bounding_boxes(leaves), None, None, self.min_size, self.min_area)[1]

    def _lists_the_objects(self, leaf: Any, count: int) -> bool:
        return isinstance(leaf, BoundingBoxes) or (isinstance(leaf, Mask) and leaf.ndim > 2 and len(leaf) == count)


class SanitizeKeyPoints(_Sanitizing):
    """Removes the points, or groups of points, that are not wholly on the canvas, with their labels."""

    def __init__(self, labels_getter: LabelsGetter = None) -> None:
        super().__init__(labels_getter)

    def _kept(self, leaves: list[Any]) -> Tensor:
        return F.sanitize_keypoints(get_keypoints(leaves))[1]

    def _lists_the_objects(self, leaf: Any, count: int) -> bool:
        return isinstance(leaf, KeyPoints)
