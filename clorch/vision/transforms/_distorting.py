"""The transform classes that bend an image, or cut it into several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import stack
from clorch._operators.sampling import rand
from clorch.vision.transforms import _draws
from clorch.vision.transforms import functional as F
from clorch.vision.transforms._base import ImageTransform, Range, Sometimes, pair
from clorch.vision.transforms._distortion import Corners
from clorch.vision.transforms._geometry import (
    Fill,
    Interpolation,
    InterpolationMode,
    Size,
    height_and_width,
    interpolation_mode,
)
from clorch.vision.transforms._pixels import AnyImage

__all__ = ["ElasticTransform", "FiveCrop", "RandomPerspective", "TenCrop"]


class FiveCrop(ImageTransform):
    """Gives a tuple of the four corners and the middle."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = height_and_width(size)

    def _render(self, img: AnyImage, choice: None) -> Any:
        return self._functions.five_crop(img, self.size)


class TenCrop(ImageTransform):
    """Gives the five crops of the image, and then those of its mirror image."""

    def __init__(self, size: Size, vertical_flip: bool = False) -> None:
        super().__init__()
        self.size, self.vertical_flip = height_and_width(size), vertical_flip

    def _render(self, img: AnyImage, choice: None) -> Any:
        return self._functions.ten_crop(img, self.size, self.vertical_flip)


class RandomPerspective(Sometimes):
    """With probability `p`, moves each corner inwards by up to `distortion_scale` of the way to the middle."""

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        fill: Fill = 0,
    ) -> None:
        super().__init__(p)
        self.distortion_scale, self.interpolation, self.fill = distortion_scale, interpolation_mode(interpolation), fill

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[Corners, Corners]:
        """The corners, before and after."""
        reaches = [int(distortion_scale * (side // 2)) for side in (width, height)]
        right, bottom = width - 1 - reaches[0], height - 1 - reaches[1]
        ends = [
            [start + _draws.up_to(reach) for start, reach in zip(corner, reaches, strict=True)]
            for corner in ((0, 0), (right, 0), (right, bottom), (0, bottom))
        ]
        return [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]], ends

    def _choose(self, img: AnyImage) -> tuple[Corners, Corners] | None:
        width, height = F.get_image_size(img)
        return self.get_params(width, height, self.distortion_scale) if super()._choose(img) else None

    def _render(self, img: AnyImage, choice: tuple[Corners, Corners] | None) -> Any:
        if choice is None:
            return img
        return self._functions.perspective(img, *choice, self.interpolation, self._fill_for(img))


def _for_x_and_y(given: Range, name: str) -> list[float]:
    values = list(given) if isinstance(given, Sequence) else [given]
    return [float(value) for value in pair(values * 2 if len(values) == 1 else values, name)]


class ElasticTransform(ImageTransform):
    """Moves pixels by noise of strength `alpha`, which a blur of `sigma` makes smooth (Simard and others, 2003)."""

    def __init__(
        self,
        alpha: Range = 50.0,
        sigma: Range = 5.0,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.alpha, self.sigma = _for_x_and_y(alpha, "alpha"), _for_x_and_y(sigma, "sigma")
        self.interpolation, self.fill = interpolation_mode(interpolation), fill

    @staticmethod
    def get_params(alpha: Sequence[float], sigma: Sequence[float], size: Sequence[int]) -> Tensor:
        """The displacement for `functional.elastic_transform`. `size` gives the height first."""
        fields = []
        for strength, spread, side in zip(alpha, sigma, size[::-1], strict=True):
            noise = rand(1, *size) * 2 - 1
            if spread > 0:
                noise = F.gaussian_blur(noise, int(8 * spread + 1) | 1, sigma)
            fields.append(noise * strength / side)
        return stack(fields, -1)

    def _choose(self, img: AnyImage) -> Tensor:
        return self.get_params(self.alpha, self.sigma, F.get_dimensions(img)[1:])

    def _render(self, img: AnyImage, choice: Tensor) -> Any:
        return self._functions.elastic_transform(img, choice, self.interpolation, self._fill_for(img))
