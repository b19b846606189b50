"""The singular value decomposition."""

from __future__ import annotations

from typing import Any

from clorch._operators.algebra.failures import checked
from clorch._operators.algebra.matrices import (
    adjoint,
    adjoint_rule,
    diagonal_of,
    identity_like,
    lapack_op,
    on_diagonal,
    quotient,
    require_factorable,
    with_diagonal,
)
from clorch._operators.toolkit import METHOD, OUT, Array, Tensor, composite, named_result
from clorch._runtime.system.deferred import jax, jnp

_Factors = named_result("linalg_svd", "U S Vh")
_LegacyFactors = named_result("svd", "U S V")
NOT_FINITE = "The singular values failed to converge: the matrix has an infinite or NaN entry."


def decompose(matrix: Array, full: bool = False) -> Any:
    """U, S and Vh."""
    if matrix.size:
        return jax.lax.linalg.svd(matrix, full_matrices=full)
    rows, columns = matrix.shape[-2:]
    kept = None if full else min(rows, columns)
    left, right = identity_like(matrix, rows), identity_like(matrix, columns)
    return left[..., :kept], singular_values(matrix), right[..., :kept, :]


def singular_values(matrix: Array) -> Array:
    return (
        jax.lax.linalg.svd(matrix, full_matrices=False, compute_uv=False) if matrix.size else diagonal_of(matrix).real
    )


def holds_nan(matrix: Array) -> Array:
    return jnp.isnan(matrix).any((-2, -1))


def _skew(matrix: Array) -> Array:
    return matrix - adjoint(matrix)


@adjoint_rule
def _svd_gradient(grad: Any, result: Any) -> Array:
    values = result[1]
    size = values.shape[-1]
    left, by_left = result[0][..., :size], grad[0][..., :size]
    right, by_right = adjoint(result[2])[..., :size], adjoint(grad[2])[..., :size]
    in_row, in_column = values[..., None, :], values[..., None]
    left_turn, right_turn = _skew(adjoint(left) @ by_left), _skew(adjoint(right) @ by_right)
    gaps = jnp.where(on_diagonal(left_turn), 1, (in_row - in_column) * (in_row + in_column))
    diagonal = grad[1] + quotient(diagonal_of(left_turn), 2 * values) if left.dtype.kind == "c" else grad[1]
    inner = with_diagonal(quotient(left_turn * in_row + in_column * right_turn, gaps), diagonal)

    def outside(basis: Array, by_basis: Array) -> Array:
        """The part of a gradient that points out of the span of the singular vectors."""
        scaled = quotient(by_basis, in_row)
        return scaled - basis @ (adjoint(basis) @ scaled)

    if right.shape[-2] > size:
        return left @ (inner @ adjoint(right) + adjoint(outside(right, by_right)))
    return (left @ inner + (outside(left, by_left) if left.shape[-2] > size else 0)) @ adjoint(right)


@lapack_op(gradient=_svd_gradient, node="LinalgSvdBackward0")
def _svd(A: Array, full: bool) -> tuple[Array, ...]:
    return *decompose(A, full), holds_nan(A)


@lapack_op(saves=("result",), node="LinalgSvdBackward0")
def _svdvals(A: Array) -> tuple[Array, Array]:
    return singular_values(A), holds_nan(A)


def _require_driver(A: Tensor, driver: str | None) -> None:
    """On a GPU the driver is a matter of speed, and XLA chooses it."""
    if driver is not None and (A.device.type == "cpu" or driver not in ("gesvd", "gesvdj", "gesvda")):
        raise RuntimeError(f"linalg.svd: driver is only for CUDA inputs, as gesvd, gesvdj or gesvda, but got {driver}")


@composite(OUT, name="svd")
def linalg_svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Any:
    require_factorable("linalg.svd", A)
    _require_driver(A, driver)
    *factors, failed = _svd(A, full_matrices)
    return _Factors(checked("linalg.svd", NOT_FINITE, failed, *factors))


@composite(OUT)
def svdvals(A: Tensor, *, driver: str | None = None) -> Any:
    require_factorable("linalg.svdvals", A)
    _require_driver(A, driver)
    values, failed = _svdvals(A)
    return checked("linalg.svd", NOT_FINITE, failed, values)


@composite(METHOD | OUT)
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv:
        left, values, right = linalg_svd(input, not some)
    else:
        values = svdvals(input)
        left, right = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return _LegacyFactors((left, values, right.mH))
