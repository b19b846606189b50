"""Determinants, from the LU factorization."""

from __future__ import annotations

from typing import Any

from clorch._operators.algebra.matrices import (
    adjoint,
    adjoint_rule,
    diagonal_of,
    identity_like,
    lapack_op,
    require_factorable,
    with_diagonal,
)
from clorch._operators.algebra.pivoted import factor, invert, solve_factored
from clorch._operators.toolkit import METHOD, OUT, Array, Tensor, composite, named_result
from clorch._runtime.ir.arrays import conjugate
from clorch._runtime.system.deferred import jnp

_SignAndLog = named_result("linalg_slogdet", "sign logabsdet")
_LegacySignAndLog = named_result("slogdet", "sign logabsdet")


def _pivots_and_parity(matrix: Array) -> tuple[Array, Array]:
    packed, swaps, _ = factor(matrix)
    odd = (swaps != jnp.arange(matrix.shape[-1])).sum(-1) % 2
    return diagonal_of(packed), (1 - 2 * odd).astype(matrix.dtype)


def _det_gradient(grad: Array, A: Array, result: Array) -> Array:
    if A.shape[-1] == 1:
        return grad[..., None, None]
    # As in PyTorch, a singular matrix gets a zero gradient and no NaN.
    packed, _, order = factor(A)
    pivots = diagonal_of(packed)
    packed = with_diagonal(packed, jnp.where(pivots == 0, 1, pivots))
    return (grad * result)[..., None, None] * solve_factored(packed, order, identity_like(A)).mT


@lapack_op(gradient=_det_gradient, node="LinalgDetBackward0")
def _det(A: Array) -> Array:
    pivots, parity = _pivots_and_parity(A)
    return parity * pivots.prod(-1)


@composite(OUT, name="det")
def linalg_det(A: Tensor) -> Any:
    require_factorable("linalg.det", A, square=True)
    return _det(A)


@composite(METHOD)
def det(input: Tensor) -> Any:
    return linalg_det(input)


def _sign_and_log(matrix: Array) -> tuple[Array, Array]:
    pivots, parity = _pivots_and_parity(matrix)
    return parity * jnp.sign(pivots).prod(-1), jnp.log(jnp.abs(pivots)).sum(-1)


@adjoint_rule
def _slogdet_gradient(grad: Any, A: Array, result: Any) -> Array:
    by_sign, weight = grad
    if A.dtype.kind == "c":
        weight = weight + 1j * (conjugate(result[0]) * by_sign).imag
    return weight[..., None, None] * adjoint(invert(A)[0])


@lapack_op(gradient=_slogdet_gradient, saves=("A",), node="LinalgSlogdetBackward0")
def _slogdet(A: Array) -> tuple[Array, Array]:
    return _sign_and_log(A)


@composite(OUT, name="slogdet")
def linalg_slogdet(A: Tensor) -> Any:
    require_factorable("linalg.slogdet", A, square=True)
    return _SignAndLog(_slogdet(A))


@composite(METHOD | OUT)
def slogdet(input: Tensor) -> Any:
    return _LegacySignAndLog(linalg_slogdet(input))


def _logdet_gradient(grad: Array, input: Array, result: Array) -> Array:
    return jnp.where(jnp.isnan(result), 0, grad)[..., None, None] * invert(input)[0].mT


@lapack_op(gradient=_logdet_gradient, saves=("input",))
def _logdet(input: Array) -> Array:
    sign, magnitude = _sign_and_log(input)
    return jnp.log(sign) + magnitude if input.dtype.kind == "c" else jnp.where(sign < 0, jnp.nan, magnitude)


@composite(METHOD)
def logdet(input: Tensor) -> Any:
    require_factorable("logdet", input, square=True)
    return _logdet(input)
