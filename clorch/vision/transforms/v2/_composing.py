"""The v2 transforms that call other transforms. Their choices all come from the default generator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._operators.construction import tensor
from clorch._operators.weighted_sampling import multinomial
from clorch.nn import ModuleList
from clorch.vision import transforms as v1
from clorch.vision.transforms import _draws
from clorch.vision.transforms._base import probability
from clorch.vision.transforms._composing import Transforms
from clorch.vision.transforms.v2._samples import Transform, whole

__all__ = ["Compose", "Lambda", "RandomApply", "RandomChoice", "RandomOrder"]


class Compose(Transform):
    """Applies `transforms` in order."""

    def __init__(self, transforms: Transforms) -> None:
        super().__init__()
        if not isinstance(transforms, Sequence | ModuleList):
            raise TypeError(f"transforms takes callables in a sequence, not {type(transforms).__name__}")
        if not len(transforms):
            raise ValueError("transforms must not be empty")
        self.transforms = transforms

    def _steps(self) -> Transforms:
        return self.transforms

    def forward(self, *inputs: Any) -> Any:
        sample = whole(inputs)
        for step in self._steps():
            sample = step(*sample) if len(inputs) > 1 else step(sample)
        return sample


class RandomApply(Compose):
    """Applies all of `transforms` with probability `p`, and otherwise none."""

    def __init__(self, transforms: Transforms, p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = probability(p)

    def _steps(self) -> Transforms:
        return self.transforms if _draws.happens(self.p) else []


class RandomChoice(Compose):
    """Applies one of `transforms`, picked with the weights `p`."""

    def __init__(self, transforms: Transforms, p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        weights = [1] * len(transforms) if p is None else p
        if len(weights) != len(transforms):
            raise ValueError(f"p needs a weight for each of {len(transforms)} transforms, but it is {p}")
        self.p = [weight / sum(weights) for weight in weights]

    def _steps(self) -> Transforms:
        return [self.transforms[int(multinomial(tensor(self.p), 1))]]


class RandomOrder(Compose):
    """Applies all of `transforms`, in a random order."""

    def _steps(self) -> Transforms:
        return [self.transforms[index] for index in _draws.order(len(self.transforms))]


class Lambda(Transform, v1.Lambda):
    """Applies a function to the parts of a sample that have one of `types`, by default to all."""

    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__(lambd)
        self.types = self._transformed_types = types or (object,)

    def transform(self, inpt: Any, params: Any) -> Any:
        return self.lambd(inpt)
