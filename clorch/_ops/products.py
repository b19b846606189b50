"""Matrix products."""

from __future__ import annotations

import math
from typing import Any

from clorch._ops.toolkit import METHOD, OUT, Array, Promote, Tensor, checks, composite, op
from clorch._runtime.layout import Spec

__all__ = ["bmm", "dot", "matmul", "mm", "mv"]


def as_rows(array: Array) -> Array:
    """A matrix whose rows are the vectors along the last dimension."""
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def product(left: Array, right: Array) -> Array:
    """`left @ right`. A batch times one matrix is a single product, which NumPy would not see."""
    if left.ndim > 2 and right.ndim == 2:
        return (as_rows(left) @ right).reshape(*left.shape[:-1], right.shape[1])
    return left @ right


def _as_matrices(grad: Array, left_ndim: int, right_ndim: int) -> Array:
    grad = grad[..., None] if right_ndim == 1 else grad
    return grad[..., None, :] if left_ndim == 1 else grad


def _left_gradient(grad: Array, input_spec: Spec, other: Array) -> Array:
    grad = product(_as_matrices(grad, input_spec.ndim, other.ndim), other[None] if other.ndim == 1 else other.mT)
    return grad[..., 0, :] if input_spec.ndim == 1 else grad


def _right_gradient(grad: Array, input: Array, other_spec: Spec) -> Array:
    grad, left = _as_matrices(grad, input.ndim, other_spec.ndim), input[None] if input.ndim == 1 else input
    grad = as_rows(left).T @ as_rows(grad) if other_spec.ndim <= 2 else left.mT @ grad
    return grad[..., 0] if other_spec.ndim == 1 else grad


@op(
    METHOD | OUT,
    promote=Promote.MATMUL,
    portable=True,
    gradient={"input": _left_gradient, "other": _right_gradient},
    node="MmBackward0",
)
def matmul(input: Array, other: Array) -> Array:
    if not input.ndim or not other.ndim:
        raise RuntimeError(
            f"both arguments to matmul need to be at least 1D, but they are {input.ndim}D and {other.ndim}D"
        )
    if input.shape[-1] != other.shape[max(other.ndim - 2, 0)]:
        shapes = ("x".join(map(str, operand.shape)) for operand in (input, other))
        raise RuntimeError("mat1 and mat2 shapes cannot be multiplied ({} and {})".format(*shapes))
    checks.broadcast(input.shape[:-2], other.shape[:-2])
    return product(input, other)


def _of_ranks(name: str, left: Tensor, right: Tensor, ranks: tuple[int, int]) -> Any:
    if isinstance(right, Tensor) and (left.ndim, right.ndim) != ranks:
        raise RuntimeError(
            f"{name}: expected {ranks[0]}-D and {ranks[1]}-D tensors, but got {left.ndim}-D and {right.ndim}-D"
        )
    return matmul(left, right)


@composite(METHOD | OUT)
def mm(input: Tensor, mat2: Tensor) -> Any:
    return _of_ranks("mm", input, mat2, (2, 2))


@composite(METHOD | OUT)
def mv(input: Tensor, vec: Tensor) -> Any:
    return _of_ranks("mv", input, vec, (2, 1))


@composite(METHOD | OUT)
def dot(input: Tensor, tensor: Tensor) -> Any:
    return _of_ranks("dot", input, tensor, (1, 1))


@composite(METHOD | OUT)
def bmm(input: Tensor, mat2: Tensor) -> Any:
    result = _of_ranks("bmm", input, mat2, (3, 3))
    if len(input) != len(mat2):
        raise RuntimeError(f"bmm: expected batches of one size, but got {len(input)} and {len(mat2)}")
    return result
