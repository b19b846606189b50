"""Eigenvalues and eigenvectors."""

from __future__ import annotations

from typing import Any

from clorch._operators.algebra.failures import checked
from clorch._operators.algebra.matrices import (
    adjoint,
    adjoint_rule,
    diagonal_of,
    lapack_op,
    on_diagonal,
    quotient,
    require_factorable,
    with_diagonal,
)
from clorch._operators.algebra.pivoted import factor, solve_factored
from clorch._operators.toolkit import OUT, Array, Tensor, composite, named_result
from clorch._runtime.ir.arrays import conjugate
from clorch._runtime.system.deferred import jax, jnp

_Eigenpairs = named_result("linalg_eig", "eigenvalues eigenvectors")
_HermitianEigenpairs = named_result("linalg_eigh", "eigenvalues eigenvectors")


def _over_gaps(turn: Array, values: Array) -> Array:
    return quotient(turn, jnp.where(on_diagonal(turn), 1, values[..., None, :] - values[..., None]))


@adjoint_rule
def _eigh_gradient(grad: Any, result: Any) -> Array:
    values, vectors, _ = result
    turn = adjoint(vectors) @ grad[1]
    return vectors @ with_diagonal(_over_gaps(0.5 * (turn - adjoint(turn)), values), grad[0]) @ adjoint(vectors)


def diagonalize(matrix: Array, lower: bool = True) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of a Hermitian matrix."""
    if not matrix.size:
        return diagonal_of(matrix).real, matrix
    vectors, values = jax.lax.linalg.eigh(matrix, lower=lower, symmetrize_input=False)
    return values, vectors


@lapack_op(gradient=_eigh_gradient, node="LinalgEighBackward0")
def _eigh(input: Array, lower: bool) -> tuple[Array, Array, Array]:
    values, vectors = diagonalize(input, lower)
    # LAPACK has a closed form up to size 2, which passes NaN on and cannot fail.
    return values, vectors, jnp.isnan(values).any(-1) & (input.shape[-1] > 2)


def _hermitian_eigenpairs(input: Tensor, triangle: str, count: int) -> Any:
    require_factorable("linalg.eigh", input, square=True)
    if triangle not in ("L", "U", "l", "u"):
        raise RuntimeError(f"UPLO takes 'L' or 'U', not {triangle}")
    *results, failed = _eigh(input, triangle.upper() == "L")
    message = "The eigenvalues failed to converge: the matrix is ill-conditioned or not finite."
    return checked("linalg.eigh", message, failed, *results[:count])


@composite(OUT)
def eigh(input: Tensor, UPLO: str = "L") -> Any:
    return _HermitianEigenpairs(_hermitian_eigenpairs(input, UPLO, 2))


@composite(OUT)
def eigvalsh(input: Tensor, UPLO: str = "L") -> Any:
    return _hermitian_eigenpairs(input, UPLO, 1)


@adjoint_rule
def _eig_gradient(grad: Any, result: Any) -> Array:
    values, vectors, _ = result
    turn = adjoint(vectors) @ grad[1]
    # The eigenvectors keep a norm of 1, so the part of the gradient that would stretch them has no effect.
    turn -= adjoint(vectors) @ (vectors * diagonal_of(turn).real[..., None, :])
    inner = with_diagonal(_over_gaps(turn, conjugate(values)), grad[0])
    packed, _, order = factor(adjoint(vectors))
    return solve_factored(packed, order, inner @ adjoint(vectors))


@lapack_op(gradient=_eig_gradient, node="LinalgEigBackward0")
def _eig(input: Array) -> tuple[Array, ...]:
    failed = ~jnp.isfinite(input).all((-2, -1))
    if not input.size:
        return diagonal_of(input) + 0j, input + 0j, failed
    return *jax.lax.linalg.eig(input, compute_left_eigenvectors=False), failed


def _eigenpairs(input: Tensor, count: int) -> Any:
    require_factorable("linalg.eig", input, square=True)
    *results, failed = _eig(input)
    return checked("linalg.eig", "The matrix has an infinite or NaN entry.", failed, *results[:count])


@composite(OUT)
def eig(input: Tensor) -> Any:
    return _Eigenpairs(_eigenpairs(input, 2))


@composite(OUT)
def eigvals(input: Tensor) -> Any:
    return _eigenpairs(input, 1)
