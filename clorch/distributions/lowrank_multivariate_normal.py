"""The multivariate normal distribution with a covariance of low rank plus a diagonal."""

from __future__ import annotations

from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._operators.inspection import broadcast_shapes
from clorch.distributions import constraints
from clorch.distributions._gaussian import Gaussian
from clorch.distributions._mathematics import EMPTY, Shape, normal_like
from clorch.distributions._matrices import _batch_mv, cholesky_factor, half_log_det, identity_like, solve_lower
from clorch.distributions.utils import lazy_property

__all__ = ["LowRankMultivariateNormal"]


class LowRankMultivariateNormal(Gaussian):
    """The covariance is `W @ W.mT + D`, where W is `cov_factor` and D has the diagonal `cov_diag`.

    By Woodbury's identity only the small capacitance matrix, `I + W.mT @ inverse(D) @ W`, has to be factored.
    """

    arg_constraints: ClassVar[Any] = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    _batched = tuple(arg_constraints)
    _shared = ("_unbroadcasted_cov_factor", "_unbroadcasted_cov_diag", "_capacitance_tril")

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        self._require_vector(loc)
        event_shape = loc.shape[-1:]
        shapes = f"loc {loc.shape}, cov_factor {cov_factor.shape}, cov_diag {cov_diag.shape}"
        if cov_factor.shape[-2:-1] != event_shape or cov_diag.shape[-1:] != event_shape:
            raise ValueError(f"Expected shapes that end in (n,), (n, rank) and (n,), but got {shapes}")
        try:
            batch_shape = broadcast_shapes(loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1])
        except RuntimeError as error:
            raise ValueError(f"Incompatible batch shapes: {shapes}") from error
        self.loc, self.cov_diag = loc.expand(*batch_shape, -1), cov_diag.expand(*batch_shape, -1)
        self.cov_factor = cov_factor.expand(*batch_shape, -1, -1)
        super().__init__(batch_shape, event_shape, validate_args)
        self._unbroadcasted_cov_factor, self._unbroadcasted_cov_diag = cov_factor, cov_diag
        self._capacitance_tril = cholesky_factor(self._weighted_factor() @ cov_factor + identity_like(cov_factor))

    def _weighted_factor(self) -> Any:
        return self._unbroadcasted_cov_factor.mT / self._unbroadcasted_cov_diag.unsqueeze(-2)

    def _correction(self) -> Any:
        """The matrix A for which the precision is `inverse(D) - A.mT @ A`."""
        return solve_lower(self._capacitance_tril, self._weighted_factor())

    @lazy_property
    def variance(self) -> Any:
        spread = self._unbroadcasted_cov_factor.square().sum(-1) + self._unbroadcasted_cov_diag
        return spread.expand(self._extended_shape())

    @lazy_property
    def covariance_matrix(self) -> Any:
        factor = self._unbroadcasted_cov_factor
        return (factor @ factor.mT + self._unbroadcasted_cov_diag.diag_embed()).expand(*self._batch_shape, -1, -1)

    @lazy_property
    def precision_matrix(self) -> Any:
        correction = self._correction()
        precision = self._unbroadcasted_cov_diag.reciprocal().diag_embed() - correction.mT @ correction
        return precision.expand(*self._batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Any:
        # With D divided out, no eigenvalue is below one.
        root = self._unbroadcasted_cov_diag.sqrt().unsqueeze(-1)
        scaled = self._unbroadcasted_cov_factor / root
        return (root * cholesky_factor(scaled @ scaled.mT + identity_like(scaled.mT))).expand(
            *self._batch_shape, -1, -1
        )

    def rsample(self, sample_shape: Shape = EMPTY) -> Any:
        shape, factor = self._extended_shape(sample_shape), self._unbroadcasted_cov_factor
        shared = _batch_mv(factor, normal_like(self.loc, (*shape[:-1], factor.shape[-1])))
        return self.loc + shared + self._unbroadcasted_cov_diag.sqrt() * normal_like(self.loc, shape)

    def _half_log_det(self) -> Any:
        return half_log_det(self._capacitance_tril) + self._unbroadcasted_cov_diag.log().sum(-1) / 2

    def _squared_distance(self, offset: Tensor) -> Any:
        explained = _batch_mv(self._correction(), offset).square().sum(-1)
        return (offset.square() / self._unbroadcasted_cov_diag).sum(-1) - explained

    def _precision_diagonal(self) -> Any:
        return self._unbroadcasted_cov_diag.reciprocal() - self._correction().square().sum(-2)

    def _spread_under(self, other: Any) -> Any:
        """`trace(other.precision_matrix @ self.covariance_matrix)`."""
        diagonal = (other._precision_diagonal() * self._unbroadcasted_cov_diag).sum(-1)
        return other._summed_distances(self._unbroadcasted_cov_factor) + diagonal
