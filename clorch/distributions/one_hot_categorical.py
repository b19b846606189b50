"""The categorical distribution over one-hot vectors."""

from __future__ import annotations

from typing import Any

import clorch.nn.functional as F
from clorch._core.tensor.base import Tensor
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._families import OverCategories
from clorch.distributions._mathematics import EMPTY, Shape
from clorch.distributions._matrices import identity_like
from clorch.distributions.categorical import Categorical

__all__ = ["OneHotCategorical", "OneHotCategoricalStraightThrough"]


class OneHotCategorical(OverCategories):
    """A Categorical whose samples are one-hot vectors."""

    support = constraints.one_hot
    has_enumerate_support = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(Categorical(probs, logits, validate_args), validate_args)

    mean = forwarded("probs")
    mode = property(lambda self: F.one_hot(self._categorical.mode, self.event_shape[0]).to(self.probs))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        return F.one_hot(self._categorical.sample(sample_shape), self.event_shape[0]).to(self.probs)

    def log_prob(self, value: Tensor) -> Any:
        return self._categorical.log_prob(self._checked(value).max(-1).indices)

    def entropy(self) -> Any:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Any:
        return self._enumerated(identity_like(self._param), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its samples pass their gradient straight on to `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
