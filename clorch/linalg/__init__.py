"""`torch.linalg`: factorizations, solvers, norms and products."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch._operators.algebra.blas import linalg_cross as cross
from clorch._operators.algebra.blas import linalg_diagonal as diagonal
from clorch._operators.algebra.blas import vecdot
from clorch._operators.algebra.definite import cholesky_ex
from clorch._operators.algebra.definite import linalg_cholesky as cholesky
from clorch._operators.algebra.determinants import linalg_det as det
from clorch._operators.algebra.determinants import linalg_slogdet as slogdet
from clorch._operators.algebra.eigen import eig, eigh, eigvals, eigvalsh
from clorch._operators.algebra.failures import LinAlgError
from clorch._operators.algebra.indefinite import ldl_factor, ldl_factor_ex, ldl_solve
from clorch._operators.algebra.least_squares import lstsq, matrix_rank, pinv
from clorch._operators.algebra.norms import cond, matrix_norm
from clorch._operators.algebra.norms import linalg_norm as norm
from clorch._operators.algebra.orthogonal import householder_product
from clorch._operators.algebra.orthogonal import linalg_qr as qr
from clorch._operators.algebra.pivoted import linalg_lu as lu
from clorch._operators.algebra.pivoted import linalg_lu_solve as lu_solve
from clorch._operators.algebra.pivoted import lu_factor, lu_factor_ex
from clorch._operators.algebra.powers import linalg_vander as vander
from clorch._operators.algebra.powers import matrix_exp, matrix_power, multi_dot
from clorch._operators.algebra.singular import linalg_svd as svd
from clorch._operators.algebra.singular import svdvals
from clorch._operators.algebra.solving import inv, inv_ex, solve, solve_ex, solve_triangular, tensorinv, tensorsolve
from clorch._operators.algebra.vector_norms import vector_norm
from clorch._operators.products import matmul

__all__ = [
    "LinAlgError",
    "cholesky",
    "cholesky_ex",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "inv_ex",
    "ldl_factor",
    "ldl_factor_ex",
    "ldl_solve",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]

__getattr__ = _missing_names(__name__)
