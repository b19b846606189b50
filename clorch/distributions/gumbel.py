"""The Gumbel distribution."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from clorch._core.support.limits import finfo
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import full_like
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._elementwise_transforms import AffineTransform, ExpTransform
from clorch.distributions._families import LocationScale
from clorch.distributions.transformed_distribution import TransformedDistribution
from clorch.distributions.uniform import Uniform
from clorch.distributions.utils import broadcast_all, euler_constant

__all__ = ["Gumbel"]


class Gumbel(TransformedDistribution):
    """The cumulative distribution function is `exp(-exp((loc - x) / scale))`."""

    arg_constraints: ClassVar[Any] = dict(LocationScale.arg_constraints)
    support = constraints.real
    _batched = ("base_dist", "loc", "scale")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        limits, log = finfo(self.loc.dtype), ExpTransform().inv
        base = Uniform(full_like(self.loc, limits.tiny), 1 - limits.eps, validate_args=False)
        steps = [log, AffineTransform(0, -1), log, AffineTransform(self.loc, -self.scale)]
        super().__init__(base, steps, validate_args)

    mean = property(lambda self: self.loc + euler_constant * self.scale)
    mode = forwarded("loc")
    stddev = property(lambda self: math.pi / math.sqrt(6) * self.scale)
    variance = property(lambda self: self.stddev.square())

    def log_prob(self, value: Tensor) -> Any:
        exponent = (self.loc - self._checked(value)) / self.scale
        return exponent - exponent.exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Any:
        return (-((self.loc - self._checked(value)) / self.scale).exp()).exp()

    def entropy(self) -> Any:
        return self.scale.log() + (1 + euler_constant)
