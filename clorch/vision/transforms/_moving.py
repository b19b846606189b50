"""The transform classes that move pixels."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from clorch.vision.transforms import _draws
from clorch.vision.transforms import functional as F
from clorch.vision.transforms._base import ImageTransform, Range, Sometimes, interval, pair
from clorch.vision.transforms._geometry import (
    Fill,
    Interpolation,
    InterpolationMode,
    Size,
    borders,
    height_and_width,
    interpolation_mode,
    require_padding_mode,
    room_for,
)
from clorch.vision.transforms._pixels import AnyImage

__all__ = [
    "CenterCrop",
    "Pad",
    "RandomAffine",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomVerticalFlip",
    "Resize",
]

# Top, left, height and width.
Box = tuple[int, int, int, int]
_Motion = tuple[float, tuple[int, int], float, tuple[float, float]]


class Resize(ImageTransform):
    """Resizes to a height and a width, or so that the shorter side has the length `size`."""

    def __init__(
        self,
        size: Size | None,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        if isinstance(size, Sequence):
            height_and_width(size)
        elif not isinstance(max_size if size is None else size, numbers.Integral):
            raise TypeError(f"size takes one int or a sequence of them, not {size!r}")
        self.size, self.interpolation = size, interpolation_mode(interpolation)
        self.max_size, self.antialias = max_size, antialias

    def _render(self, img: AnyImage, choice: None) -> Any:
        return self._functions.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(ImageTransform):
    """Keeps the middle of the image."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = height_and_width(size)

    def _render(self, img: AnyImage, choice: None) -> Any:
        return self._functions.center_crop(img, self.size)


class Pad(ImageTransform):
    """Adds a border."""

    def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        borders(padding)
        require_padding_mode(padding_mode)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _render(self, img: AnyImage, choice: None) -> Any:
        return self._functions.pad(img, self.padding, self._fill_for(img), self.padding_mode)


class RandomCrop(ImageTransform):
    """Pads, and then crops at a random place."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        require_padding_mode(padding_mode)
        self.size, self.padding, self.pad_if_needed = height_and_width(size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def get_params(img: AnyImage, output_size: Sequence[int]) -> Box:
        _, height, width = F.get_dimensions(img)
        room = room_for(height, width, output_size)
        top, left = map(_draws.up_to, room) if any(room) else room
        return top, left, output_size[0], output_size[1]

    def _lacking(self, height: int, width: int) -> tuple[int, int]:
        """The columns and rows that `pad_if_needed` adds on each side."""
        return (max(self.size[1] - width, 0), max(self.size[0] - height, 0)) if self.pad_if_needed else (0, 0)

    def _padded(self, img: AnyImage, padding: Size) -> Any:
        if not any(borders(padding)):
            return img
        return self._functions.pad(img, padding, self._fill_for(img), self.padding_mode)

    def forward(self, img: AnyImage) -> Any:
        img = self._padded(img, self.padding or 0)
        img = self._padded(img, self._lacking(*F.get_dimensions(img)[1:]))
        return F.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(ImageTransform):
    """Crops a random share of the area, with a random aspect ratio, and resizes it to `size`."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size, self.scale, self.ratio = height_and_width(size), pair(scale, "scale"), pair(ratio, "ratio")
        self.interpolation, self.antialias = interpolation_mode(interpolation), antialias

    @staticmethod
    def get_params(img: AnyImage, scale: Sequence[float], ratio: Sequence[float]) -> Box:
        """After ten boxes that do not fit, it takes the largest central one whose ratio is allowed."""
        _, rows, columns = F.get_dimensions(img)
        for _ in range(10):
            width, height = _draws.sides(rows * columns, scale, ratio)
            if 0 < height <= rows and 0 < width <= columns:
                return _draws.up_to(rows - height), _draws.up_to(columns - width), height, width
        height, width = min(rows, round(columns / min(ratio))), min(columns, round(rows * max(ratio)))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def _choose(self, img: AnyImage) -> Box:
        return self.get_params(img, self.scale, self.ratio)

    def _render(self, img: AnyImage, choice: Box) -> Any:
        return self._functions.resized_crop(img, *choice, self.size, self.interpolation, self.antialias)


class RandomHorizontalFlip(Sometimes):
    """Swaps left and right with probability `p`."""

    def _render(self, img: AnyImage, choice: bool) -> Any:
        return self._functions.hflip(img) if choice else img


class RandomVerticalFlip(Sometimes):
    """Swaps top and bottom with probability `p`."""

    def _render(self, img: AnyImage, choice: bool) -> Any:
        return self._functions.vflip(img) if choice else img


class RandomRotation(ImageTransform):
    """Turns by an angle from the range `degrees`."""

    def __init__(
        self,
        degrees: Range,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.degrees, self.interpolation = interval(degrees, "degrees"), interpolation_mode(interpolation)
        self.expand, self.center, self.fill = expand, None if center is None else pair(center, "center"), fill

    @staticmethod
    def get_params(degrees: Sequence[float]) -> float:
        return _draws.uniform(*degrees)

    def _choose(self, img: AnyImage) -> float:
        return self.get_params(self.degrees)

    def _render(self, img: AnyImage, choice: float) -> Any:
        return self._functions.rotate(img, choice, self.interpolation, self.expand, self.center, self._fill_for(img))


class RandomAffine(ImageTransform):
    """Turns, moves, scales and shears at random. `translate` gives the largest moves, as shares of width and height."""

    def __init__(
        self,
        degrees: Range,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Range | None = None,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        if translate is not None and not all(0 <= share <= 1 for share in pair(translate, "translate")):
            raise ValueError(f"translate must lie between 0 and 1, but it is {translate}")
        if scale is not None and min(pair(scale, "scale")) <= 0:
            raise ValueError(f"scale must be positive, but it is {scale}")
        self.degrees, self.translate, self.scale = interval(degrees, "degrees"), translate, scale
        both_axes = isinstance(shear, Sequence) and len(shear) == 4
        self.shear: Any = shear if shear is None or both_axes else interval(shear, "shear")
        self.interpolation, self.fill = interpolation_mode(interpolation), fill
        self.center = None if center is None else pair(center, "center")

    @staticmethod
    def get_params(
        degrees: Sequence[float],
        translate: Sequence[float] | None,
        scale_ranges: Sequence[float] | None,
        shears: Sequence[float] | None,
        img_size: Sequence[int],
    ) -> _Motion:
        """The angle, move, scale and shear for `functional.affine`. `img_size` gives the width first."""
        angle, right, down = _draws.uniform(*degrees), 0, 0
        if translate is not None:
            reaches = [share * side for share, side in zip(translate, img_size, strict=True)]
            right, down = (round(_draws.uniform(-reach, reach)) for reach in reaches)
        scale = _draws.uniform(*scale_ranges) if scale_ranges else 1.0
        along_x, along_y = (_draws.uniform(*ends) if ends else 0.0 for ends in ((shears or [])[:2], (shears or [])[2:]))
        return angle, (right, down), scale, (along_x, along_y)

    def _choose(self, img: AnyImage) -> _Motion:
        return self.get_params(self.degrees, self.translate, self.scale, self.shear, F.get_image_size(img))

    def _render(self, img: AnyImage, choice: _Motion) -> Any:
        return self._functions.affine(img, *choice, self.interpolation, self._fill_for(img), self.center)
