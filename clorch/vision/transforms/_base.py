"""What the transform classes share."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from clorch.nn import Module
from clorch.vision.transforms import _draws, functional

Range = float | Sequence[float]


class ImageTransform(Module):
    """Choosing and applying are separate steps, so that v2 can treat several images alike."""

    # v2 has functions of its own, which also move boxes and masks.
    _functions: Any = functional

    def _fill_for(self, img: Any) -> Any:
        return self.fill

    def _choose(self, img: Any) -> Any:
        """Whatever is random in one call."""

    def _render(self, img: Any, choice: Any) -> Any:
        raise NotImplementedError

    def forward(self, img: Any) -> Any:
        return self._render(img, self._choose(img))

    def extra_repr(self) -> str:
        settings = {name: value for name, value in vars(self).items() if name[0] != "_" and name != "training"}
        return ", ".join(f"{name}={value}" for name, value in settings.items())


class Sometimes(ImageTransform):
    """A transform whose choice is whether to act, which it does with probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = probability(p)

    def _choose(self, img: Any) -> Any:
        return _draws.happens(self.p)


def probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"p must be a probability between 0 and 1, but it is {p}")
    return p


def pair(given: Any, name: str) -> Sequence[float]:
    if not isinstance(given, Sequence):
        raise TypeError(f"{name} takes a pair of numbers, not {given!r}")
    if len(given) != 2:
        raise ValueError(f"{name} should have two numbers, but it is {given}")
    return given


def interval(given: Any, name: str, middle: float = 0) -> list[float]:
    """The two ends of a range that is given by them, or by its reach on each side of `middle`."""
    if not isinstance(given, numbers.Real):
        return [float(end) for end in pair(given, name)]
    if given < 0:
        raise ValueError(f"As a single number, {name} must not be negative, but it is {given}")
    return [middle - float(given), middle + float(given)]
