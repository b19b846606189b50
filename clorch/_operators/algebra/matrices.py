"""What the linear algebra ops share: argument checks, column-major results and helpers on batches of matrices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from clorch._operators.arguments import require_matrices, require_same_dtype
from clorch._operators.toolkit import FLOATING, Array, Promote, Tensor, checks, dtypes, op
from clorch._runtime.ir.arrays import conjugate
from clorch._runtime.ir.layout import Layout, Spec, layout_of, packed_strides
from clorch._runtime.system.deferred import jax, jnp


def in_double_precision(tensor: Tensor) -> Any:
    """For rare functions that amplify rounding. Their result is rounded once, and so is each gradient."""
    return tensor.to(dtypes.complex128 if tensor.is_complex() else dtypes.float64)


def with_wide_products(tensor: Tensor) -> Any:
    """Complex products cancel within each term, which a chain of them magnifies."""
    return in_double_precision(tensor) if tensor.dtype is dtypes.complex64 else tensor


def require_inexact(name: str, input: Tensor) -> None:
    if input.dtype._category < FLOATING:
        raise NotImplementedError(f"{name}: the input must be floating point or complex, not {input.dtype}")


def require_factorable(name: str, input: Tensor, *, square: bool = False) -> None:
    """Matrices of a dtype that LAPACK has."""
    require_matrices(name, input, square=square)
    require_inexact(name, input)
    if input.dtype.to_real().itemsize < 4:
        raise NotImplementedError(
            f"{name}: {input.dtype} is too narrow. Convert the input to single or double precision"
        )


def require_system(name: str, matrix: Tensor, right_side: Tensor, left: bool = True) -> None:
    """The operands of AX = B, or of XA = B."""
    require_factorable(name, matrix, square=True)
    require_matrices(name, right_side)
    require_same_dtype(name, matrix, right_side)
    if matrix.shape[-1] != right_side.shape[-2 if left else -1]:
        shapes = " and ".join("{}x{}".format(*tensor.shape[-2:]) for tensor in (matrix, right_side))
        raise RuntimeError(f"{name}: A and B do not fit together in {'AX' if left else 'XA'} = B ({shapes})")


def column_major(result: Spec, operands: Sequence[Layout]) -> Layout:
    ndim = result.ndim
    order = (*range(ndim - 2), ndim - 1, ndim - 2) if ndim >= 2 else None
    return layout_of(result, packed_strides(result.shape, order))


def _matrices_column_major(result: Spec, operands: Sequence[Layout]) -> Layout:
    """Results with fewer dimensions than the first operand are batches of vectors or numbers, and stay contiguous."""
    return column_major(result, operands) if result.ndim >= operands[0].spec.ndim else layout_of(result)


lapack_op = functools.partial(op, promote=Promote.MATCH, strides=_matrices_column_major)
"""An op whose matrices come out as LAPACK leaves them."""


@op(portable=True, strides=column_major, gradient=lambda grad: grad, node="CloneBackward0")
def column_major_copy(input: Array) -> Array:
    return input


def adjoint(array: Array) -> Array:
    return conjugate(array.mT)


def diagonal_of(array: Array) -> Array:
    return jnp.diagonal(array, axis1=-2, axis2=-1)


def on_diagonal(array: Array) -> Array:
    return jnp.eye(array.shape[-2], array.shape[-1], dtype=bool)


def with_diagonal(array: Array, diagonal: Array) -> Array:
    return jnp.where(on_diagonal(array), diagonal[..., None, :], array)


def hermitian_from_lower(array: Array) -> Array:
    below = jnp.tril(array, -1)
    return jnp.where(on_diagonal(array), array.real, below + adjoint(below))


def quotient(numerator: Array, denominator: Array) -> Array:
    """Division in which 0 / 0 is 0, so that a result which nothing used adds no NaN to a gradient."""
    return numerator / jnp.where((numerator == 0) & (denominator == 0), 1, denominator)


def identity_like(array: Array, size: int | None = None) -> Array:
    size = array.shape[-1] if size is None else size
    return jnp.broadcast_to(jnp.eye(size, dtype=array.dtype), (*array.shape[:-2], size, size))


def broadcast_batches(*arrays: Array) -> list[Array]:
    batch = checks.broadcast(*(array.shape[:-2] for array in arrays))
    return [jnp.broadcast_to(array, (*batch, *array.shape[-2:])) for array in arrays]


def substitute(matrix: Array, right_side: Array, *, lower: bool, left: bool = True, unit: bool = False) -> Array:
    """Solve a triangular system. Only that triangle of `matrix` is read."""
    matrix, right_side = broadcast_batches(matrix, right_side)
    if not right_side.size:
        return right_side
    return jax.lax.linalg.triangular_solve(matrix, right_side, left_side=left, lower=lower, unit_diagonal=unit)


def first_true(flags: Array) -> Array:
    """LAPACK's kind of status: the position of the first true flag, counted from 1, or 0 if there is none."""
    size = flags.shape[-1]
    positions = jnp.where(flags, jnp.arange(1, size + 1, dtype=jnp.int32), size + 1)
    return positions.min(-1, initial=size + 1) % (size + 1)


def adjoint_rule(rule: Callable[..., Array]) -> Callable[..., Array]:
    """A gradient rule from a formula with conjugate transposes, as the literature and PyTorch have them."""

    @functools.wraps(rule)
    def conjugated(grad: Any, **arguments: Any) -> Any:
        return jax.tree.map(conjugate, rule(jax.tree.map(conjugate, grad), **arguments))

    return conjugated
