"""The Kumaraswamy distribution."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import zeros_like
from clorch.distributions import constraints
from clorch.distributions._elementwise_transforms import AffineTransform, PowerTransform
from clorch.distributions._mathematics import log_beta
from clorch.distributions.transformed_distribution import TransformedDistribution
from clorch.distributions.uniform import Uniform
from clorch.distributions.utils import broadcast_all, euler_constant

__all__ = ["Kumaraswamy"]


class Kumaraswamy(TransformedDistribution):
    """The cumulative distribution function is `1 - (1 - x ** concentration1) ** concentration0`."""

    arg_constraints: ClassVar[Any] = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True
    _batched = ("base_dist", "concentration1", "concentration0")

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = a, b = broadcast_all(concentration1, concentration0)
        steps = [PowerTransform(1 / b), AffineTransform(1.0, -1.0), PowerTransform(1 / a)]
        super().__init__(Uniform(zeros_like(a), 1, validate_args=False), steps, validate_args)

    def _moment(self, order: int) -> Any:
        return self.concentration0 * log_beta(1 + order / self.concentration1, self.concentration0).exp()

    mean = property(lambda self: self._moment(1))
    variance = property(lambda self: self._moment(2) - self.mean.square())

    @property
    def mode(self) -> Any:
        a, b = self.concentration1, self.concentration0
        return ((a - 1) / (a * b - 1)).pow(1 / a).masked_fill((a < 1) | (b < 1), math.nan)

    def entropy(self) -> Any:
        a, b = self.concentration1, self.concentration0
        harmonic = (b + 1).digamma() + euler_constant
        return 1 - 1 / b + (1 - 1 / a) * harmonic - a.log() - b.log()
