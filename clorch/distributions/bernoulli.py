"""The Bernoulli distribution."""

from __future__ import annotations

import math
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import arange
from clorch._operators.weighted_sampling import bernoulli
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._families import Trials
from clorch.distributions._mathematics import EMPTY, Shape, binary_cross_entropy
from clorch.distributions.exp_family import ExponentialFamily

__all__ = ["Bernoulli"]


class Bernoulli(Trials, ExponentialFamily):
    """One with chance `probs`, and otherwise zero."""

    support = constraints.boolean
    has_enumerate_support = True
    _mean_carrier_measure = 0

    mean = forwarded("probs")
    mode = property(lambda self: (self.probs > 0.5).to(self.probs).masked_fill(self.probs == 0.5, math.nan))
    variance = property(lambda self: self.probs * (1 - self.probs))
    _natural_params = property(lambda self: (self.probs.logit(),))

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        return bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Any:
        return -binary_cross_entropy(self.logits, self._checked(value))

    def entropy(self) -> Any:
        return binary_cross_entropy(self.logits, self.probs)

    def enumerate_support(self, expand: bool = True) -> Any:
        return self._enumerated(arange(2, dtype=self._param.dtype, device=self._param.device), expand)

    def _log_normalizer(self, x: Any) -> Any:
        return x.exp().log1p()
