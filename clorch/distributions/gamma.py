"""The gamma distribution."""

from __future__ import annotations

from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._operators.construction import as_tensor
from clorch._operators.mathematics.gamma import igamma
from clorch._operators.weighted_sampling import _standard_gamma
from clorch.distributions import constraints
from clorch.distributions._mathematics import EMPTY, Shape, at_least_tiny
from clorch.distributions.exp_family import ExponentialFamily
from clorch.distributions.utils import broadcast_all

__all__ = ["Gamma"]


class Gamma(ExponentialFamily):
    """The density is proportional to `x ** (concentration - 1) * exp(-rate * x)`."""

    arg_constraints: ClassVar[Any] = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _batched = ("concentration", "rate")
    _mean_carrier_measure = 0

    def __init__(self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    mean = property(lambda self: self.concentration / self.rate)
    mode = property(lambda self: ((self.concentration - 1) / self.rate).clamp(min=0))
    variance = property(lambda self: self.concentration / self.rate.square())
    _natural_params = property(lambda self: (self.concentration - 1, -self.rate))

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        standard = _standard_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        return at_least_tiny(standard / self.rate)

    def log_prob(self, value: Tensor) -> Any:
        value = self._checked(as_tensor(value, dtype=self.rate.dtype, device=self.rate.device))
        shape, rate = self.concentration, self.rate
        return shape.xlogy(rate) + (shape - 1).xlogy(value) - rate * value - shape.lgamma()

    def cdf(self, value: Tensor) -> Any:
        return igamma(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Any:
        shape = self.concentration
        return shape - self.rate.log() + shape.lgamma() + (1 - shape) * shape.digamma()

    def _log_normalizer(self, x: Any, y: Any) -> Any:
        return (x + 1).lgamma() - (x + 1) * (-y).log()
