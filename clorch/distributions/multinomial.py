"""The multinomial distribution."""

from __future__ import annotations

import math
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import arange, ones_like
from clorch.distributions import constraints
from clorch.distributions._families import OverCategories
from clorch.distributions._mathematics import EMPTY, Shape
from clorch.distributions.binomial import Binomial
from clorch.distributions.categorical import Categorical
from clorch.distributions.utils import broadcast_all

__all__ = ["Multinomial"]


class Multinomial(OverCategories):
    """How often each category comes up in `total_count` draws. `log_prob` takes the total from its value."""

    _shared = ("total_count",)

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("inhomogeneous total_count is not supported")
        if total_count < 0:
            raise ValueError(f"total_count must not be negative, but got {total_count}")
        self.total_count = total_count
        super().__init__(Categorical(probs, logits, validate_args), validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Any:
        return constraints.multinomial(self.total_count)

    mean = property(lambda self: self.total_count * self.probs)
    variance = property(lambda self: self.mean * (1 - self.probs))

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        draws = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        counts = draws.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, draws, ones_like(draws)).type_as(self.probs)

    def log_prob(self, value: Tensor) -> Any:
        logits, value = broadcast_all(self.logits, self._checked(value))
        log_orders = (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return log_orders + (value * logits.masked_fill((value == 0) & (logits == -math.inf), 0)).sum(-1)

    def entropy(self) -> Any:
        marginals = Binomial(self.total_count, self.probs, validate_args=False)
        counts = marginals._enumerated(arange(self.total_count + 1).to(self.probs), expand=False)
        log_factorials = (marginals.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._categorical.entropy() - math.lgamma(self.total_count + 1) + log_factorials
