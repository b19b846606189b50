"""The base class of exponential families."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch import autograd
from clorch.autograd.grad_mode import enable_grad
from clorch.distributions._attributes import unimplemented
from clorch.distributions.distribution import Distribution
from clorch.distributions.utils import _sum_rightmost

__all__ = ["ExponentialFamily"]


class ExponentialFamily(Distribution):
    """Densities of the form `exp(<t(x), theta> - A(theta) + k(x))`.

    A subclass that gives theta as `_natural_params`, A as `_log_normalizer` and the mean of k as
    `_mean_carrier_measure` gets its entropy and its KL divergence by differentiation.
    """

    _natural_params: Any = unimplemented("_natural_params")
    _mean_carrier_measure: Any = unimplemented("_mean_carrier_measure")
    _log_normalizer: Any = unimplemented("_log_normalizer")

    def _tangent(self) -> tuple[list[Any], Any, Any]:
        """theta, A, and the gradient of A, which is the mean of t."""
        with enable_grad():
            natural = [parameter.detach().requires_grad_() for parameter in self._natural_params]
            normalizer = self._log_normalizer(*natural)
            return natural, normalizer, autograd.grad(normalizer.sum(), natural, create_graph=True)

    def _inner_product(self, natural: Sequence[Any], means: Sequence[Any]) -> Any:
        batch_dims = len(self._batch_shape)
        return sum(
            _sum_rightmost(each * mean, mean.ndim - batch_dims) for each, mean in zip(natural, means, strict=True)
        )

    def entropy(self) -> Any:
        carrier = self._mean_carrier_measure
        natural, normalizer, means = self._tangent()
        return normalizer - carrier - self._inner_product(natural, means)
