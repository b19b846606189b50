"""Randomized low-rank decompositions, by subspace iteration."""

from __future__ import annotations

from typing import Any

from clorch._operators.algebra.orthogonal import linalg_qr
from clorch._operators.algebra.singular import linalg_svd
from clorch._operators.arguments import require_matrices
from clorch._operators.sampling import randn
from clorch._operators.toolkit import Tensor

_DEFAULT_RANK = 6
_DEFAULT_ITERATIONS = 2


def svd_lowrank(
    A: Tensor, q: int | None = _DEFAULT_RANK, niter: int | None = _DEFAULT_ITERATIONS, M: Tensor | None = None
) -> tuple[Any, Any, Any]:
    require_matrices("svd_lowrank", A)
    matrix = A if M is None else A - M.broadcast_to(A.shape)
    is_wide = A.shape[-2] < A.shape[-1]
    tall = matrix.mH if is_wide else matrix
    probes = randn(tall.shape[-1], _DEFAULT_RANK if q is None else q, dtype=A.dtype, device=A.device)
    basis = linalg_qr(tall @ probes).Q
    for _ in range(_DEFAULT_ITERATIONS if niter is None else niter):
        basis = linalg_qr(tall @ linalg_qr(tall.mH @ basis).Q).Q
    left, values, right = linalg_svd(basis.mH @ tall, False)
    left, right = basis @ left, right.mH
    return (right, values, left) if is_wide else (left, values, right)


def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = _DEFAULT_ITERATIONS
) -> tuple[Any, Any, Any]:
    require_matrices("pca_lowrank", A)
    most = min(A.shape[-2:])
    if q is not None and not 0 <= q <= most:
        raise ValueError(f"pca_lowrank: q must be between 0 and {most}, but got {q}")
    if niter < 0:
        raise ValueError(f"pca_lowrank: niter must not be negative, but got {niter}")
    return svd_lowrank(A - A.mean(-2, True) if center else A, min(_DEFAULT_RANK, most) if q is None else q, niter)
