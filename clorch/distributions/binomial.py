"""The binomial distribution."""

from __future__ import annotations

from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import arange
from clorch._operators.weighted_sampling import binomial
from clorch._runtime.record import segment
from clorch.distributions import constraints
from clorch.distributions._families import CountedTrials, Trials
from clorch.distributions._mathematics import EMPTY, Parameter, Shape

__all__ = ["Binomial"]


class Binomial(CountedTrials):
    """The number of successes in `total_count` trials."""

    arg_constraints: ClassVar[Any] = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}
    has_enumerate_support = True

    def __init__(
        self,
        total_count: Tensor | float = 1,
        probs: Parameter = None,
        logits: Parameter = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(total_count, probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    mean = property(lambda self: self.total_count * self.probs)
    mode = property(lambda self: ((self.total_count + 1) * self.probs).floor().clamp(max=self.total_count))
    variance = property(lambda self: self.mean * (1 - self.probs))

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        shape = self._extended_shape(sample_shape)
        return binomial(self.total_count.detach().expand(shape), self.probs.detach().expand(shape))

    def log_prob(self, value: Tensor) -> Any:
        failures = self.total_count - self._checked(value)
        log_orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return self._log_chance(value, failures) + log_orders

    def entropy(self) -> Any:
        log_probs = self.log_prob(self.enumerate_support(expand=False))
        return -(log_probs.exp() * log_probs).sum(0)

    def enumerate_support(self, expand: bool = True) -> Any:
        with segment.eagerly():
            fewest, most = self.total_count.detach().aminmax()
        if fewest != most:
            raise NotImplementedError("`enumerate_support` and `entropy` need the same total_count across the batch.")
        return self._enumerated(arange(int(most) + 1, dtype=most.dtype, device=most.device), expand)
