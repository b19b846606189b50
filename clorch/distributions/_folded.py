"""What the half-normal and half-Cauchy distributions share."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._operators.comparison import where
from clorch.distributions import constraints
from clorch.distributions._attributes import filled, forwarded
from clorch.distributions._elementwise_transforms import AbsTransform
from clorch.distributions.transformed_distribution import TransformedDistribution


class Folded(TransformedDistribution):
    """The absolute value of a variable that is symmetric around zero."""

    arg_constraints: ClassVar[Any] = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _unfolded: ClassVar[Any]

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(self._unfolded(0, scale, validate_args=False), AbsTransform(), validate_args)

    scale = forwarded("base_dist.scale")
    mode = filled(0, "scale")

    def log_prob(self, value: Tensor) -> Any:
        value = self._checked(value)
        return where(value >= 0, self.base_dist.log_prob(value) + math.log(2), -math.inf)

    def cdf(self, value: Tensor) -> Any:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, prob: Tensor) -> Any:
        return self.base_dist.icdf((prob + 1) / 2)

    def entropy(self) -> Any:
        return self.base_dist.entropy() - math.log(2)
