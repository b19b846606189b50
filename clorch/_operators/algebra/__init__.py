"""Linear algebra. This exports what `torch` has, and `clorch.linalg` picks the rest from the same files."""

from clorch._operators.algebra.blas import (
    addbmm,
    addmm,
    addmv,
    addmv_,
    addr,
    baddbmm,
    cross,
    ger,
    kron,
    outer,
    trace,
    vdot,
)
from clorch._operators.algebra.contractions import einsum, inner, tensordot
from clorch._operators.algebra.covariances import corrcoef, cov
from clorch._operators.algebra.definite import cholesky, cholesky_inverse, cholesky_solve
from clorch._operators.algebra.determinants import det, logdet, slogdet
from clorch._operators.algebra.distances import cdist
from clorch._operators.algebra.least_squares import pinverse
from clorch._operators.algebra.low_rank import pca_lowrank, svd_lowrank
from clorch._operators.algebra.norms import dist, frobenius_norm, norm, nuclear_norm, renorm
from clorch._operators.algebra.orthogonal import geqrf, orgqr, ormqr, qr
from clorch._operators.algebra.pivoted import lu, lu_solve, lu_unpack
from clorch._operators.algebra.powers import chain_matmul, matrix_exp, matrix_power, vander
from clorch._operators.algebra.singular import svd
from clorch._operators.algebra.solving import inverse, triangular_solve

__all__ = [
    "addbmm",
    "addmm",
    "addmv",
    "addmv_",
    "addr",
    "baddbmm",
    "cdist",
    "chain_matmul",
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "corrcoef",
    "cov",
    "cross",
    "det",
    "dist",
    "einsum",
    "frobenius_norm",
    "geqrf",
    "ger",
    "inner",
    "inverse",
    "kron",
    "logdet",
    "lu",
    "lu_solve",
    "lu_unpack",
    "matrix_exp",
    "matrix_power",
    "norm",
    "nuclear_norm",
    "orgqr",
    "ormqr",
    "outer",
    "pca_lowrank",
    "pinverse",
    "qr",
    "renorm",
    "slogdet",
    "svd",
    "svd_lowrank",
    "tensordot",
    "trace",
    "triangular_solve",
    "vander",
    "vdot",
]
