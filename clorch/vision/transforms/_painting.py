"""The transform classes that change the type or the values of pixels."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch._operators.sampling import randn
from clorch._runtime.ir import dtypes
from clorch.vision.transforms import _draws
from clorch.vision.transforms import functional as F
from clorch.vision.transforms._base import ImageTransform, Range, Sometimes, interval, pair
from clorch.vision.transforms._color import blur_sizes
from clorch.vision.transforms._geometry import Size, fill_levels
from clorch.vision.transforms._pixels import AnyImage

__all__ = [
    "ColorJitter",
    "ConvertImageDtype",
    "GaussianBlur",
    "Grayscale",
    "Normalize",
    "PILToTensor",
    "RandomErasing",
    "RandomGrayscale",
    "ToPILImage",
    "ToTensor",
]

_Ends = Sequence[float] | None
# Top, left, height, width and the new values.
_Patch = tuple[int, int, int, int, Tensor]
_ADJUSTMENTS = ("adjust_brightness", "adjust_contrast", "adjust_saturation", "adjust_hue")


class ToTensor(ImageTransform):
    """Makes a tensor with the channels first from a PIL image or an array. Bytes become floats from 0 to 1."""

    def _render(self, img: Any, choice: None) -> Tensor:
        return F.to_tensor(img)


class PILToTensor(ImageTransform):
    """Makes a tensor with the channels first from a PIL image, and keeps its values."""

    def _render(self, img: Any, choice: None) -> Tensor:
        return F.pil_to_tensor(img)


class ToPILImage(ImageTransform):
    """Makes a PIL image from a tensor with the channels first, or an array with them last."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def _render(self, img: Any, choice: None) -> Any:
        return F.to_pil_image(img, self.mode)


class ConvertImageDtype(ImageTransform):
    """Changes a tensor's dtype, and its range to match."""

    def __init__(self, dtype: dtypes.dtype = dtypes.float32) -> None:
        super().__init__()
        self.dtype = dtype

    def _render(self, img: Tensor, choice: None) -> Tensor:
        return F.convert_image_dtype(img, self.dtype)


class Normalize(ImageTransform):
    """Subtracts each channel's `mean` and divides by its `std`."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std, self.inplace = mean, std, inplace

    def _render(self, img: Tensor, choice: None) -> Tensor:
        return self._functions.normalize(img, self.mean, self.std, self.inplace)


def _jitter_range(given: Range | None, name: str, neutral: float = 1, low: float = 0, high: float = math.inf) -> _Ends:
    """None if the adjustment would never change anything."""
    first, last = interval(0 if given is None else given, name, neutral)
    if neutral and isinstance(given, numbers.Real):
        first = max(first, 0.0)
    if not low <= first <= last <= high:
        raise ValueError(f"{name} must be a range within [{low}, {high}], but it is ({first}, {last})")
    return None if first == last == neutral else (first, last)


class ColorJitter(ImageTransform):
    """Adjusts brightness, contrast, saturation and hue by random amounts, in a random order."""

    def __init__(
        self,
        brightness: Range | None = 0,
        contrast: Range | None = 0,
        saturation: Range | None = 0,
        hue: Range | None = 0,
    ) -> None:
        super().__init__()
        self.brightness = _jitter_range(brightness, "brightness")
        self.contrast = _jitter_range(contrast, "contrast")
        self.saturation = _jitter_range(saturation, "saturation")
        self.hue = _jitter_range(hue, "hue", neutral=0, low=-0.5, high=0.5)

    @staticmethod
    def get_params(brightness: _Ends, contrast: _Ends, saturation: _Ends, hue: _Ends) -> tuple[Any, ...]:
        """The order of the four adjustments, and then the factor for each."""
        order = tensor(_draws.order(4))
        return order, *(ends and _draws.uniform(*ends) for ends in (brightness, contrast, saturation, hue))

    def _choose(self, img: AnyImage) -> list[tuple[str, float]]:
        order, *factors = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        return [(_ADJUSTMENTS[index], factors[index]) for index in order.tolist() if factors[index] is not None]

    def _render(self, img: AnyImage, choice: list[tuple[str, float]]) -> Any:
        for adjustment, factor in choice:
            img = getattr(self._functions, adjustment)(img, factor)
        return img


class Grayscale(ImageTransform):
    """Removes the colour."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def _render(self, img: AnyImage, choice: None) -> Any:
        return self._functions.rgb_to_grayscale(img, self.num_output_channels)


class RandomGrayscale(Sometimes):
    """Removes the colour with probability `p`, and keeps the number of channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _render(self, img: AnyImage, choice: bool) -> Any:
        return self._functions.rgb_to_grayscale(img, F.get_image_num_channels(img)) if choice else img


class GaussianBlur(ImageTransform):
    """Blurs with a standard deviation from the range `sigma`."""

    def __init__(self, kernel_size: Size, sigma: Range = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = blur_sizes(kernel_size)
        self.sigma = pair(sigma if isinstance(sigma, Sequence) else (sigma, sigma), "sigma")
        if not 0 < self.sigma[0] <= self.sigma[1]:
            raise ValueError(f"sigma must be positive, with its lower end first, but it is {sigma}")

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        return _draws.uniform(sigma_min, sigma_max)

    def _choose(self, img: AnyImage) -> float:
        return self.get_params(*self.sigma)

    def _render(self, img: AnyImage, choice: float) -> Any:
        return self._functions.gaussian_blur(img, self.kernel_size, choice)


class RandomErasing(Sometimes):
    """With probability `p`, fills a random rectangle with `value`, or with noise if that is "random" (Zhong, 2017)."""

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        if isinstance(value, str) and value != "random":
            raise ValueError(f"As a string, value must be 'random', but it is {value!r}")
        if not all(0 <= share <= 1 for share in pair(scale, "scale")):
            raise ValueError(f"scale must lie between 0 and 1, but it is {scale}")
        self.scale, self.ratio, self.value, self.inplace = scale, pair(ratio, "ratio"), value, inplace

    @staticmethod
    def get_params(img: Tensor, scale: Sequence[float], ratio: Sequence[float], value: _Ends = None) -> _Patch:
        """The arguments for `functional.erase`. After ten rectangles that do not fit, they change nothing."""
        channels, rows, columns = F.get_dimensions(img)
        for _ in range(10):
            height, width = _draws.sides(rows * columns, scale, ratio)
            if height < rows and width < columns:
                if value is None:
                    values = randn(channels, height, width, dtype=dtypes.float32)
                else:
                    values = tensor(value).reshape(-1, 1, 1)
                return _draws.up_to(rows - height), _draws.up_to(columns - width), height, width, values
        return 0, 0, rows, columns, img

    def _choose(self, img: Tensor) -> _Patch | None:
        if not super()._choose(img):
            return None
        levels = None if self.value == "random" else fill_levels(self.value, F.get_image_num_channels(img))
        patch = self.get_params(img, self.scale, self.ratio, levels)
        return None if patch[-1] is img else patch

    def _render(self, img: Tensor, choice: _Patch | None) -> Any:
        return img if choice is None else self._functions.erase(img, *choice, self.inplace)
