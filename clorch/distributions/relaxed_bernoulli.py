"""The binary Concrete distribution (Maddison et al., 2017)."""

from __future__ import annotations

from typing import Any, ClassVar

import clorch.nn.functional as F
from clorch._core.tensor.base import Tensor
from clorch._operators.construction import as_tensor
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._elementwise_transforms import SigmoidTransform
from clorch.distributions._families import Trials
from clorch.distributions._mathematics import EMPTY, Parameter, Shape, uniform_like
from clorch.distributions.transformed_distribution import TransformedDistribution
from clorch.distributions.utils import probs_to_logits

__all__ = ["LogitRelaxedBernoulli", "RelaxedBernoulli"]


class LogitRelaxedBernoulli(Trials):
    """The logit of a RelaxedBernoulli."""

    support = constraints.real
    _shared = ("temperature",)

    def __init__(
        self, temperature: Any, probs: Parameter = None, logits: Parameter = None, validate_args: bool | None = None
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        noise = probs_to_logits(uniform_like(self.probs, self._extended_shape(sample_shape)), is_binary=True)
        return (noise + probs_to_logits(self.probs, is_binary=True)) / self.temperature

    def log_prob(self, value: Tensor) -> Any:
        noise = self.logits - self._checked(value) * self.temperature
        return as_tensor(self.temperature).log() + F.logsigmoid(noise) + F.logsigmoid(-noise)


class RelaxedBernoulli(TransformedDistribution):
    """A distribution on the unit interval that tends to a Bernoulli as `temperature` falls to zero."""

    arg_constraints: ClassVar[Any] = dict(Trials.arg_constraints)
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, temperature: Any, probs: Parameter = None, logits: Parameter = None, validate_args: bool | None = None
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args=False)
        super().__init__(base, SigmoidTransform(), validate_args)

    temperature = forwarded("base_dist.temperature")
    probs = forwarded("base_dist.probs")
    logits = forwarded("base_dist.logits")
