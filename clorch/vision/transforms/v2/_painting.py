"""The changes of colour that only v2 has classes for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.vision.transforms import _draws
from clorch.vision.transforms._base import pair
from clorch.vision.transforms.v2._samples import ByChannels, Transform

__all__ = ["JPEG", "RGB", "GaussianNoise", "RandomChannelPermutation", "RandomPhotometricDistort"]


class RGB(Transform):
    """Gives gray images three channels."""

    def _render(self, img: Any, choice: None) -> Any:
        return self._functions.grayscale_to_rgb(img)


class RandomChannelPermutation(ByChannels):
    """Shuffles the channels."""

    def _choose(self, img: Tensor) -> list[int]:
        return _draws.order(len(img))

    def _render(self, img: Any, choice: list[int]) -> Any:
        return self._functions.permute_channels(img, choice)


class RandomPhotometricDistort(ByChannels):
    """Makes each of four adjustments, and shuffles the channels, with probability `p`, as in SSD (Liu, 2016)."""

    def __init__(
        self,
        brightness: Sequence[float] = (0.875, 1.125),
        contrast: Sequence[float] = (0.5, 1.5),
        saturation: Sequence[float] = (0.5, 1.5),
        hue: Sequence[float] = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None:
        super().__init__()
        self.brightness, self.contrast, self.saturation, self.hue, self.p = brightness, contrast, saturation, hue, p

    def _choose(self, img: Tensor) -> list[tuple[str, Any]]:
        names = ("brightness", "contrast", "saturation", "hue")
        steps: list[tuple[str, Any]] = [
            (f"adjust_{name}", _draws.uniform(*getattr(self, name))) for name in names if _draws.happens(self.p)
        ]
        if not _draws.happens(0.5):
            steps.sort(key=lambda step: step[0] == "adjust_contrast")
        if _draws.happens(self.p):
            steps.append(("permute_channels", _draws.order(len(img))))
        return steps

    def _render(self, img: Any, choice: list[tuple[str, Any]]) -> Any:
        for function, argument in choice:
            img = getattr(self._functions, function)(img, argument)
        return img


class GaussianNoise(Transform):
    """Adds noise to each value of a tensor. `mean` and `sigma` are shares of white."""

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        super().__init__()
        self.mean, self.sigma, self.clip = mean, sigma, clip

    def _render(self, img: Any, choice: None) -> Any:
        return self._functions.gaussian_noise(img, self.mean, self.sigma, self.clip)


class JPEG(Transform):
    """Compresses and decompresses, at a quality from 1 to 100 or at one drawn from a range."""

    def __init__(self, quality: int | Sequence[int]) -> None:
        super().__init__()
        low, high = pair([quality] * 2 if isinstance(quality, int) else quality, "quality")
        if not (isinstance(low, int) and isinstance(high, int) and 1 <= low <= high <= 100):
            raise ValueError(f"quality takes whole numbers from 1 to 100, the lower first, but it is {quality}")
        self.quality = [low, high]

    def _choose(self, img: None) -> int:
        return self.quality[0] + _draws.up_to(self.quality[1] - self.quality[0])

    def _render(self, img: Any, choice: int) -> Any:
        return self._functions.jpeg(img, choice)
