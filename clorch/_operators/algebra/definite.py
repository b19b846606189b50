"""The Cholesky factorization of positive-definite matrices, and solving with its factor."""

from __future__ import annotations

from typing import Any

from clorch._operators.algebra.failures import SINGULAR, checked
from clorch._operators.algebra.matrices import (
    adjoint,
    adjoint_rule,
    broadcast_batches,
    diagonal_of,
    first_true,
    hermitian_from_lower,
    identity_like,
    lapack_op,
    require_factorable,
    require_system,
    substitute,
)
from clorch._operators.toolkit import METHOD, OUT, Array, Tensor, composite, named_result
from clorch._operators.warning import warn_once
from clorch._runtime.ir.arrays import conjugate
from clorch._runtime.system.deferred import jax, jnp, with_vjp

_Factor = named_result("linalg_cholesky_ex", "L info")
_NOT_DEFINITE = (
    "Cannot factor a matrix that is not positive-definite: its leading minor of order {info} is not positive."
)


def _flipped(matrix: Array, upper: bool) -> Array:
    """Turns an upper factor into the lower one, and back."""
    return adjoint(matrix) if upper else matrix


def _factor_until_failure(matrix: Array) -> Array:
    """Eliminate column by column, and leave the first pivot that is not positive on the diagonal."""
    columns = jnp.arange(matrix.shape[-1])

    def eliminate(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        partial, running = state
        pivot = partial[..., step, step].real[..., None, None]
        running &= pivot > 0
        column = partial[..., step, None] / jnp.sqrt(pivot)
        updated = jnp.where(columns == step, column, partial - column * conjugate(column.mT))
        return jnp.where(running & (columns >= step), updated, partial), running

    running = jnp.ones((*matrix.shape[:-2], 1, 1), bool)
    return jax.lax.fori_loop(0, len(columns), eliminate, (matrix, running))[0]


def _first_failure(lower: Array) -> Array:
    return first_true(~(diagonal_of(lower).real > 0))


@adjoint_rule
def _cholesky_gradient(grad: Any, result: Any, upper: bool) -> Array:
    lower = _flipped(result[0], upper)
    half = jnp.tril(adjoint(lower) @ _flipped(grad[0], upper))
    inner = 0.5 * (half + adjoint(jnp.tril(half, -1)))
    return substitute(lower, substitute(adjoint(lower), inner, lower=False), lower=True, left=False)


@lapack_op(gradient=_cholesky_gradient, node="LinalgCholeskyExBackward0")
def _cholesky(input: Array, upper: bool) -> tuple[Array, Array]:
    matrix = lower = _flipped(input, upper)
    if matrix.size:
        # JAX answers a failure with NaN throughout, so only then does a slow pass find where it happened.
        fast = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
        failed = (_first_failure(fast) > 0)[..., None, None]
        lower = jax.lax.cond(failed.any(), lambda: jnp.where(failed, _factor_until_failure(matrix), fast), lambda: fast)
    return _flipped(jnp.tril(lower), upper), _first_failure(lower)


@composite(OUT)
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    require_factorable("linalg.cholesky", input, square=True)
    result, info = _cholesky(input, upper)
    return _Factor((checked("linalg.cholesky", _NOT_DEFINITE, info, result) if check_errors else result, info))


@composite(OUT, name="cholesky")
def linalg_cholesky(input: Tensor, *, upper: bool = False) -> Any:
    return cholesky_ex(input, upper=upper, check_errors=True)[0]


@composite(METHOD | OUT)
def cholesky(input: Tensor, upper: bool = False) -> Any:
    warn_once("torch.cholesky is deprecated. Use torch.linalg.cholesky")
    return linalg_cholesky(input, upper=upper)


def _substituted(factor: Array, right_side: Array, upper: bool) -> Array:
    lower = _flipped(factor, upper)
    return substitute(adjoint(lower), substitute(lower, right_side, lower=True), lower=False)


def _by_factor(by_matrix: Array, factor: Array, upper: bool) -> Array:
    """PyTorch differentiates as if the whole of `factor` were read, and not one triangle."""
    symmetric = by_matrix + adjoint(by_matrix)
    return factor @ symmetric if upper else symmetric @ factor


def _solve_and_keep(factor: Array, right_side: Array, upper: bool) -> tuple[Array, tuple[Array, Array]]:
    solution = _solve(factor, right_side, upper)
    return solution, (factor, solution)


def _solve_pullback(upper: bool, kept: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    factor, solution = map(conjugate, kept)
    by_right_side = _solve(factor, grad, upper)
    return _by_factor(-by_right_side @ adjoint(solution), factor, upper), by_right_side


# An op's gradient rule would not do, as the second derivative must also treat the factor this way.
_solve = with_vjp(_substituted, _solve_and_keep, _solve_pullback, static=(2,))


@lapack_op()
def _cholesky_solve(factor: Array, right_side: Array, upper: bool) -> Array:
    return _solve(*broadcast_batches(factor, right_side), upper)


@composite(METHOD | OUT)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Any:
    require_system("cholesky_solve", input2, input)
    return _cholesky_solve(input2, input, upper)


@adjoint_rule
def _inverse_gradient(grad: Any, input: Array, result: Any, upper: bool) -> Array:
    return _by_factor(-result[0] @ grad[0] @ result[0], input, upper)


@lapack_op(gradient=_inverse_gradient)
def _cholesky_inverse(input: Array, upper: bool) -> tuple[Array, Array]:
    half = substitute(_flipped(input, upper), identity_like(input), lower=True)
    return hermitian_from_lower(adjoint(half) @ half), first_true(diagonal_of(input) == 0)


@composite(METHOD | OUT)
def cholesky_inverse(input: Tensor, upper: bool = False) -> Any:
    require_factorable("cholesky_inverse", input, square=True)
    result, info = _cholesky_inverse(input, upper)
    return checked("cholesky_inverse", SINGULAR, info, result)
