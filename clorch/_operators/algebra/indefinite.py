"""The LDL factorization of symmetric or Hermitian matrices, with Bunch and Kaufman's pivoting, in LAPACK's format."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from clorch._operators.algebra.failures import SINGULAR, checked
from clorch._operators.algebra.matrices import (
    broadcast_batches,
    diagonal_of,
    first_true,
    hermitian_from_lower,
    lapack_op,
    require_factorable,
    require_system,
    substitute,
)
from clorch._operators.algebra.pivoted import factor, solve_factored, take_rows
from clorch._operators.arguments import require_tensors
from clorch._operators.toolkit import INTEGRAL, OUT, Array, Raw, Tensor, composite, named_result
from clorch._operators.underived import without_derivative
from clorch._runtime.ir.arrays import conjugate
from clorch._runtime.system.deferred import jax, jnp

_Factors = named_result("linalg_ldl_factor", "LD pivots")
_FactorsAndInfo = named_result("linalg_ldl_factor_ex", "LD pivots info")

# This threshold balances the growth of elements between the two sizes of pivot.
_THRESHOLD = (1 + math.sqrt(17)) / 8


def _mirrored(matrix: Array, hermitian: bool) -> Array:
    return conjugate(matrix.mT) if hermitian else matrix.mT


def _from_lower(matrix: Array, hermitian: bool) -> Array:
    return hermitian_from_lower(matrix) if hermitian else jnp.tril(matrix) + jnp.tril(matrix, -1).mT


def _exchanged(size: int, first: Array, second: Array) -> Array:
    rows = jnp.arange(size)
    return jnp.where(rows == first, second, jnp.where(rows == second, first, rows))


def _choose_pivot(matrix: Array, step: Array) -> tuple[Array, Array]:
    """The row to bring into the pivot block, and whether that block is 2 by 2."""
    rows = jnp.arange(len(matrix))
    sizes = jnp.abs(matrix.real) + jnp.abs(matrix.imag)
    below = jnp.where(rows > step, sizes[:, step], 0)
    candidate, in_column = below.argmax(), below.max()
    in_row = jnp.where((rows >= step) & (rows != candidate), sizes[candidate], 0).max()
    least = _THRESHOLD * in_column
    moves = (sizes[step, step] < least) & (sizes[step, step] < least * (in_column / in_row))
    return jnp.where(moves, candidate, step), moves & (sizes[candidate, candidate] < _THRESHOLD * in_row)


def _factor_one(matrix: Array, hermitian: bool) -> tuple[Array, Array]:
    size = len(matrix)
    rows = jnp.arange(size)

    def eliminate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        step, remaining, packed, pivots = state
        row, is_double = _choose_pivot(remaining, step)
        last = step + is_double
        order = _exchanged(size, last, row)
        remaining = remaining[order][:, order]
        pair = jnp.stack([step, last])
        columns = remaining[:, pair]
        (a, b), (c, d) = columns[pair]
        single = jnp.where(a == 0, 0, 1 / a) * jnp.array([[1, 0], [0, 0]])
        inverse = jnp.where(is_double, jnp.array([[d / b, -1], [-c / b, a / b]]) / (a / b * d - c), single)
        multipliers = columns @ inverse
        stored = jnp.where(rows[:, None] > last, multipliers, columns)
        packed = jnp.where(rows == step, stored[:, :1], jnp.where(rows == last, stored[:, 1:], packed))
        pivots = jnp.where((rows == step) | (rows == last), jnp.where(is_double, -row - 1, row + 1), pivots)
        return last + 1, _from_lower(remaining - multipliers @ _mirrored(columns, hermitian), hermitian), packed, pivots

    start = (0, _from_lower(matrix, hermitian), jnp.zeros_like(matrix), rows)
    _, _, packed, pivots = jax.lax.while_loop(lambda state: state[0] < size, eliminate, start)
    return jnp.tril(packed), pivots.astype(jnp.int32)


@lapack_op()
def _ldl_factor(input: Array, hermitian: bool) -> tuple[Array, Array, Array]:
    packed, pivots = input, jnp.zeros(input.shape[:-1], jnp.int32)
    if input.size:
        factor_each = functools.partial(_factor_one, hermitian=hermitian)
        packed, pivots = jax.lax.map(factor_each, input.reshape(-1, *input.shape[-2:]))
        packed, pivots = packed.reshape(input.shape), pivots.reshape(input.shape[:-1])
    return packed, pivots, first_true((pivots > 0) & (diagonal_of(packed) == 0))


@composite(OUT)
def ldl_factor_ex(input: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> Any:
    require_factorable("linalg.ldl_factor", input, square=True)
    packed, pivots, info = _ldl_factor(input.detach(), hermitian)
    if check_errors:
        packed, pivots = checked("linalg.ldl_factor", SINGULAR, info, packed, pivots)
    return _FactorsAndInfo(without_derivative((packed, pivots, info), [input], "linalg.ldl_factor has no derivative"))


@composite(OUT)
def ldl_factor(input: Tensor, *, hermitian: bool = False) -> Any:
    return _Factors(ldl_factor_ex(input, hermitian=hermitian, check_errors=True)[:2])


def _unpack(packed: Array, pivots: Array) -> tuple[Array, Array, Array]:
    """L, the lower half of D, and the order of rows. Each swap is also applied to the columns before its block."""
    size = packed.shape[-1]
    rows = jnp.arange(size)
    opens_block = (pivots < 0) & (jnp.cumsum(pivots < 0, -1) % 2 == 1)
    block_start = rows - ((pivots < 0) & ~opens_block)
    partners = jnp.where(opens_block, rows, jnp.abs(pivots) - 1)
    in_block = rows >= block_start[..., None]

    def swap(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        lower, order = state
        exchange = _exchanged(size, step, partners[..., step, None])
        lower = jnp.where(rows < block_start[..., step, None, None], take_rows(lower, exchange), lower)
        return lower, jnp.take_along_axis(order, exchange, -1, mode="clip")

    start = (jnp.where(in_block, 0, packed), jnp.broadcast_to(rows, pivots.shape))
    lower, order = jax.lax.fori_loop(0, size, swap, start)
    return lower, jnp.where(in_block, packed, 0), order


def _require_row_numbers(pivots: Array) -> None:
    if ((pivots == 0) | (np.abs(pivots) > pivots.shape[-1])).any():
        raise RuntimeError(f"linalg.ldl_solve: |pivot| must be between 1 and {pivots.shape[-1]}, as from ldl_factor")


@lapack_op(check=_require_row_numbers)
def _ldl_solve(packed: Array, pivots: Raw, B: Array, hermitian: bool) -> Array:
    _, B = broadcast_batches(packed, B)
    if not B.size:
        return B
    lower, blocks, order = _unpack(packed, pivots)
    packed_blocks, _, block_order = factor(_from_lower(blocks, hermitian))
    solution = solve_factored(packed_blocks, block_order, substitute(lower, take_rows(B, order), lower=True, unit=True))
    solution = substitute(_mirrored(lower, hermitian), solution, lower=False, unit=True)
    return take_rows(solution, jnp.argsort(order))


@composite(OUT)
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Any:
    require_system("linalg.ldl_solve", LD, B)
    require_tensors("linalg.ldl_solve", pivots=pivots)
    if pivots.shape != LD.shape[:-1] or pivots.dtype._category != INTEGRAL:
        raise RuntimeError(
            f"linalg.ldl_solve: expected integer pivots of shape {list(LD.shape[:-1])}, "
            f"but got {pivots.dtype} of shape {list(pivots.shape)}"
        )
    solution = _ldl_solve(LD.detach(), pivots, B.detach(), hermitian)
    return without_derivative([solution], [LD, B], "linalg.ldl_solve has no derivative")[0]
