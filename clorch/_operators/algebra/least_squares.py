"""Ranks, pseudoinverses and least squares, which all drop the singular values below a tolerance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.algebra.eigen import diagonalize
from clorch._operators.algebra.failures import checked
from clorch._operators.algebra.matrices import (
    adjoint,
    adjoint_rule,
    diagonal_of,
    first_true,
    in_double_precision,
    lapack_op,
    require_factorable,
    substitute,
    with_wide_products,
)
from clorch._operators.algebra.orthogonal import factor_qr
from clorch._operators.algebra.singular import NOT_FINITE, decompose, holds_nan, singular_values
from clorch._operators.algebra.solving import holds_vectors
from clorch._operators.arguments import require_same_dtype, require_tensors
from clorch._operators.toolkit import (
    METHOD,
    OUT,
    Array,
    Promote,
    Raw,
    Tensor,
    cast,
    composite,
    dtypes,
    named_result,
    op,
    xp,
)
from clorch._runtime.ir.arrays import conjugate
from clorch._runtime.system.deferred import jnp

_LeastSquares = named_result("linalg_lstsq", "solution residuals rank singular_values")


def _significant(magnitudes: Array, matrix: Array, atol: Array | None, rtol: Array | None) -> Array:
    """Which singular values count. By default an absolute tolerance replaces the relative one."""
    atol = jnp.asarray(0.0 if atol is None else atol)
    if rtol is None:
        rtol = jnp.where(atol > 0, 0, float(np.finfo(matrix.dtype).eps) * max(matrix.shape[-2:]))
    if "c" in (atol.dtype.kind, rtol.dtype.kind):
        raise RuntimeError("atol and rtol must not be complex")
    return magnitudes > jnp.maximum(atol, rtol * magnitudes.max(-1, initial=0))[..., None]


def _require_one_tolerance_style(name: str, legacy: Any, atol: Any, rtol: Any) -> None:
    if legacy is not None and (atol is not None or rtol is not None):
        raise TypeError(f"{name}(): give either the older tolerance argument, or atol and rtol")


@op(promote=Promote.MATCH)
def _matrix_rank(input: Array, atol: Raw | None, rtol: Raw | None, hermitian: bool) -> tuple[Array, Array]:
    magnitudes = jnp.abs(diagonalize(input)[0]) if hermitian else singular_values(input)
    return _significant(magnitudes, input, atol, rtol).sum(-1), holds_nan(input)


@composite(OUT)
def matrix_rank(input: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Any:
    require_factorable("linalg.matrix_rank", input, square=hermitian)
    _require_one_tolerance_style("linalg.matrix_rank", tol, atol, rtol)
    rank, failed = _matrix_rank(input, *((atol, rtol) if tol is None else (tol, 0.0)), hermitian)
    return checked("linalg.matrix_rank", NOT_FINITE, failed, rank)


@adjoint_rule
def _pinv_gradient(grad: Any, input: Array, result: Any) -> Array:
    """The derivative at a constant rank, grouped so that no intermediate is square in the longer dimension."""
    is_wide = input.shape[-2] < input.shape[-1]
    matrix, inverse, weights = (adjoint(each) if is_wide else each for each in (input, result[0], grad[0]))
    beyond_range = adjoint(weights) @ (inverse @ adjoint(inverse))
    beyond_range -= matrix @ (inverse @ beyond_range)
    turn = inverse @ adjoint(weights)
    found = beyond_range + adjoint(inverse) @ (turn - turn @ (inverse @ matrix) - adjoint(turn))
    return adjoint(found) if is_wide else found


@op(promote=Promote.MATCH, gradient={"input": _pinv_gradient, ("atol", "rtol"): None}, node="LinalgPinvBackward0")
def _pinv(
    input: Array, atol: Raw | None, rtol: Raw | None, hermitian: bool, dtype: dtypes.dtype
) -> tuple[Array, Array]:
    if hermitian:
        values, left = diagonalize(input)
        right = adjoint(left)
    else:
        left, values, right = decompose(input)
    reciprocals = jnp.where(_significant(jnp.abs(values), cast(input, dtype), atol, rtol), 1 / values, 0)
    return (adjoint(right) * reciprocals[..., None, :]) @ adjoint(left), holds_nan(input)


@composite(OUT)
def pinv(input: Tensor, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Any:
    require_factorable("linalg.pinv", input, square=hermitian)
    _require_one_tolerance_style("linalg.pinv", rcond, atol, rtol)
    matrix = in_double_precision(input) if hermitian else input
    result, failed = _pinv(matrix, atol, rtol if rcond is None else rcond, hermitian, input.dtype)
    return checked("linalg.pinv", NOT_FINITE, failed, result).to(input.dtype)


@composite(METHOD)
def pinverse(input: Tensor, rcond: float = 1e-15) -> Any:
    return pinv(input, rcond)


@op(promote=Promote.MATCH, gradient=_pinv_gradient, node="LinalgLstsqBackward0")
def _full_rank_pinv(input: Array) -> tuple[Array, Array]:
    is_wide = input.shape[-2] < input.shape[-1]
    q, r = factor_qr(adjoint(input) if is_wide else input)
    # LAPACK takes a matrix of zeros to have the solution zero.
    vanishes = (input == 0).all((-2, -1))
    inverse = jnp.where(vanishes[..., None, None], 0, substitute(r, adjoint(q), lower=False))
    return adjoint(inverse) if is_wide else inverse, jnp.where(vanishes, 0, first_true(diagonal_of(r) == 0))


@op(promote=Promote.MATCH, differentiable=False)
def _rank_and_values(input: Array, rcond: Raw | None) -> tuple[Array, Array]:
    values = singular_values(input)
    return _significant(values, input, None, rcond).sum(-1), values


@lapack_op(portable=True, linear=True, node="LinalgLstsqBackward0")
def _padded(input: Array, rows: int) -> Array:
    """LAPACK writes the solution over the right side, so it has that one's strides if that is taller."""
    return xp.pad(input, [(0, 0)] * (input.ndim - 2) + [(0, max(rows - input.shape[-2], 0)), (0, 0)])


@op(promote=Promote.MATCH, portable=True, node="LinalgLstsqBackward0")
def _squared_columns(input: Array) -> Array:
    return (input * conjugate(input)).real.sum(-2)


def _driver(name: str | None, input: Tensor) -> str:
    offered: Sequence[str] = ("gelsy", "gels", "gelsd", "gelss") if input.device.type == "cpu" else ("gels",)
    if name is not None and name.lower() not in offered:
        raise RuntimeError(f"linalg.lstsq: the driver {name} is not among those offered here: {', '.join(offered)}")
    return offered[0] if name is None else name.lower()


@composite(OUT)
def lstsq(input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> Any:
    require_factorable("linalg.lstsq", input)
    require_tensors("linalg.lstsq", b=b)
    require_same_dtype("linalg.lstsq", input, b)
    rows, columns = input.shape[-2:]
    vectors = holds_vectors(input, b)
    right_side = b.unsqueeze(-1) if vectors else b
    if not 0 <= input.ndim - b.ndim <= 1 or right_side.shape[-2] != rows:
        raise RuntimeError(f"linalg.lstsq: a right side of shape {list(b.shape)} does not fit {list(input.shape)}")
    driver, dtype = _driver(driver, input), input.dtype
    epsilon = float(np.finfo(dtype._numpy).eps)
    rcond = epsilon * max(rows, columns) if rcond is None else epsilon / 2 if rcond < 0 else rcond
    if input.is_cpu:
        input, right_side = with_wide_products(input), with_wide_products(right_side)
    rank, values = input.new_empty(0, dtype=dtypes.int64), input.new_empty(0, dtype=input.dtype.to_real())
    if driver == "gels":
        inverse, info = _full_rank_pinv(input)
        inverse = checked(
            "linalg.lstsq",
            "The matrix is rank-deficient (error code: {info}), and this driver needs full rank.",
            info,
            inverse,
        )
    else:
        inverse = pinv(input, rcond)
        rank, found = _rank_and_values(input, rcond)
        values = values if driver == "gelsy" else found
    unrounded = inverse @ right_side
    solution = _padded(unrounded.to(dtype), rows)[..., :columns, :]
    # Whether there are residuals depends on the rank, so the drivers that find it must read it.
    if rows > columns and (driver == "gels" or (driver != "gelsy" and (rank == columns).all())):
        residuals = _squared_columns(input @ unrounded - right_side).to(dtype.to_real())
    else:
        residuals = _squared_columns(solution[..., :0]).flatten()
    return _LeastSquares((solution.squeeze(-1) if vectors else solution, residuals, rank, values.to(dtype.to_real())))
