"""The logistic-normal distribution."""

from __future__ import annotations

from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._event_transforms import StickBreakingTransform
from clorch.distributions.normal import Normal
from clorch.distributions.transformed_distribution import TransformedDistribution

__all__ = ["LogisticNormal"]


class LogisticNormal(TransformedDistribution):
    """`Normal(loc, scale)`, mapped onto the simplex by stick breaking."""

    arg_constraints: ClassVar[Any] = dict(Normal.arg_constraints)
    support = constraints.simplex
    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, validate_args=False)
        super().__init__(base if base.batch_shape else base.expand([1]), StickBreakingTransform(), validate_args)

    loc = forwarded("base_dist.base_dist.loc")
    scale = forwarded("base_dist.base_dist.scale")
