"""Augmentations that draw their steps from a fixed set of operations."""

from __future__ import annotations

import enum
import math
from typing import Any, ClassVar

import numpy as np
from PIL.Image import Image

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch._operators.sampling import rand, randint
from clorch._operators.weighted_sampling import _sample_dirichlet
from clorch.vision.transforms import _draws, _policies
from clorch.vision.transforms import functional as F
from clorch.vision.transforms._base import ImageTransform
from clorch.vision.transforms._geometry import Fill, Interpolation, InterpolationMode, interpolation_mode
from clorch.vision.transforms._pixels import AnyImage, as_tensor, cast, constant, float_pixels

__all__ = ["AugMix", "AutoAugment", "AutoAugmentPolicy", "RandAugment", "TrivialAugmentWide"]

_MOVES = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_ENHANCEMENTS = {"Brightness": "brightness", "Color": "saturation", "Contrast": "contrast", "Sharpness": "sharpness"}
_TONES = ("Posterize", "Solarize", "AutoContrast", "Equalize")
_WITHOUT_MAGNITUDE = ("Identity", "AutoContrast", "Equalize", "Invert")


def evenly(first: float, last: float, count: int) -> list[float]:
    """`linspace` to the last bit, which decides some bytes. Each half counts from its own end."""
    start, end = np.array([first, last], np.float32)
    step, places = np.float64((end - start) / max(count - 1, 1)), np.arange(count)
    points = np.where(places < max(count // 2, 1), start + step * places, end - step * places[::-1])
    return list(points.astype(np.float32).tolist())


def _apply_op(
    img: AnyImage, op_name: str, magnitude: float, interpolation: Interpolation, fill: Fill, functions: Any = F
) -> Any:
    if op_name in ("ShearX", "ShearY"):
        slant = math.degrees(math.atan(magnitude))
        shear = [slant, 0] if op_name == "ShearX" else [0, slant]
        return functions.affine(img, 0, [0, 0], 1, shear, interpolation, fill, [0, 0])
    if op_name in ("TranslateX", "TranslateY"):
        move = [int(magnitude), 0] if op_name == "TranslateX" else [0, int(magnitude)]
        return functions.affine(img, 0, move, 1, [0, 0], interpolation, fill)
    if op_name == "Rotate":
        return functions.rotate(img, magnitude, interpolation, fill=fill)
    if op_name in _ENHANCEMENTS:
        return getattr(functions, f"adjust_{_ENHANCEMENTS[op_name]}")(img, 1 + magnitude)
    if op_name == "Posterize":
        return functions.posterize(img, int(magnitude))
    if op_name == "Solarize":
        return functions.solarize(img, magnitude)
    if op_name not in _WITHOUT_MAGNITUDE:
        raise ValueError(f"There is no operation called {op_name!r}")
    return img if op_name == "Identity" else getattr(functions, op_name.lower())(img)


class _Augmentation(ImageTransform):
    # A draw picks an operation by its place here.
    _operations: tuple[str, ...] = ("Identity", *_MOVES, *_ENHANCEMENTS, *_TONES)
    # Of magnitude, where the user does not choose.
    _levels = 10
    # The strongest of each kind.
    _shear, _degrees, _enhancement = 0.3, 30.0, 0.9
    _bits: ClassVar = (8, 4)

    def __init__(self, interpolation: Interpolation, fill: Fill) -> None:
        super().__init__()
        self.interpolation, self.fill = interpolation_mode(interpolation), fill

    def _farthest_move(self, side: int) -> float:
        return 150 / 331 * side

    def _threshold(self, img: AnyImage, level: int, levels: int) -> float:
        return evenly(255.0, 0.0, levels)[level]

    def _is_reversed(self) -> bool:
        return bool(_draws.up_to(1))

    def _any_operation(self) -> str:
        return self._operations[_draws.up_to(len(self._operations) - 1)]

    def _magnitude(self, img: AnyImage, operation: str, level: int, levels: int) -> float:
        if operation == "Solarize":
            return self._threshold(img, level, levels)
        if operation == "Posterize":
            most, fewest = self._bits
            return most - round(np.arange(levels, dtype=np.float32)[level] / ((levels - 1) / (most - fewest)))
        if operation.startswith("Translate"):
            strongest = self._farthest_move(F.get_image_size(img)[operation == "TranslateY"])
        else:
            strongest = {"ShearX": self._shear, "ShearY": self._shear, "Rotate": self._degrees}.get(
                operation, self._enhancement
            )
        return evenly(0.0, strongest, levels)[level]

    def _step(self, img: AnyImage, operation: str, level: Any, levels: int, reverse: bool | None = None) -> Any:
        """Unless `reverse` is given, an operation that has two directions draws one."""
        magnitude = 0 if operation in _WITHOUT_MAGNITUDE else self._magnitude(img, operation, level, levels)
        if operation in (*_MOVES, *_ENHANCEMENTS) and (self._is_reversed() if reverse is None else reverse):
            magnitude = -magnitude
        return _apply_op(img, operation, magnitude, self.interpolation, self._fill_for(img), self._functions)

    def _any_step(self, img: AnyImage, lowest_levels: int, levels: int) -> Any:
        operation = self._any_operation()
        level = None if operation in _WITHOUT_MAGNITUDE else _draws.up_to(lowest_levels - 1)
        return self._step(img, operation, level, levels)


class AutoAugmentPolicy(enum.Enum):
    """The data set on which a policy was learned."""

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


class AutoAugment(_Augmentation):
    """Applies one of a policy's pairs of steps (Cubuk and others, 2019)."""

    def __init__(
        self,
        policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.policy, self.policies = policy, _policies.learned(AutoAugmentPolicy(policy).value)

    @staticmethod
    def get_params(transform_num: int) -> tuple[int, Tensor, Tensor]:
        """Which pair to use, and for each step a number to compare with its probability, and a direction."""
        return _draws.up_to(transform_num - 1), rand(2), randint(2, (2,))

    def _render(self, img: AnyImage, choice: None) -> Any:
        index, chances, signs = self.get_params(len(self.policies))
        for (operation, p, level), chance, sign in zip(
            self.policies[index], chances.tolist(), signs.tolist(), strict=True
        ):
            if chance <= p:
                img = self._step(img, operation, level, self._levels, not sign)
        return img

    def extra_repr(self) -> str:
        return f"policy={self.policy}, interpolation={self.interpolation}, fill={self.fill}"


class RandAugment(_Augmentation):
    """Applies `num_ops` random operations, all at one magnitude (Cubuk and others, 2020)."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill)
        if not isinstance(num_ops, int) or num_ops < 0:
            raise ValueError(f"num_ops must be a whole number that is not negative, but it is {num_ops!r}")
        self.num_ops, self.magnitude, self.num_magnitude_bins = num_ops, magnitude, num_magnitude_bins

    def _render(self, img: AnyImage, choice: None) -> Any:
        for _ in range(self.num_ops):
            img = self._step(img, self._any_operation(), self.magnitude, self.num_magnitude_bins)
        return img


class TrivialAugmentWide(_Augmentation):
    """Applies one random operation at a random magnitude (Müller and Hutter, 2021)."""

    _shear, _degrees, _enhancement = 0.99, 135.0, 0.99
    _bits: ClassVar = (8, 2)

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Interpolation = InterpolationMode.NEAREST, fill: Fill = None
    ) -> None:
        super().__init__(interpolation, fill)
        self.num_magnitude_bins = num_magnitude_bins

    def _farthest_move(self, side: int) -> float:
        return 32.0

    def _render(self, img: AnyImage, choice: None) -> Any:
        return self._any_step(img, self.num_magnitude_bins, self.num_magnitude_bins)


class AugMix(_Augmentation):
    """Blends the image with `mixture_width` chains of random operations on it (Hendrycks and others, 2020)."""

    _bits: ClassVar = (4, 0)

    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill)
        if not 1 <= severity <= self._levels:
            raise ValueError(f"severity must lie between 1 and {self._levels}, but it is {severity}")
        self.severity, self.mixture_width, self.chain_depth = severity, mixture_width, chain_depth
        self.alpha, self.all_ops = alpha, all_ops
        self._operations = (*_MOVES, *_TONES, *(_ENHANCEMENTS if all_ops else ()))

    def _farthest_move(self, side: int) -> float:
        return side / 3

    def _rank_of_a_batch(self, img: Tensor) -> int:
        return 4

    def _shares(self, count: int, parts: int) -> Any:
        return _sample_dirichlet(tensor([[float(self.alpha)] * parts] * count, device="cpu")).numpy()

    def _chain(self, img: AnyImage) -> Any:
        for _ in range(self.chain_depth if self.chain_depth > 0 else 1 + _draws.up_to(2)):
            img = self._any_step(img, self.severity, self._levels)
        return img

    def _render(self, img: AnyImage, choice: None) -> Any:
        source = F.pil_to_tensor(img) if isinstance(img, Image) else img
        count = len(source) if source.ndim >= self._rank_of_a_batch(source) else 1
        kept, changed = self._shares(count, 2).T
        weights = [kept, *(self._shares(count, self.mixture_width).T * changed)]
        mix: Any = 0
        for index, weight in enumerate(weights):
            values = float_pixels(self._chain(source) if index else source)
            mix = mix + constant(weight, values).reshape(-1, *[1] * (source.ndim - 1)) * values
        result = as_tensor(cast(mix, source.dtype))
        return F.to_pil_image(result) if isinstance(img, Image) else result


__getattr__ = missing_names(__name__)
