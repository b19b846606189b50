"""The multivariate normal distribution."""

from __future__ import annotations

from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._operators.inspection import broadcast_shapes
from clorch.distributions import constraints
from clorch.distributions._gaussian import Gaussian
from clorch.distributions._mathematics import EMPTY, Shape, normal_like
from clorch.distributions._matrices import (
    WithScaleMatrix,
    _batch_mahalanobis,
    _batch_mv,
    half_log_det,
    identity_like,
    solve_lower,
)

__all__ = ["MultivariateNormal"]


class MultivariateNormal(Gaussian, WithScaleMatrix):
    """A Gaussian vector. Give its covariance, its precision, or the lower Cholesky factor of its covariance."""

    arg_constraints: ClassVar[Any] = {"loc": constraints.real_vector, **WithScaleMatrix._MATRIX_CONSTRAINTS}
    _batched = tuple(arg_constraints)
    _shared = ("_unbroadcasted_scale_tril",)

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._require_vector(loc)
        name, matrix = self._one_form(ValueError, covariance_matrix, precision_matrix, scale_tril)
        batch_shape = broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch_shape, -1)
        setattr(self, name, matrix)  # Validation sees each matrix once, however many means share it.
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        setattr(self, name, self._for_batch(matrix))
        self._factor(name, matrix)

    @property
    def variance(self) -> Any:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self._extended_shape())

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        noise = normal_like(self.loc, self._extended_shape(sample_shape))
        return self.loc + _batch_mv(self._unbroadcasted_scale_tril, noise)

    def _half_log_det(self) -> Any:
        return half_log_det(self._unbroadcasted_scale_tril)

    def _squared_distance(self, offset: Tensor) -> Any:
        return _batch_mahalanobis(self._unbroadcasted_scale_tril, offset)

    def _precision_diagonal(self) -> Any:
        factor = self._unbroadcasted_scale_tril
        return solve_lower(factor, identity_like(factor)).square().sum(-2)

    def _spread_under(self, other: Any) -> Any:
        """`trace(other.precision_matrix @ self.covariance_matrix)`."""
        return other._summed_distances(self._unbroadcasted_scale_tril)
