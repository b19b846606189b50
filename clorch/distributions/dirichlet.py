"""The Dirichlet distribution."""

from __future__ import annotations

from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._operators.comparison import where
from clorch._operators.weighted_sampling import _sample_dirichlet
from clorch.distributions import constraints
from clorch.distributions._mathematics import Shape
from clorch.distributions._matrices import identity_like
from clorch.distributions.exp_family import ExponentialFamily

__all__ = ["Dirichlet"]


class Dirichlet(ExponentialFamily):
    """A distribution over shares that sum to one, with density proportional to `prod(x ** (concentration - 1))`."""

    arg_constraints: ClassVar[Any] = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True
    _batched = ("concentration",)

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim < 1:
            raise ValueError("`concentration` is 0-dim, but it needs a last dimension for the categories.")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    _total = property(lambda self: self.concentration.sum(-1, keepdim=True))
    mean = property(lambda self: self.concentration / self._total)
    _natural_params = property(lambda self: (self.concentration,))

    @property
    def mode(self) -> Any:
        excess = (self.concentration - 1).clamp(min=0)
        # Then the density is unbounded at every corner.
        all_below_one = (self.concentration < 1).all(-1, keepdim=True)
        return where(all_below_one, identity_like(excess)[0], excess / excess.sum(-1, keepdim=True))

    @property
    def variance(self) -> Any:
        total = self._total
        return self.concentration * (total - self.concentration) / (total.square() * (total + 1))

    def rsample(self, sample_shape: Shape = ()) -> Any:
        return _sample_dirichlet(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Any:
        return (self.concentration - 1).xlogy(self._checked(value)).sum(-1) - self._log_normalizer(self.concentration)

    def _mean_log(self) -> Any:
        return self.concentration.digamma() - self._total.digamma()

    def entropy(self) -> Any:
        return self._log_normalizer(self.concentration) - ((self.concentration - 1) * self._mean_log()).sum(-1)

    def _log_normalizer(self, x: Any) -> Any:
        return x.lgamma().sum(-1) - x.sum(-1).lgamma()
