"""The Concrete, or Gumbel-softmax, distribution (Maddison et al., 2017; Jang et al., 2017)."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._operators.construction import as_tensor
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._elementwise_transforms import ExpTransform
from clorch.distributions._families import OverCategories
from clorch.distributions._mathematics import EMPTY, Shape, uniform_like
from clorch.distributions.categorical import Categorical
from clorch.distributions.transformed_distribution import TransformedDistribution
from clorch.distributions.utils import clamp_probs

__all__ = ["ExpRelaxedCategorical", "RelaxedOneHotCategorical"]


class ExpRelaxedCategorical(OverCategories):
    """The logarithm of a RelaxedOneHotCategorical."""

    support = constraints.real_vector
    has_rsample = True
    _shared = ("temperature",)

    def __init__(
        self,
        temperature: Any,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(Categorical(probs, logits, validate_args), validate_args)

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        uniform = clamp_probs(uniform_like(self.logits, self._extended_shape(sample_shape)))
        return ((self.logits - (-uniform.log()).log()) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Any:
        count, scores = self.event_shape[0], self.logits - self._checked(value) * self.temperature
        log_temperature = as_tensor(self.temperature).log()
        return scores.log_softmax(-1).sum(-1) + (math.lgamma(count) + (count - 1) * log_temperature)


class RelaxedOneHotCategorical(TransformedDistribution):
    """A distribution on the simplex that tends to a OneHotCategorical as `temperature` falls to zero."""

    arg_constraints: ClassVar[Any] = dict(OverCategories.arg_constraints)
    support = constraints.simplex
    has_rsample = True

    def __init__(
        self,
        temperature: Any,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args=False)
        super().__init__(base, ExpTransform(), validate_args)

    temperature = forwarded("base_dist.temperature")
    probs = forwarded("base_dist.probs")
    logits = forwarded("base_dist.logits")
