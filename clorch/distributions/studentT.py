"""Student's t distribution."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._operators.weighted_sampling import _standard_gamma
from clorch.distributions import constraints
from clorch.distributions._families import LocationScale
from clorch.distributions._mathematics import Shape, normal_like
from clorch.distributions.distribution import Distribution
from clorch.distributions.utils import broadcast_all

__all__ = ["StudentT"]


class StudentT(LocationScale):
    """Student's t with `df` degrees of freedom, shifted and scaled."""

    arg_constraints: ClassVar[Any] = {"df": constraints.positive, **LocationScale.arg_constraints}
    _batched = ("df", "loc", "scale")

    cdf, icdf = Distribution.cdf, Distribution.icdf

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self.df, loc, scale = broadcast_all(df, loc, scale)
        super().__init__(loc, scale, validate_args)

    @property
    def mean(self) -> Any:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def variance(self) -> Any:
        finite = self.scale.square() * self.df / (self.df - 2).masked_fill(self.df <= 2, 1)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    stddev = Distribution.stddev

    def _standard_sample(self, shape: Shape) -> Any:
        normal = normal_like(self.df, shape)
        return normal * (2 * _standard_gamma((self.df / 2).expand(shape)) / self.df).rsqrt()

    def _log_area(self) -> Any:
        return (math.pi * self.df).log() / 2 + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    def _standard_log_prob(self, z: Any) -> Any:
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_area()

    @property
    def _standard_entropy(self) -> Any:
        power = (self.df + 1) / 2
        return power * (power.digamma() - (self.df / 2).digamma()) + self._log_area()
