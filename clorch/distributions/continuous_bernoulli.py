"""The continuous Bernoulli distribution (Loaiza-Ganem and Cunningham, 2019)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.comparison import where
from clorch._operators.inspection import result_type
from clorch.distributions import constraints
from clorch.distributions._families import Trials
from clorch.distributions._mathematics import EMPTY, Parameter, Shape, binary_cross_entropy, uniform_like
from clorch.distributions._validation import validate
from clorch.distributions.exp_family import ExponentialFamily
from clorch.distributions.utils import broadcast_all, clamp_probs, lazy_property

__all__ = ["ContinuousBernoulli"]


def _log_odds(probs: Tensor) -> Any:
    return probs.log() - (-probs).log1p()


class ContinuousBernoulli(Trials, ExponentialFamily):
    """The density on the unit interval is proportional to `probs ** x * (1 - probs) ** (1 - x)`.

    The closed forms are 0 / 0 at one half, so between `lims` their Taylor series take over.
    """

    support = constraints.unit_interval
    has_rsample = True
    _shared = ("_lims",)
    _mean_carrier_measure = 0

    def __init__(
        self,
        probs: Parameter = None,
        logits: Parameter = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        if probs is not None:
            (given,) = broadcast_all(probs)
            probs = clamp_probs(given)
        self._lims = lims
        super().__init__(probs, logits, validate_args)
        if validate_args and probs is not None:  # By default PyTorch clamps what is out of range.
            validate(self, "parameter probs", given, constraints.unit_interval)

    @lazy_property
    def probs(self) -> Any:
        return clamp_probs(self.logits.sigmoid())

    _natural_params = property(lambda self: (self.logits,))

    def _piecewise(self, closed_form: Callable[[Any], Any], near_half: Any) -> Any:
        is_near = (self.probs > self._lims[0]) & (self.probs <= self._lims[1])
        # Just outside `lims` the closed forms still lose most of float32's digits.
        far = closed_form(self.probs.masked_fill(is_near, self._lims[0]).double())
        return where(is_near, near_half, far.to(result_type(self.probs, near_half)))

    def _cont_bern_log_norm(self) -> Any:
        x = (self.probs - 0.5).square()
        return self._piecewise(lambda p: (_log_odds(p) / (2 * p - 1)).log(), math.log(2) + (4 / 3 + 104 / 45 * x) * x)

    @property
    def mean(self) -> Any:
        x = self.probs - 0.5
        return self._piecewise(lambda p: p / (2 * p - 1) - 1 / _log_odds(p), 0.5 + (1 / 3 + 16 / 45 * x.square()) * x)

    @property
    def variance(self) -> Any:
        x = (self.probs - 0.5).square()
        series = 1 / 12 - (1 / 15 - 128 / 945 * x) * x
        return self._piecewise(lambda p: p * (p - 1) / (1 - 2 * p).square() + 1 / _log_odds(p).square(), series)

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        return self.icdf(uniform_like(self.probs, self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Any:
        return self._cont_bern_log_norm() - binary_cross_entropy(self.logits, self._checked(value))

    def cdf(self, value: Tensor) -> Any:
        value = self._checked(value)
        inside = self._piecewise(lambda p: (value * _log_odds(p)).expm1() * (1 - p) / (2 * p - 1), value)
        return inside.masked_fill(value <= 0, 0).masked_fill(value >= 1, 1)

    def icdf(self, value: Tensor) -> Any:
        return self._piecewise(lambda p: ((value * (2 * p - 1) - p).log1p() - (-p).log1p()) / _log_odds(p), value)

    def _cross_entropy(self, mean: Any) -> Any:
        """The expectation of `-log_prob` under any distribution with this mean."""
        return -mean * self.logits - (-self.probs).log1p() - self._cont_bern_log_norm()

    def entropy(self) -> Any:
        return -self.mean * _log_odds(self.probs) - (-self.probs).log1p() - self._cont_bern_log_norm()

    def _log_normalizer(self, x: Any) -> Any:
        is_near = (x > self._lims[0] - 0.5) & (x <= self._lims[1] - 0.5)
        far = x.masked_fill(is_near, 1)
        return where(is_near, x / 2 + x**2 / 24 - x**4 / 2880, (far.expm1() / far).log())
