"""The exponential distribution."""

from __future__ import annotations

from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch.distributions import constraints
from clorch.distributions._attributes import filled
from clorch.distributions._mathematics import EMPTY, Shape
from clorch.distributions.exp_family import ExponentialFamily
from clorch.distributions.utils import broadcast_all

__all__ = ["Exponential"]


class Exponential(ExponentialFamily):
    """The waiting time for an event that happens at `rate`."""

    arg_constraints: ClassVar[Any] = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _batched = ("rate",)
    _mean_carrier_measure = 0

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    mean = stddev = property(lambda self: self.rate.reciprocal())
    mode = filled(0, "rate")
    variance = property(lambda self: self.rate.pow(-2))
    _natural_params = property(lambda self: (-self.rate,))

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Any:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Any:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Any:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Any:
        return 1 - self.rate.log()

    def _log_normalizer(self, x: Any) -> Any:
        return -(-x).log()
