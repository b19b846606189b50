"""Mixtures of distributions of one type."""

from __future__ import annotations

from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch.distributions import constraints
from clorch.distributions._attributes import forwarded
from clorch.distributions._mathematics import EMPTY, Shape, broadcastable
from clorch.distributions.categorical import Categorical
from clorch.distributions.distribution import Distribution

__all__ = ["MixtureSameFamily"]


class MixtureSameFamily(Distribution):
    """A Categorical picks one of the components, which lie along the last batch dimension of their distribution."""

    arg_constraints: ClassVar[Any] = {}
    _batched = ("_mixture_distribution", "_component_distribution")
    _shared = ("_num_component", "_event_ndims")

    def __init__(
        self, mixture_distribution: Any, component_distribution: Any, validate_args: bool | None = None
    ) -> None:
        mixture, components = mixture_distribution, component_distribution
        if not isinstance(mixture, Categorical):
            raise ValueError(f"mixture_distribution must be a Categorical, but got {type(mixture).__name__}")
        if not isinstance(components, Distribution):
            raise ValueError(f"component_distribution must be a Distribution, but got {type(components).__name__}")
        batch_shape, count = components.batch_shape[:-1], components.batch_shape[-1]
        if not broadcastable(mixture.batch_shape, batch_shape):
            raise ValueError(
                f"The mixture's batch shape {mixture.batch_shape} does not fit the components' {batch_shape}"
            )
        if mixture.logits.shape[-1] != count:
            raise ValueError(f"The mixture has {mixture.logits.shape[-1]} weights for {count} components")
        self._mixture_distribution, self._component_distribution = mixture, components
        self._num_component, self._event_ndims = count, len(components.event_shape)
        super().__init__(batch_shape, components.event_shape, validate_args)

    mixture_distribution = forwarded("_mixture_distribution")
    component_distribution = forwarded("_component_distribution")

    @constraints.dependent_property
    def support(self) -> Any:
        return constraints.MixtureSameFamilyConstraint(self._component_distribution.support)

    def _pad(self, x: Tensor) -> Any:
        return x.unsqueeze(-1 - self._event_ndims)

    def _average(self, by_component: Tensor) -> Any:
        weights = self._mixture_distribution.probs[(..., *[None] * self._event_ndims)]
        return (weights * by_component).sum(-1 - self._event_ndims)

    @property
    def mean(self) -> Any:
        return self._average(self._component_distribution.mean)

    @property
    def variance(self) -> Any:
        components = self._component_distribution
        return self._average(components.variance + (components.mean - self._pad(self.mean)).square())

    def cdf(self, x: Tensor) -> Any:
        return (self._component_distribution.cdf(self._pad(x)) * self._mixture_distribution.probs).sum(-1)

    def log_prob(self, x: Tensor) -> Any:
        by_component = self._component_distribution.log_prob(self._pad(self._checked(x)))
        return (by_component + self._mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def sample(self, sample_shape: Shape = EMPTY) -> Any:
        mixture, dim = self._mixture_distribution, -1 - self._event_ndims
        if mixture.batch_shape != self._batch_shape:
            mixture = mixture.expand(self._batch_shape)
        picks = mixture.sample(sample_shape)[(..., *[None] * -dim)]
        return self._component_distribution.sample(sample_shape).take_along_dim(picks, dim).squeeze(dim)

    def __repr__(self) -> str:
        return f"MixtureSameFamily(\n  {self._mixture_distribution},\n  {self._component_distribution})"
