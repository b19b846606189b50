"""The largest or smallest eigenpairs of a symmetric matrix."""

from __future__ import annotations

from collections.abc import Callable

from clorch._operators.algebra.definite import linalg_cholesky
from clorch._operators.algebra.eigen import eigh
from clorch._operators.algebra.matrices import in_double_precision, require_factorable
from clorch._operators.algebra.solving import solve_triangular
from clorch._operators.sampling import randn
from clorch._operators.toolkit import Tensor


def lobpcg(
    A: Tensor,
    k: int | None = None,
    B: Tensor | None = None,
    X: Tensor | None = None,
    n: int | None = None,
    iK: Tensor | None = None,
    niter: int | None = None,
    tol: float | None = None,
    largest: bool | None = None,
    method: str | None = None,
    tracker: Callable[..., None] | None = None,
    ortho_iparams: dict[str, int] | None = None,
    ortho_fparams: dict[str, float] | None = None,
    ortho_bparams: dict[str, bool] | None = None,
) -> tuple[Tensor, Tensor]:
    """`k` solutions of `A @ x == value * B @ x`, the most extreme first.

    The matrices are dense, so they are diagonalized directly. That gives what PyTorch's iteration converges to, and the
    arguments that only steer the iteration do not change it.
    """
    require_factorable("lobpcg", A, square=True)
    if tracker is not None:
        raise NotImplementedError("lobpcg: clorch solves the problem directly, so there are no iterations to track")
    if B is not None and B.shape != A.shape:
        raise AssertionError(f"lobpcg: A and B must have one shape, but got {list(A.shape)} and {list(B.shape)}")
    size = A.shape[-1]
    count = k if k is not None else 1 if X is None else X.shape[-1]
    block = X.shape[-1] if X is not None else count if n is None else n
    if size < 3 * block:
        raise ValueError(f"lobpcg: a matrix of {size} rows is smaller than 3 times the {block} requested eigenpairs")
    if X is None:  # PyTorch draws a first guess for each matrix, and later draws must follow on from those.
        for _ in range(A.shape[:-2].numel()):
            randn(size, block, dtype=A.dtype, device=A.device)
    if A.requires_grad or (B is not None and B.requires_grad):
        # Only one triangle is read below, and the gradient treats both alike.
        A, B = (A + A.mT) / 2, None if B is None else (B + B.mT) / 2
    if B is None:
        values, vectors = eigh(A)
    else:
        root = linalg_cholesky(in_double_precision(B))
        halfway = solve_triangular(root, in_double_precision(A), upper=False)
        values, vectors = eigh(solve_triangular(root, halfway.mH, upper=False))
        values, vectors = values.to(A.dtype.to_real()), solve_triangular(root.mH, vectors, upper=True).to(A.dtype)
    if largest is None or largest:
        values, vectors = values.flip(-1), vectors.flip(-1)
    return values[..., :count], vectors[..., :count]
