"""The transform classes that change an image's tones, and the one that whitens it."""

from __future__ import annotations

import math
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.vision.transforms._base import ImageTransform, Sometimes
from clorch.vision.transforms._pixels import AnyImage

__all__ = [
    "LinearTransformation",
    "RandomAdjustSharpness",
    "RandomAutocontrast",
    "RandomEqualize",
    "RandomInvert",
    "RandomPosterize",
    "RandomSolarize",
]


class RandomInvert(Sometimes):
    """Gives the negative with probability `p`."""

    def _render(self, img: AnyImage, choice: bool) -> Any:
        return self._functions.invert(img) if choice else img


class RandomAutocontrast(Sometimes):
    """With probability `p`, stretches each channel to run from black to white."""

    def _render(self, img: AnyImage, choice: bool) -> Any:
        return self._functions.autocontrast(img) if choice else img


class RandomEqualize(Sometimes):
    """With probability `p`, flattens each channel's histogram."""

    def _render(self, img: AnyImage, choice: bool) -> Any:
        return self._functions.equalize(img) if choice else img


class RandomPosterize(Sometimes):
    """With probability `p`, keeps only the highest `bits` of each value."""

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = bits

    def _render(self, img: AnyImage, choice: bool) -> Any:
        return self._functions.posterize(img, self.bits) if choice else img


class RandomSolarize(Sometimes):
    """With probability `p`, inverts the values that reach `threshold`."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = threshold

    def _render(self, img: AnyImage, choice: bool) -> Any:
        return self._functions.solarize(img, self.threshold) if choice else img


class RandomAdjustSharpness(Sometimes):
    """With probability `p`, sharpens, or blurs if the factor is below 1."""

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = sharpness_factor

    def _render(self, img: AnyImage, choice: bool) -> Any:
        return self._functions.adjust_sharpness(img, self.sharpness_factor) if choice else img


class LinearTransformation(ImageTransform):
    """Subtracts `mean_vector` from the flattened image, and multiplies by a square matrix."""

    def __init__(self, transformation_matrix: Tensor, mean_vector: Tensor) -> None:
        super().__init__()
        if transformation_matrix.shape != (len(mean_vector),) * 2:
            shape = list(transformation_matrix.shape)
            raise ValueError(f"The matrix must be square, with a row for each of {len(mean_vector)} means, not {shape}")
        if (transformation_matrix.dtype, transformation_matrix.device) != (mean_vector.dtype, mean_vector.device):
            raise ValueError("The matrix and the means must have one dtype and one device")
        self.transformation_matrix, self.mean_vector = transformation_matrix, mean_vector

    def _render(self, img: Tensor, choice: None) -> Tensor:
        if not isinstance(img, Tensor):
            raise TypeError(f"LinearTransformation takes tensors, but got {type(img).__name__}")
        if math.prod(img.shape[-3:]) != len(self.mean_vector):
            raise ValueError(f"The matrix is for {len(self.mean_vector)} values, not for {list(img.shape[-3:])}")
        centered = img.reshape(-1, len(self.mean_vector)) - self.mean_vector
        return (centered @ self.transformation_matrix.to(centered.dtype)).reshape(img.shape)
