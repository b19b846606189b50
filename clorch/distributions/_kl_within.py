"""KL divergences between two members of one family."""

from __future__ import annotations

import math
from typing import Any

import clorch.nn.functional as F
from clorch._operators.assertions import require
from clorch.distributions.bernoulli import Bernoulli
from clorch.distributions.beta import Beta
from clorch.distributions.binomial import Binomial
from clorch.distributions.categorical import Categorical
from clorch.distributions.cauchy import Cauchy
from clorch.distributions.dirichlet import Dirichlet
from clorch.distributions.exp_family import ExponentialFamily
from clorch.distributions.exponential import Exponential
from clorch.distributions.gamma import Gamma
from clorch.distributions.geometric import Geometric
from clorch.distributions.half_normal import HalfNormal
from clorch.distributions.independent import Independent
from clorch.distributions.kl import kl_divergence, register_kl
from clorch.distributions.laplace import Laplace
from clorch.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from clorch.distributions.multivariate_normal import MultivariateNormal
from clorch.distributions.normal import Normal
from clorch.distributions.one_hot_categorical import OneHotCategorical
from clorch.distributions.poisson import Poisson
from clorch.distributions.transformed_distribution import TransformedDistribution
from clorch.distributions.utils import _sum_rightmost


def _require_same_events(p: Any, q: Any, error: type[Exception]) -> None:
    if p.event_shape != q.event_shape:
        raise error(f"KL(p || q) needs one event shape, but p has {p.event_shape} and q has {q.event_shape}")


def _weighted_log_ratio(p: Any, q: Any, log_ratio: Any) -> Any:
    """`p * log(p / q)`, with its limits where a probability is zero."""
    return (p * log_ratio).masked_fill(q == 0, math.inf).masked_fill(p == 0, 0)


@register_kl(ExponentialFamily, ExponentialFamily)
def _bregman(p: Any, q: Any) -> Any:
    if type(p) is not type(q):
        raise NotImplementedError(
            f"No KL(p || q) is implemented for {type(p).__name__} and {type(q).__name__}, two exponential families"
        )
    natural, normalizer, means = p._tangent()
    steps = [theirs - mine for mine, theirs in zip(natural, q._natural_params, strict=True)]
    return q._log_normalizer(*q._natural_params) - normalizer - p._inner_product(steps, means)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Any, q: Any) -> Any:
    success = _weighted_log_ratio(p.probs, q.probs, F.softplus(-q.logits) - F.softplus(-p.logits))
    return success + _weighted_log_ratio(1 - p.probs, 1 - q.probs, F.softplus(q.logits) - F.softplus(p.logits))


@register_kl(Binomial, Binomial)
def _binomial(p: Any, q: Any) -> Any:
    message = "The KL divergence of two Binomials is unavailable where q has the larger total_count"
    require(p.total_count >= q.total_count, NotImplementedError, message)
    one_trial = p.probs * (p.logits - q.logits) + (-p.probs).log1p() - (-q.probs).log1p()
    return (p.total_count * one_trial).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(Categorical, Categorical)
def _categorical(p: Any, q: Any) -> Any:
    return _weighted_log_ratio(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hot_categorical(p: Any, q: Any) -> Any:
    return _categorical(p._categorical, q._categorical)


@register_kl(Geometric, Geometric)
def _geometric(p: Any, q: Any) -> Any:
    return -p.entropy() - (-q.probs).log1p() / p.probs - q.logits


@register_kl(Poisson, Poisson)
def _poisson(p: Any, q: Any) -> Any:
    return p.rate * (p.rate.log() - q.rate.log()) - (p.rate - q.rate)


@register_kl(Normal, Normal)
def _normal(p: Any, q: Any) -> Any:
    ratio = (p.scale / q.scale).square()
    return 0.5 * (ratio + ((p.loc - q.loc) / q.scale).square() - 1 - ratio.log())


@register_kl(HalfNormal, HalfNormal)
def _half_normal(p: Any, q: Any) -> Any:
    return _normal(p.base_dist, q.base_dist)


@register_kl(Laplace, Laplace)
def _laplace(p: Any, q: Any) -> Any:
    ratio, distance = p.scale / q.scale, (p.loc - q.loc).abs()
    return distance / q.scale + ratio * (-distance / p.scale).exp() - ratio.log() - 1


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Any, q: Any) -> Any:
    return (((p.scale - q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log1p()


@register_kl(Exponential, Exponential)
def _exponential(p: Any, q: Any) -> Any:
    ratio = q.rate / p.rate
    return ratio - ratio.log() - 1


@register_kl(Gamma, Gamma)
def _gamma(p: Any, q: Any) -> Any:
    a, b = p.concentration, q.concentration
    shapes = (a - b) * a.digamma() + (b.lgamma() - a.lgamma())
    return shapes + b * (p.rate / q.rate).log() + (q.rate - p.rate) * p.mean


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Any, q: Any) -> Any:
    normalizers = q._log_normalizer(q.concentration) - p._log_normalizer(p.concentration)
    return normalizers + ((p.concentration - q.concentration) * p._mean_log()).sum(-1)


@register_kl(Beta, Beta)
def _beta(p: Any, q: Any) -> Any:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(MultivariateNormal, MultivariateNormal)
@register_kl(MultivariateNormal, LowRankMultivariateNormal)
@register_kl(LowRankMultivariateNormal, MultivariateNormal)
@register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)
def _gaussian(p: Any, q: Any) -> Any:
    _require_same_events(p, q, ValueError)
    distances = p._spread_under(q) + q._squared_distance(p.loc - q.loc)
    return q._half_log_det() - p._half_log_det() + (distances - p.event_shape[0]) / 2


@register_kl(Independent, Independent)
def _independent(p: Any, q: Any) -> Any:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("KL(p || q) between Independents needs equal reinterpreted_batch_ndims")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: Any, q: Any) -> Any:
    if p.transforms != q.transforms:
        raise NotImplementedError("KL(p || q) between TransformedDistributions needs equal transforms")
    _require_same_events(p, q, NotImplementedError)
    return kl_divergence(p.base_dist, q.base_dist)
