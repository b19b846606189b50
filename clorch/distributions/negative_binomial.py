"""The negative binomial distribution."""

from __future__ import annotations

from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._operators.weighted_sampling import poisson
from clorch.distributions import constraints
from clorch.distributions._families import CountedTrials
from clorch.distributions._mathematics import EMPTY, Shape
from clorch.distributions.gamma import Gamma

__all__ = ["NegativeBinomial"]


class NegativeBinomial(CountedTrials):
    """The number of successes before `total_count` failures."""

    arg_constraints: ClassVar[Any] = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    mean = property(lambda self: self.total_count * self.logits.exp())
    mode = property(lambda self: ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0))
    variance = property(lambda self: self.mean / (-self.logits).sigmoid())

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        return poisson(Gamma(self.total_count, (-self.logits).exp(), validate_args=False).sample(sample_shape))

    def log_prob(self, value: Tensor) -> Any:
        trials = self.total_count + self._checked(value)
        log_orders = trials.lgamma() - (value + 1.0).lgamma() - self.total_count.lgamma()
        return self._log_chance(value, self.total_count) + log_orders.masked_fill(trials == 0, 0)
