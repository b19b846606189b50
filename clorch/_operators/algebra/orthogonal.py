"""The QR factorization, and products of Householder reflectors."""

from __future__ import annotations

from typing import Any

from clorch._operators.algebra.matrices import (
    adjoint,
    adjoint_rule,
    hermitian_from_lower,
    identity_like,
    lapack_op,
    on_diagonal,
    require_factorable,
    substitute,
)
from clorch._operators.arguments import require_matrices, require_same_dtype, require_tensors
from clorch._operators.toolkit import METHOD, OUT, Array, Tensor, composite, named_result
from clorch._operators.underived import without_derivative
from clorch._operators.warning import warn_once
from clorch._runtime.system.deferred import jax, jnp

_Factors = named_result("linalg_qr", "Q R")
_LegacyFactors = named_result("qr", "Q R")
_Reflectors = named_result("geqrf", "a tau")


@adjoint_rule
def _qr_gradient(grad: Any, result: Any) -> Array:
    """The columns of a wide matrix that lie beyond its square part are Q times those of R."""
    (by_q, by_r), (q, r) = grad, result
    size = r.shape[-2]
    square, by_square, by_rest = r[..., :size], by_r[..., :size], by_r[..., size:]
    if by_rest.size:
        by_q = by_q + q @ (r[..., size:] @ adjoint(by_rest))
    inner = hermitian_from_lower(square @ adjoint(by_square) - adjoint(by_q) @ q)
    return jnp.concatenate([substitute(adjoint(square), by_q + q @ inner, lower=True, left=False), q @ by_rest], -1)


def factor_qr(matrix: Array, complete: bool = False) -> tuple[Array, Array]:
    if matrix.size:
        return jax.lax.linalg.qr(matrix, full_matrices=complete)
    rows = matrix.shape[-2]
    size = rows if complete else min(matrix.shape[-2:])
    return identity_like(matrix, rows)[..., :size], matrix[..., :size, :]


@lapack_op(gradient=_qr_gradient, node="LinalgQrBackward0")
def _qr(A: Array, complete: bool) -> tuple[Array, Array]:
    return factor_qr(A, complete)


@lapack_op()
def _triangular_factor(A: Array) -> Array:
    return jnp.triu(_reflectors(A)[0][..., : A.shape[-1], :])


@composite(OUT, name="qr")
def linalg_qr(A: Tensor, mode: str = "reduced") -> Any:
    require_factorable("linalg.qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: unrecognized mode '{mode}'. Expected 'reduced', 'complete' or 'r'")
    if mode == "r":
        message = "The derivative of linalg.qr needs Q, which mode='r' leaves out. Use mode='reduced'"
        return _Factors(without_derivative((A.new_empty(0), _triangular_factor(A.detach())), [A], message))
    if mode == "complete" and A.shape[-2] > A.shape[-1]:
        message = "linalg.qr is not differentiable with mode='complete' if there are more rows than columns"
        return _Factors(without_derivative(_qr(A.detach(), True), [A], message))
    return _Factors(_qr(A, False))


@composite(METHOD | OUT)
def qr(input: Tensor, some: bool = True) -> Any:
    warn_once("torch.qr is deprecated. Use torch.linalg.qr")
    return _LegacyFactors(linalg_qr(input, "reduced" if some else "complete"))


def _reflectors(matrix: Array) -> tuple[Array, Array]:
    if not matrix.size:
        return matrix, jnp.zeros((*matrix.shape[:-2], min(matrix.shape[-2:])), matrix.dtype)
    transposed, scales = jnp.linalg.qr(matrix, mode="raw")
    return transposed.mT, scales


@lapack_op()
def _geqrf(input: Array) -> tuple[Array, Array]:
    return _reflectors(input)


@composite(METHOD | OUT)
def geqrf(input: Tensor) -> Any:
    require_factorable("geqrf", input)
    return _Reflectors(without_derivative(_geqrf(input.detach()), [input], "geqrf has no derivative. Use linalg.qr"))


def _reflected(reflectors: Array, scales: Array, matrix: Array, inverse: bool) -> Array:
    """Q times `matrix`, or its adjoint times it, where all the reflectors together make Q = I - V T V^H."""
    count = scales.shape[-1]
    vectors = jnp.tril(reflectors[..., :count], -1) + jnp.eye(reflectors.shape[-2], count, dtype=reflectors.dtype)
    overlaps = scales[..., None] * (adjoint(vectors) @ vectors)
    mixing = substitute(overlaps, scales[..., None] * identity_like(overlaps), lower=False, unit=True)
    return matrix - vectors @ ((adjoint(mixing) if inverse else mixing) @ (adjoint(vectors) @ matrix))


def _require_reflectors(name: str, input: Tensor, tau: Tensor) -> None:
    require_factorable(name, input)
    require_tensors(name, tau=tau)
    require_same_dtype(name, input, tau)
    if tau.ndim != input.ndim - 1 or tau.shape[:-1] != input.shape[:-2] or tau.shape[-1] > min(input.shape[-2:]):
        raise RuntimeError(
            f"{name}: tau must have the batch dimensions of input, and at most one element for each reflector, "
            f"but its shape is {list(tau.shape)} and that of input is {list(input.shape)}"
        )


@lapack_op(node="LinalgHouseholderProductBackward0")
def _householder_product(input: Array, tau: Array) -> Array:
    return _reflected(input, tau, on_diagonal(input).astype(input.dtype), False)


@composite(OUT)
def householder_product(input: Tensor, tau: Tensor) -> Any:
    _require_reflectors("linalg.householder_product", input, tau)
    if input.shape[-2] < input.shape[-1]:
        raise RuntimeError(f"linalg.householder_product: input must not be wide, but its shape is {list(input.shape)}")
    return _householder_product(input, tau)


@composite(METHOD | OUT)
def orgqr(input: Tensor, input2: Tensor) -> Any:
    return householder_product(input, input2)


@lapack_op()
def _ormqr(input: Array, tau: Array, other: Array, left: bool, transpose: bool) -> Array:
    if left:
        return _reflected(input, tau, other, transpose)
    return adjoint(_reflected(input, tau, adjoint(other), not transpose))


@composite(METHOD | OUT)
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False) -> Any:
    _require_reflectors("ormqr", input, input2)
    require_matrices("ormqr", input3)
    if input3.shape[:-2] != input.shape[:-2] or input3.shape[-2 if left else -1] != input.shape[-2]:
        raise RuntimeError(
            f"ormqr: reflectors of shape {list(input.shape)} do not fit on the {'left' if left else 'right'} "
            f"of shape {list(input3.shape)}"
        )
    return _ormqr(input, input2, input3, left, transpose)
