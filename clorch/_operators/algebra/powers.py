"""Powers, exponentials and chains of matrices."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from clorch._operators.algebra.matrices import identity_like, require_inexact, with_wide_products
from clorch._operators.algebra.solving import inv
from clorch._operators.arguments import require_matrices, require_tensors
from clorch._operators.reductions import as_double
from clorch._operators.toolkit import (
    METHOD,
    OUT,
    Array,
    Promote,
    Tensor,
    cast,
    checks,
    composite,
    constant,
    dtypes,
    formats,
    op,
    xp,
    zero_gradient,
)
from clorch._operators.warning import warn_once
from clorch._runtime.ir.layout import Shape
from clorch._runtime.system.deferred import jax, jnp, with_vjp

# With a norm of at most 1, the series' remainder after this many terms is below double precision.
_TAYLOR_TERMS = 20
_TERMS_PER_BLOCK = 4


def _one_norm(matrix: Array) -> Array:
    return jnp.abs(matrix).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)


def _taylor_series(matrix: Array) -> Array:
    """Horner's scheme on blocks of terms, which takes 7 products in place of 19."""
    powers = [identity_like(matrix), matrix]
    while len(powers) <= _TERMS_PER_BLOCK:
        powers.append(powers[-1] @ matrix)
    blocks = [
        sum(power * (1 / math.factorial(degree)) for degree, power in enumerate(powers[:-1], start))
        for start in reversed(range(0, _TAYLOR_TERMS, _TERMS_PER_BLOCK))
    ]
    return functools.reduce(lambda total, block: total @ powers[-1] + block, blocks)


def _scaled_and_squared(matrix: Array) -> Array:
    norm = _one_norm(matrix)
    halvings = jnp.where(jnp.isfinite(norm) & (norm > 1), jnp.ceil(jnp.log2(norm)), 0)

    def square(step: Array, power: Array) -> Array:
        return jnp.where(step < halvings, power @ power, power)

    steps = halvings.max(initial=0).astype(jnp.int32)
    return jax.lax.fori_loop(0, steps, square, _taylor_series(matrix * 0.5**halvings))


def _exponential_pullback(matrix: Array, grad: Array) -> tuple[Array]:
    """The derivative in a direction is a corner of the exponential of a block matrix."""
    size, norm = matrix.shape[-1], constant(_one_norm(grad))
    scale = jnp.where(norm > 0, norm, 1)
    block = jnp.block([[matrix.mT, grad / scale], [jnp.zeros_like(matrix), matrix.mT]])
    return (_exponential(block)[..., :size, size:] * scale,)


_exponential: Any = with_vjp(_scaled_and_squared, lambda matrix: (_exponential(matrix), matrix), _exponential_pullback)


@op(promote=Promote.MATCH, node="LinalgMatrixExpBackward0")
def _matrix_exp(input: Array) -> Array:
    if input.shape[-1] <= 1:
        return jnp.exp(input)
    # Each squaring doubles the error, which single precision cannot afford.
    return cast(_exponential(as_double(input)), input.dtype)


@composite(METHOD)
def matrix_exp(input: Tensor) -> Any:
    require_matrices("linalg.matrix_exp", input, square=True)
    require_inexact("linalg.matrix_exp", input)
    return _matrix_exp(input)


@op(portable=True, gradient=zero_gradient, node="CloneBackward0")
def _zeroth_power(input: Array) -> Array:
    return xp.zeros_like(input) + xp.eye(input.shape[-1], dtype=input.dtype)


@composite(METHOD | OUT)
def matrix_power(input: Tensor, n: int) -> Any:
    require_matrices("linalg.matrix_power", input, square=True)
    n = checks.integer(n, "n")
    if n == 0:
        return _zeroth_power(input)
    if n == 1:
        return input.clone(memory_format=formats.contiguous_format)
    base = with_wide_products(input)
    square = inv(base) if n < 0 else base
    result: Any = None
    for position, bit in enumerate(reversed(f"{abs(n):b}")):
        square = square @ square if position else square
        if bit == "1":
            result = square if result is None else result @ square
    return result if base is input else result.to(input.dtype)


@functools.lru_cache(maxsize=256)
def _cheapest_splits(sizes: Shape) -> dict[tuple[int, int], int]:
    """For each run of matrices, where its last product falls. Matrix `i` is `sizes[i]` by `sizes[i + 1]`."""
    count = len(sizes) - 1
    costs, splits = {(start, start + 1): 0 for start in range(count)}, {}
    for length in range(2, count + 1):
        for start in range(count - length + 1):
            stop = start + length
            costs[start, stop], splits[start, stop] = min(
                (costs[start, split] + costs[split, stop] + sizes[start] * sizes[split] * sizes[stop], split)
                for split in range(start + 1, stop)
            )
    return splits


@composite(OUT)
def multi_dot(tensors: Sequence[Tensor]) -> Any:
    if not isinstance(tensors, tuple | list) or not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise TypeError("multi_dot(): pass the tensors in one list or tuple")
    if len(tensors) < 2:
        raise RuntimeError(f"multi_dot(): a product needs two or more tensors, not {len(tensors)}")
    first, *middle, last = tensors
    matrices = [first[None] if first.ndim == 1 else first, *middle, last[:, None] if last.ndim == 1 else last]
    for index, matrix in enumerate(matrices):
        if matrix.ndim != 2:
            raise RuntimeError(f"multi_dot(): tensor {index} is {matrix.ndim}D. It must be 2D, or 1D at either end")
    # A chain is rounded once. The CPU multiplies half types in float32 anyway.
    is_narrow = first.dtype in (dtypes.float16, dtypes.bfloat16, dtypes.complex64)
    is_widened = is_narrow and first.is_cpu and bool(middle) and all(each.dtype is first.dtype for each in tensors)
    if is_widened:
        matrices = [with_wide_products(matrix.to(dtypes.widened(first.dtype))) for matrix in matrices]
    splits = _cheapest_splits((len(matrices[0]), *(matrix.shape[1] for matrix in matrices)))

    def multiplied(start: int, stop: int) -> Any:
        if stop - start == 1:
            return matrices[start]
        return multiplied(start, splits[start, stop]) @ multiplied(splits[start, stop], stop)

    result = multiplied(0, len(matrices)).view((*first.shape[:-1], *last.shape[1:]))
    return result.to(first.dtype) if is_widened else result


@composite(OUT)
def chain_matmul(*matrices: Tensor, out: None = None) -> Any:
    """`composite` has dealt with `out`. It is named here because PyTorch's signature shows it."""
    warn_once("torch.chain_matmul is deprecated. Use torch.linalg.multi_dot")
    for matrix in matrices:
        require_tensors("chain_matmul", matrices=matrix)
        if matrix.ndim != 2:
            raise RuntimeError(f"chain_matmul: expected matrices, but got a tensor of dimension {matrix.ndim}")
    return matrices[0].clone() if len(matrices) == 1 else multi_dot(matrices)


@op(promote=Promote.LONG)
def _vander(x: Array, count: int, increasing: bool) -> Array:
    powers = jnp.cumprod(jnp.where(jnp.arange(count) == 0, 1, x[..., None]), -1)
    return powers if increasing else powers[..., ::-1]


@composite(name="vander")
def linalg_vander(x: Tensor, *, N: int | None = None) -> Any:
    vectors = x if x.ndim else x[None]
    count = vectors.shape[-1] if N is None else checks.integer(N, "N")
    if count <= 1:
        raise RuntimeError(f"linalg.vander: N={count} is below the minimum of 2")
    if x.dtype in (dtypes.bool, dtypes.float16, dtypes.bfloat16):
        raise RuntimeError(f"linalg.vander: {x.dtype} is not supported")
    return _vander(vectors, count, True)


@composite()
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Any:
    if x.ndim != 1:
        raise RuntimeError(f"vander: x must be 1D, but it is {x.ndim}D")
    count = len(x) if N is None else checks.integer(N, "N")
    if count < 0:
        raise RuntimeError(f"vander: N={count} is negative")
    return _vander(x, count, increasing)
