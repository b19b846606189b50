"""The LU factorization, and solving with its factors."""

from __future__ import annotations

from typing import Any

from clorch._operators.algebra.failures import checked
from clorch._operators.algebra.matrices import (
    broadcast_batches,
    diagonal_of,
    first_true,
    identity_like,
    lapack_op,
    on_diagonal,
    require_factorable,
    require_system,
    substitute,
)
from clorch._operators.arguments import require_matrices, require_tensors
from clorch._operators.toolkit import METHOD, OUT, Array, Raw, Tensor, composite, dtypes, method, named_result, op
from clorch._operators.warning import warn_once
from clorch._runtime.ir.arrays import conjugate
from clorch._runtime.system.deferred import jax, jnp

_Factors = named_result("linalg_lu_factor", "LU pivots")
_FactorsAndInfo = named_result("linalg_lu_factor_ex", "LU pivots info")
_LegacyFactors = named_result("_lu_with_info", "LU pivots info")
_Triangles = named_result("linalg_lu", "P L U")
_Unpacked = named_result("lu_unpack", "P L U")


def factor(matrix: Array) -> tuple[Array, Array, Array]:
    """L and U packed in one matrix, the row swaps counted from 0, and the order of rows that they give."""
    if matrix.size:
        return jax.lax.linalg.lu(matrix)
    *batch, rows, columns = matrix.shape
    order = jnp.broadcast_to(jnp.arange(rows, dtype=jnp.int32), (*batch, rows))
    return matrix, order[..., :columns], order


def first_zero_pivot(packed: Array) -> Array:
    return first_true(diagonal_of(packed) == 0)


def take_rows(matrix: Array, order: Array) -> Array:
    order = jnp.broadcast_to(order, matrix.shape[:-1])
    return jnp.take_along_axis(matrix, order[..., None], -2, mode="clip") if matrix.size else matrix


def solve_factored(packed: Array, order: Array, right_side: Array, *, transposed: bool = False) -> Array:
    packed, right_side = broadcast_batches(packed, right_side)
    if transposed:
        permuted = substitute(packed.mT, substitute(packed.mT, right_side, lower=True), lower=False, unit=True)
        return take_rows(permuted, jnp.argsort(order))
    return substitute(packed, substitute(packed, take_rows(right_side, order), lower=True, unit=True), lower=False)


def _eliminate_in_order(matrix: Array) -> Array:
    rows, columns = jnp.arange(matrix.shape[-2])[:, None], jnp.arange(matrix.shape[-1])

    def eliminate(step: Array, packed: Array) -> Array:
        pivot_row = packed[..., step, None, :]
        multipliers = packed[..., step, None] / pivot_row[..., step, None]
        below = jnp.where(columns == step, multipliers, packed - multipliers * pivot_row)
        return jnp.where((rows > step) & (columns >= step), below, packed)

    return jax.lax.fori_loop(0, min(matrix.shape[-2:]), eliminate, matrix)


@lapack_op(saves=("result",), node="LinalgLuFactorExBackward0")
def _lu_factor(A: Array, pivot: bool) -> tuple[Array, Array, Array]:
    if pivot or not A.size:
        packed, swaps, _ = factor(A)
    else:
        packed, steps = _eliminate_in_order(A), min(A.shape[-2:])
        swaps = jnp.broadcast_to(jnp.arange(steps, dtype=jnp.int32), (*A.shape[:-2], steps))
    return packed, swaps + 1, first_zero_pivot(packed)


@composite(OUT)
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    require_factorable("linalg.lu_factor", A)
    if not pivot and A.device.type == "cpu":
        raise RuntimeError("linalg.lu_factor: pivot=False needs a CUDA tensor")
    packed, pivots, info = _lu_factor(A, pivot)
    if check_errors:
        message = "U[{info},{info}] is zero, so lu_solve would divide by zero. lu and lu_factor_ex accept such a matrix"
        packed, pivots = checked("linalg.lu_factor", message, info, packed, pivots)
    return _FactorsAndInfo((packed, pivots, info))


@composite(OUT)
def lu_factor(A: Tensor, *, pivot: bool = True) -> Any:
    return _Factors(lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


@composite(OUT, name="lu")
def linalg_lu(A: Tensor, *, pivot: bool = True) -> Any:
    return _Triangles(lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2], unpack_pivots=pivot))


@composite(OUT)
def _lu(A: Tensor, pivot: bool, get_infos: bool) -> Any:
    warn_once("torch.lu is deprecated. Use torch.linalg.lu_factor or torch.linalg.lu_factor_ex")
    results = lu_factor_ex(A, pivot=pivot)
    return _LegacyFactors(results) if get_infos else results[:2]


@method
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False, out: Any = None) -> Any:
    return _lu(A, pivot, get_infos, out=out)


def _require_pivots(name: str, packed: Tensor, pivots: Tensor) -> None:
    require_tensors(name, pivots=pivots)
    if pivots.dtype is not dtypes.int32:
        raise RuntimeError(f"{name}: pivots must be int32, as lu_factor returns them, not {pivots.dtype}")
    expected = [*packed.shape[:-2], min(packed.shape[-2:])]
    if list(pivots.shape) != expected:
        raise RuntimeError(f"{name}: expected pivots of shape {expected}, but got {list(pivots.shape)}")


def _require_row_numbers(pivots: Array, rows: int) -> None:
    if ((pivots < 1) | (pivots > rows)).any():
        raise RuntimeError(f"pivots must be between 1 and {rows}, as those from lu_factor are")


def _row_order(pivots: Array, rows: int) -> Array:
    if not pivots.size:
        return jnp.broadcast_to(jnp.arange(rows), (*pivots.shape[:-1], rows))
    return jax.lax.linalg.lu_pivots_to_permutation(pivots.clip(1, rows) - 1, rows)


@op(check=_require_row_numbers)
def _permutation_matrix(pivots: Raw, rows: int, dtype: dtypes.dtype) -> Array:
    return (jnp.arange(rows)[:, None] == _row_order(pivots, rows)[..., None, :]).astype(dtype._numpy)


@op(linear=True, node="LuUnpackBackward0")
def _triangles(packed: Array) -> tuple[Array, Array]:
    steps = min(packed.shape[-2:])
    lower = jnp.tril(packed, -1) + on_diagonal(packed)
    return lower[..., :steps], jnp.triu(packed[..., :steps, :])


@composite(OUT)
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> Any:
    require_matrices("lu_unpack", LU_data)
    triangles = _triangles(LU_data) if unpack_data else _nothing(LU_data)
    if not unpack_pivots:
        return _Unpacked((LU_data.new_empty(0), *triangles))
    _require_pivots("lu_unpack", LU_data, LU_pivots)
    return _Unpacked((_permutation_matrix(LU_pivots, LU_data.shape[-2], LU_data.dtype), *triangles))


def _nothing(packed: Tensor) -> list[Tensor]:
    return [packed.flatten()[:0].clone() for _ in "LU"]


@lapack_op(check=_require_row_numbers, saves=("packed", "pivots", "result"), node="LinalgLuSolveBackward0")
def _lu_solve(packed: Array, pivots: Raw, B: Array, rows: int, transposed: bool, conjugated: bool) -> Array:
    packed = conjugate(packed) if conjugated else packed
    return solve_factored(packed, _row_order(pivots, rows), B, transposed=transposed)


@composite(OUT, name="lu_solve")
def linalg_lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Any:
    require_system("linalg.lu_solve", LU, B, left)
    _require_pivots("linalg.lu_solve", LU, pivots)
    solution = _lu_solve(LU, pivots, B if left else B.mT, LU.shape[-1], adjoint == left, adjoint)
    return solution if left else solution.mT


@composite(METHOD | OUT)
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Any:
    warn_once("torch.lu_solve is deprecated. Use torch.linalg.lu_solve(LU, pivots, B)")
    return linalg_lu_solve(LU_data, LU_pivots, input)


def invert(matrix: Array) -> tuple[Array, Array]:
    """The inverse and the status."""
    packed, _, order = factor(matrix)
    return solve_factored(packed, order, identity_like(matrix)), first_zero_pivot(packed)
