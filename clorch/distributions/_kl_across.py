"""KL divergences that are worked out as a cross-entropy less an entropy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from clorch._operators.factories import full_like
from clorch.distributions._mathematics import log_beta
from clorch.distributions.bernoulli import Bernoulli
from clorch.distributions.beta import Beta
from clorch.distributions.binomial import Binomial
from clorch.distributions.continuous_bernoulli import ContinuousBernoulli
from clorch.distributions.exponential import Exponential
from clorch.distributions.gamma import Gamma
from clorch.distributions.gumbel import Gumbel
from clorch.distributions.kl import register_kl
from clorch.distributions.laplace import Laplace
from clorch.distributions.normal import Normal
from clorch.distributions.pareto import Pareto
from clorch.distributions.poisson import Poisson
from clorch.distributions.uniform import Uniform
from clorch.distributions.utils import euler_constant


def _cross_entropy(q_type: type, *p_types: type) -> Callable[[Any], Any]:
    """Register the divergences that follow from a function for the expectation of `-q.log_prob(x)` under p."""

    def register(function: Any) -> Any:
        for p_type in p_types:
            register_kl(p_type, q_type)(lambda p, q: function(p, q) - p.entropy())
        return function

    return register


def _mean_log_between(low: Any, high: Any) -> Any:
    return (high.xlogy(high) - low.xlogy(low)) / (high - low) - 1


def _mean_log(p: Any) -> Any:
    """The expectation of `log(x)`."""
    match p:
        case Beta():
            return p._dirichlet._mean_log()[..., 0]
        case Exponential():
            return -euler_constant - p.rate.log()
        case Pareto():
            return p.scale.log() + 1 / p.alpha
    return _mean_log_between(p.low, p.high)


def _mean_decay(p: Any, loc: Any, scale: Any) -> Any:
    """The expectation of `exp((loc - x) / scale)`."""
    match p:
        case Uniform():
            return (((loc - p.low) / scale).exp() - ((loc - p.high) / scale).exp()) * scale / p._width
        case Normal():
            return ((loc - p.loc) / scale + (p.scale / scale).square() / 2).exp()
        case Gumbel():
            return ((loc - p.loc) / scale + (1 + p.scale / scale).lgamma()).exp()
    shape = p.concentration if isinstance(p, Gamma) else 1
    return (loc / scale - shape * (1 / (p.rate * scale)).log1p()).exp()


def _infinite_outside(p: Any, low: Any, high: Any, value: Any) -> Any:
    """`value`, or infinity where p has mass outside q's support, which runs from `low` to `high`."""
    own_low, own_high = getattr(p.support, "lower_bound", -math.inf), getattr(p.support, "upper_bound", math.inf)
    is_outside = (own_low < low) | (own_high > high)
    return value if is_outside is False else value.masked_fill(is_outside, math.inf)


@_cross_entropy(Normal, Beta, ContinuousBernoulli, Exponential, Gamma, Gumbel, Laplace, Pareto, Uniform)
def _to_normal(p: Any, q: Any) -> Any:
    return (p.variance + (p.mean - q.loc).square()) / (2 * q.variance) + q.scale.log() + math.log(2 * math.pi) / 2


@_cross_entropy(Exponential, Beta, ContinuousBernoulli, Gamma, Pareto, Uniform)
def _to_exponential(p: Any, q: Any) -> Any:
    return _infinite_outside(p, 0, math.inf, q.rate * p.mean - q.rate.log())


@_cross_entropy(Gamma, Beta, Exponential, Pareto, Uniform)
def _to_gamma(p: Any, q: Any) -> Any:
    value = q.rate * p.mean - (q.concentration - 1) * _mean_log(p) + q._log_normalizer(*q._natural_params)
    return _infinite_outside(p, 0, math.inf, value)


@_cross_entropy(Gumbel, Exponential, Gamma, Gumbel, Normal, Uniform)
def _to_gumbel(p: Any, q: Any) -> Any:
    return q.scale.log() + (p.mean - q.loc) / q.scale + _mean_decay(p, q.loc, q.scale)


@_cross_entropy(Pareto, Pareto, Uniform)
def _to_pareto(p: Any, q: Any) -> Any:
    value = (q.alpha + 1) * _mean_log(p) - q.alpha * q.scale.log() - q.alpha.log()
    return _infinite_outside(p, q.scale, math.inf, value)


@_cross_entropy(Uniform, Beta, ContinuousBernoulli, Uniform)
def _to_uniform(p: Any, q: Any) -> Any:
    return _infinite_outside(p, q.low, q.high, q.entropy())


@_cross_entropy(ContinuousBernoulli, Beta, ContinuousBernoulli, Uniform)
def _to_continuous_bernoulli(p: Any, q: Any) -> Any:
    return _infinite_outside(p, 0, 1, q._cross_entropy(p.mean))


@_cross_entropy(Beta, Uniform)
def _to_beta(p: Any, q: Any) -> Any:
    a, b = q.concentration1, q.concentration0
    value = log_beta(a, b) - (a - 1) * _mean_log(p) - (b - 1) * _mean_log_between(1 - p.high, 1 - p.low)
    return _infinite_outside(p, 0, 1, value)


@_cross_entropy(Laplace, Normal)
def _to_laplace(p: Any, q: Any) -> Any:
    z = (p.loc - q.loc) / p.scale
    mean_distance = p.scale * (math.sqrt(2 / math.pi) * (-z.square() / 2).exp() + z * (z / math.sqrt(2)).erf())
    return mean_distance / q.scale + (2 * q.scale).log()


@_cross_entropy(Poisson, Bernoulli)
def _to_poisson(p: Any, q: Any) -> Any:
    return q.rate - p.probs * q.rate.log()


def _infinite(p: Any, q: Any) -> Any:
    return full_like(p.mean, math.inf)


# Whatever their parameters, the families in each list have mass outside the support of the key.
_NEVER_COVERED: dict[type, list[type]] = {
    Bernoulli: [Poisson],
    Binomial: [Poisson],
    Beta: [Exponential, Gamma, Gumbel, Laplace, Normal, Pareto],
    ContinuousBernoulli: [Exponential, Gamma, Gumbel, Laplace, Normal, Pareto],
    Uniform: [Exponential, Gamma, Gumbel, Laplace, Normal, Pareto],
    Exponential: [Gumbel, Laplace, Normal],
    Gamma: [Gumbel, Laplace, Normal],
    Pareto: [Beta, ContinuousBernoulli, Exponential, Gamma, Gumbel, Laplace, Normal],
}
for _q_type, _p_types in _NEVER_COVERED.items():
    for _p_type in _p_types:
        register_kl(_p_type, _q_type)(_infinite)
