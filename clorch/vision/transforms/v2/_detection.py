"""The changes of scale, and the crops, that detectors train with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch.vision.transforms import _draws
from clorch.vision.transforms._base import Sometimes, pair
from clorch.vision.transforms._geometry import Fill, Interpolation, interpolation_mode
from clorch.vision.transforms.v2._boxes import to_corners
from clorch.vision.transforms.v2._dispatch import plain
from clorch.vision.transforms.v2._samples import (
    PICTURES,
    BySize,
    Transform,
    get_bounding_boxes,
    has_any,
    query_size,
)
from clorch.vision.tv_tensors import BoundingBoxes, wrap

__all__ = ["RandomIoUCrop", "RandomResize", "RandomShortestSize", "RandomZoomOut", "ScaleJitter"]


def _between(low: float, high: float) -> Any:
    return low + _draws.share() * (high - low)


class RandomZoomOut(BySize, Sometimes):
    """With probability `p`, puts the image somewhere on a canvas that is larger by a factor in `side_range`."""

    def __init__(self, fill: Fill = 0, side_range: Sequence[float] = (1.0, 4.0), p: float = 0.5) -> None:
        super().__init__(p)
        if not 1 <= pair(side_range, "side_range")[0] <= side_range[1]:
            raise ValueError(f"side_range must rise from at least 1, but it is {side_range}")
        self.fill, self.side_range = fill, side_range

    def _choose(self, img: Tensor) -> list[int] | None:
        if not super()._choose(img):
            return None
        factor = _between(*self.side_range)
        columns, rows = (int(side * factor) - side for side in img.shape[::-1])
        left, top = (int(spare * _draws.share()) for spare in (columns, rows))
        return [left, top, columns - left, rows - top]

    def _render(self, img: Any, choice: list[int] | None) -> Any:
        return img if choice is None else self._functions.pad(img, choice, self._fill_for(img))


class RandomIoUCrop(Transform):
    """Crops so as to overlap some box by a share drawn from `sampler_options`, as in SSD (Liu and others, 2016).

    Boxes whose middle is cut off become zeros, which `SanitizeBoundingBoxes` removes.
    """

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
    ) -> None:
        super().__init__()
        self.min_scale, self.max_scale, self.trials = min_scale, max_scale, trials
        self.min_aspect_ratio, self.max_aspect_ratio = min_aspect_ratio, max_aspect_ratio
        self.options = [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0] if sampler_options is None else sampler_options

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        if not (has_any(flat_inputs, BoundingBoxes) and has_any(flat_inputs, *PICTURES)):
            raise TypeError("RandomIoUCrop needs a sample that has an image and BoundingBoxes")

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        sides, boxes = query_size(flat_inputs)[::-1], get_bounding_boxes(flat_inputs)
        corners = to_corners(plain(boxes), boxes.format).float().numpy(force=True)
        # An overlap of 1 stands for leaving the sample as it is.
        while (overlap := self.options[_draws.up_to(len(self.options) - 1)]) < 1:
            for _ in range(self.trials):
                if params := self._attempt(sides, corners, overlap):
                    return params
        return {}

    def _attempt(self, sides: Sequence[int], corners: Any, overlap: float) -> dict[str, Any] | None:
        width, height = (int(side * _between(self.min_scale, self.max_scale)) for side in sides)
        if not height or not self.min_aspect_ratio <= width / height <= self.max_aspect_ratio:
            return None
        left, top = (int(spare * _draws.share()) for spare in (sides[0] - width, sides[1] - height))
        start, end = np.array([[left, top], [left + width, top + height]], np.float32)
        middles = (corners[:, :2] + corners[:, 2:]) / 2
        is_within = ((start < middles) & (middles < end)).all(1)
        starts, ends = corners[is_within, :2], corners[is_within, 2:]
        shared = (np.minimum(ends, end) - np.maximum(starts, start)).clip(0).prod(1)
        if not (shared / ((ends - starts).prod(1) + width * height - shared) >= overlap).any():
            return None
        return {"top": top, "left": left, "height": height, "width": width, "is_within_crop_area": tensor(is_within)}

    def transform(self, inpt: Any, params: Mapping[str, Any]) -> Any:
        if not params:
            return inpt
        cropped = self._functions.crop(inpt, *(params[name] for name in ("top", "left", "height", "width")))
        if isinstance(cropped, BoundingBoxes):
            return wrap(cropped.where(params["is_within_crop_area"][:, None].to(cropped.device), 0), like=cropped)
        return cropped


class _Rescaling(Transform):
    def __init__(self, interpolation: Interpolation, antialias: bool | None) -> None:
        super().__init__()
        self.interpolation, self.antialias = interpolation_mode(interpolation), antialias

    def _render(self, img: Any, choice: list[int]) -> Any:
        return self._functions.resize(img, choice, self.interpolation, None, self.antialias)


class ScaleJitter(BySize, _Rescaling):
    """Resizes to fit in `target_size`, a width and a height, times a factor from `scale_range`."""

    def __init__(
        self,
        target_size: Sequence[int],
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.target_size, self.scale_range = pair(target_size, "target_size"), pair(scale_range, "scale_range")

    def _choose(self, img: Tensor) -> list[int]:
        height, width = img.shape
        factor = min(self.target_size[1] / height, self.target_size[0] / width) * _between(*self.scale_range)
        return [int(height * factor), int(width * factor)]


class RandomShortestSize(BySize, _Rescaling):
    """Resizes so that the shorter side is one of `min_size`, unless the longer would then exceed `max_size`."""

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.min_size, self.max_size = [min_size] if isinstance(min_size, int) else list(min_size), max_size

    def _choose(self, img: Tensor) -> list[int]:
        factor = self.min_size[_draws.up_to(len(self.min_size) - 1)] / min(img.shape)
        if self.max_size is not None:
            factor = min(factor, self.max_size / max(img.shape))
        return [int(side * factor) for side in img.shape]


class RandomResize(_Rescaling):
    """Resizes so that the shorter side is at least `min_size`, and less than `max_size`."""

    def __init__(
        self, min_size: int, max_size: int, interpolation: Interpolation = "bilinear", antialias: bool | None = True
    ) -> None:
        super().__init__(interpolation, antialias)
        self.min_size, self.max_size = min_size, max_size

    def _choose(self, img: None) -> list[int]:
        if self.max_size <= self.min_size:
            raise RuntimeError(f"max_size must exceed min_size, but they are {self.max_size} and {self.min_size}")
        return [self.min_size + _draws.up_to(self.max_size - self.min_size - 1)]
