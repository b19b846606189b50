"""The inverse gamma distribution."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._elementwise_transforms import PowerTransform
from clorch.distributions.gamma import Gamma
from clorch.distributions.transformed_distribution import TransformedDistribution

__all__ = ["InverseGamma"]


class InverseGamma(TransformedDistribution):
    """The reciprocal of `Gamma(concentration, rate)`."""

    arg_constraints: ClassVar[Any] = dict(Gamma.arg_constraints)
    support = constraints.positive
    has_rsample = True

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        base = Gamma(concentration, rate, validate_args=False)
        super().__init__(base, PowerTransform(base.rate.new_full((), -1)), validate_args)

    concentration = forwarded("base_dist.concentration")
    rate = forwarded("base_dist.rate")
    mean = property(lambda self: (self.rate / (self.concentration - 1)).masked_fill(self.concentration <= 1, math.inf))
    mode = property(lambda self: self.rate / (self.concentration + 1))

    @property
    def variance(self) -> Any:
        shape = self.concentration
        return (self.rate.square() / ((shape - 1).square() * (shape - 2))).masked_fill(shape <= 2, math.inf)

    def entropy(self) -> Any:
        shape = self.concentration
        return shape + self.rate.log() + shape.lgamma() - (1 + shape) * shape.digamma()
