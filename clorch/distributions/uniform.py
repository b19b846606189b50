"""The uniform distribution."""

from __future__ import annotations

import math
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.distributions import constraints
from clorch.distributions._mathematics import EMPTY, Shape, uniform_like
from clorch.distributions.distribution import Distribution
from clorch.distributions.utils import broadcast_all

__all__ = ["Uniform"]


class Uniform(Distribution):
    """Uniform from `low` up to, and without, `high`."""

    has_rsample = True
    _batched = ("low", "high")

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)

    @property
    def arg_constraints(self) -> Any:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        return constraints.interval(self.low, self.high)

    _width = property(lambda self: self.high - self.low)
    mean = property(lambda self: (self.high + self.low) / 2)
    mode = property(lambda self: math.nan * self.high)
    stddev = property(lambda self: self._width / math.sqrt(12))
    variance = property(lambda self: self._width.square() / 12)

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        return self.icdf(uniform_like(self.low, self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Any:
        inside = constraints.half_open_interval(self.low, self.high).check(self._checked(value))
        return inside.type_as(self.low).log() - self._width.log()

    def cdf(self, value: Tensor) -> Any:
        return ((self._checked(value) - self.low) / self._width).clamp(0, 1)

    def icdf(self, value: Tensor) -> Any:
        return self.low + value * self._width

    def entropy(self) -> Any:
        return self._width.log()
