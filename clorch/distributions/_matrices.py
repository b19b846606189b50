"""Linear algebra on covariance matrices and their Cholesky factors."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from clorch import linalg
from clorch._core.tensor.base import Tensor
from clorch._operators.algebra.definite import cholesky_inverse
from clorch._operators.assertions import require
from clorch._operators.factories import eye
from clorch._operators.inspection import broadcast_shapes
from clorch.distributions import constraints
from clorch.distributions.distribution import Distribution
from clorch.distributions.utils import lazy_property


def diagonal_of(matrix: Tensor) -> Any:
    return matrix.diagonal(0, -2, -1)


def identity_like(matrix: Tensor) -> Any:
    return eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def half_log_det(factor: Tensor) -> Any:
    return diagonal_of(factor).log().sum(-1)


def solve_lower(factor: Tensor, columns: Tensor) -> Any:
    return linalg.solve_triangular(factor, columns, upper=False)


def cholesky_factor(matrix: Tensor) -> Any:
    """Unlike `linalg.cholesky`, this does not run the pending work to learn whether it failed."""
    factor, info = linalg.cholesky_ex(matrix)
    require(info == 0, linalg.LinAlgError, "The matrix has no Cholesky factor: it is not positive-definite")
    return factor


def _batch_mv(bmat: Tensor, bvec: Tensor) -> Any:
    return (bmat @ bvec.unsqueeze(-1)).squeeze(-1) if bmat.ndim > 2 else bvec @ bmat.mT


def _batch_mahalanobis(bL: Tensor, bx: Tensor) -> Any:
    """`|inverse(bL) @ bx| ** 2`. The vectors that share a factor become the columns of one system."""
    batch, size = broadcast_shapes(bL.shape[:-2], bx.shape[:-1]), bx.shape[-1]
    factor_batch = (1,) * (len(batch) + 2 - bL.ndim) + bL.shape[:-2]
    shared = [dim for dim, length in enumerate(factor_batch) if length == 1]
    own_shape, shared_shape = [length for length in factor_batch if length != 1], [batch[dim] for dim in shared]
    last = list(range(-len(shared), 0))
    columns = bx.expand(*batch, size).movedim(shared, last).reshape(*own_shape, size, math.prod(shared_shape))
    squares = solve_lower(bL.reshape(*own_shape, size, size), columns).square().sum(-2)
    return squares.reshape((*own_shape, *shared_shape)).movedim(last, shared)


def _precision_to_scale_tril(precision: Tensor) -> Any:
    """Factoring with rows and columns reversed gives `U @ U.mT`, and the covariance's factor is `inverse(U.mT)`."""
    upper = cholesky_factor(precision.flip(-2, -1)).flip(-2, -1)
    return solve_lower(upper.mT, identity_like(upper))


class WithScaleMatrix(Distribution):
    """A distribution with a matrix that is given in one of three forms. The others are computed on first use."""

    _MATRIX_CONSTRAINTS: ClassVar[dict[str, Any]] = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    _unbroadcasted_scale_tril: Any

    def _one_form(self, error: type[Exception], *matrices: Tensor | None) -> tuple[str, Any]:
        given = [pair for pair in zip(self._MATRIX_CONSTRAINTS, matrices, strict=True) if pair[1] is not None]
        if len(given) != 1:
            raise error("Give just one of covariance_matrix, precision_matrix and scale_tril.")
        name, matrix = given[0]
        if getattr(matrix, "ndim", 0) < 2:
            raise ValueError(f"{name} is neither a matrix nor a batch of them")
        return name, matrix

    def _factor(self, name: str, matrix: Tensor) -> None:
        if name != "scale_tril":
            matrix = (cholesky_factor if name == "covariance_matrix" else _precision_to_scale_tril)(matrix)
        self._unbroadcasted_scale_tril = matrix

    def _for_batch(self, matrix: Tensor) -> Any:
        return matrix.expand(*self._batch_shape, *matrix.shape[-2:])

    @lazy_property
    def scale_tril(self) -> Any:
        return self._for_batch(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Any:
        return self._for_batch(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Any:
        return self._for_batch(cholesky_inverse(self._unbroadcasted_scale_tril))
