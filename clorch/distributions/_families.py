"""What distributions with the same kind of parameters share."""

from __future__ import annotations

from typing import Any, ClassVar

import clorch.nn.functional as F
from clorch._core.tensor.base import Tensor
from clorch._operators.inspection import result_type
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._mathematics import EMPTY, Parameter, Shape
from clorch.distributions.distribution import Distribution
from clorch.distributions.utils import broadcast_all, clamp_probs, lazy_property, logits_to_probs, probs_to_logits


class LocationScale(Distribution):
    """The law of `loc + scale * z`. A subclass describes z through the attributes that start with `_standard`."""

    arg_constraints: ClassVar[Any] = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    _batched: ClassVar[tuple[str, ...]] = ("loc", "scale")

    _standard_sample: Any
    _standard_log_prob: Any
    _standard_cdf: Any
    _standard_icdf: Any
    _standard_entropy: Any
    _standard_variance: Any

    mean = mode = forwarded("loc")

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def variance(self) -> Any:
        return self._standard_variance * self.scale.square()

    @property
    def stddev(self) -> Any:
        return self._standard_variance**0.5 * self.scale

    def _standardized(self, value: Tensor) -> Any:
        return (self._checked(value) - self.loc) / self.scale

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        return self.loc + self._standard_sample(self._extended_shape(sample_shape)) * self.scale

    def log_prob(self, value: Tensor) -> Any:
        return self._standard_log_prob(self._standardized(value)) - self.scale.log()

    def cdf(self, value: Tensor) -> Any:
        return self._standard_cdf(self._standardized(value))

    def icdf(self, value: Tensor) -> Any:
        return self.loc + self.scale * self._standard_icdf(value)

    def entropy(self) -> Any:
        return self._standard_entropy + self.scale.log()


def probs_or_logits(probs: Any, logits: Any) -> tuple[str, Any]:
    """The name and value of the one that is given."""
    if (probs is None) == (logits is None):
        raise ValueError("Give exactly one of `probs` and `logits`.")
    return ("probs", probs) if logits is None else ("logits", logits)


class Trials(Distribution):
    """A distribution with a chance of success, given as `probs` or `logits`. The other is computed on first use."""

    arg_constraints: ClassVar[Any] = {"probs": constraints.unit_interval, "logits": constraints.real}
    _batched: ClassVar[tuple[str, ...]] = ("probs", "logits", "_param")

    param_shape = forwarded("_param.shape")

    def __init__(self, probs: Parameter = None, logits: Parameter = None, validate_args: bool | None = None) -> None:
        name, given = probs_or_logits(probs, logits)
        (self._param,) = broadcast_all(given)
        setattr(self, name, self._param)
        super().__init__(self._param.shape, validate_args=validate_args)

    @lazy_property
    def probs(self) -> Any:
        return logits_to_probs(self.logits, is_binary=True)

    @lazy_property
    def logits(self) -> Any:
        return probs_to_logits(self.probs, is_binary=True)


class CountedTrials(Trials):
    _batched = (*Trials._batched, "total_count")

    def __init__(
        self,
        total_count: Tensor | float,
        probs: Parameter = None,
        logits: Parameter = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = probs_or_logits(probs, logits)
        count, chance = broadcast_all(total_count, given)
        self.total_count = count.type_as(chance)
        super().__init__(**{name: chance}, validate_args=validate_args)

    def _log_chance(self, successes: Any, failures: Any) -> Any:
        """The log-probability of one sequence of trials."""
        if self._param is not vars(self).get("probs"):
            return successes * F.logsigmoid(self.logits) + failures * F.logsigmoid(-self.logits)
        # The two terms' gradients nearly cancel, which would magnify the rounding of a logit.
        probs = clamp_probs(self.probs).double()
        return (successes * probs.log() + failures * (-probs).log1p()).to(result_type(successes, self.probs))


class OverCategories(Distribution):
    """A distribution over vectors that is built on the Categorical in `_categorical`."""

    arg_constraints: ClassVar[Any] = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _batched: ClassVar[tuple[str, ...]] = ("_categorical",)

    probs = forwarded("_categorical.probs")
    logits = forwarded("_categorical.logits")
    param_shape = forwarded("_categorical.param_shape")
    _param = forwarded("_categorical._param")

    def __init__(self, categorical: Any, validate_args: bool | None) -> None:
        self._categorical = categorical
        # The Categorical has checked the parameters.
        super().__init__(categorical.batch_shape, categorical.param_shape[-1:], validate_args=False)
        self._validate_args = type(self)._validate_args if validate_args is None else validate_args
