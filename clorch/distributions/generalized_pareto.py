"""The generalized Pareto distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._operators.comparison import where
from clorch._operators.mathematics.logarithms import expm1, log1p
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._families import LocationScale
from clorch.distributions._mathematics import EMPTY, Shape, uniform_like
from clorch.distributions.distribution import Distribution
from clorch.distributions.utils import broadcast_all

__all__ = ["GeneralizedPareto"]


class GeneralizedPareto(Distribution):
    """The chance of exceeding `loc + scale * z` is `(1 + concentration * z) ** (-1 / concentration)`."""

    arg_constraints: ClassVar[Any] = {**LocationScale.arg_constraints, "concentration": constraints.real}
    has_rsample = True
    _batched = ("loc", "scale", "concentration")

    def __init__(
        self,
        loc: Tensor | float,
        scale: Tensor | float,
        concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.loc, self.scale, self.concentration = broadcast_all(loc, scale, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        end = where(self.concentration < 0, self.loc - self.scale / self.concentration, math.inf)
        return constraints.interval(self.loc, end)

    mode = forwarded("loc")

    @property
    def mean(self) -> Any:
        missing = self.concentration >= 1
        return (self.loc + self.scale / (1 - self.concentration.masked_fill(missing, 0))).masked_fill(missing, math.nan)

    @property
    def variance(self) -> Any:
        missing = self.concentration >= 0.5
        shape = self.concentration.masked_fill(missing, 0)
        return (self.scale.square() / ((1 - shape).square() * (1 - 2 * shape))).masked_fill(missing, math.nan)

    def _bent(self, function: Callable[[Any], Any], x: Any) -> Any:
        """`function(concentration * x) / concentration`, which tends to x as the concentration vanishes."""
        vanishes = self.concentration.abs() <= 1e-8
        shape = self.concentration.masked_fill(vanishes, 1)
        return where(vanishes, x, function(shape * x) / shape)

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        return self.icdf(uniform_like(self.loc, self._extended_shape(sample_shape)))

    def log_survival_function(self, value: Tensor) -> Any:
        return -self._bent(log1p, (self._checked(value) - self.loc) / self.scale)

    def log_prob(self, value: Tensor) -> Any:
        return (1 + self.concentration) * self.log_survival_function(value) - self.scale.log()

    def cdf(self, value: Tensor) -> Any:
        return -self.log_survival_function(value).expm1()

    def log_cdf(self, value: Tensor) -> Any:
        return (-self.log_survival_function(value).exp()).log1p()

    def icdf(self, value: Tensor) -> Any:
        return self.loc + self.scale * self._bent(expm1, -(-value).log1p())

    def entropy(self) -> Any:
        return self.scale.log() + self.concentration + 1
