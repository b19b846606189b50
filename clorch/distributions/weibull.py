"""The Weibull distribution."""

from __future__ import annotations

from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import ones_like
from clorch.distributions import constraints
from clorch.distributions._elementwise_transforms import AffineTransform, PowerTransform
from clorch.distributions.exponential import Exponential
from clorch.distributions.transformed_distribution import TransformedDistribution
from clorch.distributions.utils import broadcast_all, euler_constant

__all__ = ["Weibull"]


class Weibull(TransformedDistribution):
    """The chance of exceeding x is `exp(-(x / scale) ** concentration)`."""

    arg_constraints: ClassVar[Any] = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    _batched = ("base_dist", "scale", "concentration", "concentration_reciprocal")

    def __init__(self, scale: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        self.concentration_reciprocal = self.concentration.reciprocal()
        steps = [PowerTransform(self.concentration_reciprocal), AffineTransform(0, self.scale)]
        super().__init__(Exponential(ones_like(self.scale), validate_args=False), steps, validate_args)

    def _standard_moment(self, order: int) -> Any:
        return (1 + order * self.concentration_reciprocal).lgamma().exp()

    mean = property(lambda self: self.scale * self._standard_moment(1))
    mode = property(lambda self: self.scale * (1 - self.concentration_reciprocal).pow(self.concentration_reciprocal))
    variance = property(lambda self: self.scale.square() * (self._standard_moment(2) - self._standard_moment(1) ** 2))

    def entropy(self) -> Any:
        return euler_constant * (1 - self.concentration_reciprocal) + (self.scale / self.concentration).log() + 1
