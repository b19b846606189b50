"""The geometric distribution."""

from __future__ import annotations

from typing import Any

from clorch._core.support.limits import finfo
from clorch._core.tensor.base import Tensor
from clorch._operators.comparison import where
from clorch.distributions import constraints
from clorch.distributions._attributes import filled
from clorch.distributions._families import Trials
from clorch.distributions._mathematics import EMPTY, Parameter, Shape, binary_cross_entropy
from clorch.distributions._validation import validate

__all__ = ["Geometric"]


class Geometric(Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(self, probs: Parameter = None, logits: Parameter = None, validate_args: bool | None = None) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            validate(self, "parameter probs", self.probs, constraints.positive)

    mean = property(lambda self: 1 / self.probs - 1)
    mode = filled(0, "probs")
    variance = property(lambda self: self.mean / self.probs)

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        probs = self.probs.detach()
        uniform = probs.new_empty(self._extended_shape(sample_shape)).uniform_(finfo(probs.dtype).tiny, 1)
        return (uniform.log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Any:
        is_certain = (self._checked(value) == 0) & (self.probs == 1)
        return value * (-where(is_certain, 0, self.probs)).log1p() + self.probs.log()

    def entropy(self) -> Any:
        return binary_cross_entropy(self.logits, self.probs) / self.probs
