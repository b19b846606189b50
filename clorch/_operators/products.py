"""Matrix products."""

from __future__ import annotations

import functools
import math
from typing import Any

from clorch._core.dispatch.destinations import Form
from clorch._operators.shapes import product_shape
from clorch._operators.toolkit import METHOD, OUT, Array, Loops, Promote, Tensor, checks, composite, dtypes, op, xp
from clorch._runtime.execute import spreading
from clorch._runtime.ir.arrays import is_for_xla_cpu
from clorch._runtime.ir.arrays import matmul as multiplied
from clorch._runtime.ir.layout import Spec
from clorch._runtime.loops import arrays as looped
from clorch._runtime.system.deferred import jax

__all__ = ["bmm", "dot", "matmul", "mm", "mv"]

_AWKWARD_WIDTH, _LARGE_PRODUCT_ELEMENTS = 128, 1 << 17


def as_rows(array: Array) -> Array:
    """A matrix whose rows are the vectors along the last dimension."""
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def product(left: Array, right: Array) -> Array:
    """`left @ right`. A batch times one matrix is a single product, which NumPy would not see."""
    # Joining the batch's dimensions would hide from XLA how the inner ones are divided among devices.
    if left.ndim > 2 and right.ndim == 2 and not spreading.is_traced_for_several():
        return multiplied(as_rows(left), right).reshape(*left.shape[:-1], right.shape[1])
    return multiplied(left, right)


def summed_outer_products(left: Array, right: Array) -> Array:
    """Of the vectors along the last dimensions, as a weight's gradient is."""
    if left.ndim > 2 and left.shape[:-1] == right.shape[:-1] and spreading.is_traced_for_several():
        return xp.tensordot(left, right, [[*range(left.ndim - 1)]] * 2)
    transposed = as_rows(left).T
    # Older versions of XLA would fold the transposition into a kernel that takes up to twice as long for such widths.
    is_awkward = is_for_xla_cpu() and left.shape[-1] % _AWKWARD_WIDTH == 0
    if is_awkward and left.size + right.size >= _LARGE_PRODUCT_ELEMENTS and jax.__version_info__ < (0, 12):
        transposed = jax.lax.optimization_barrier(transposed)
    return multiplied(transposed, as_rows(right))


def _as_matrices(grad: Array, left_ndim: int, right_ndim: int) -> Array:
    grad = grad[..., None] if right_ndim == 1 else grad
    return grad[..., None, :] if left_ndim == 1 else grad


def left_gradient(grad: Array, input_spec: Spec, other: Array) -> Array:
    if input_spec.ndim == 2 and other.ndim > 2:  # Summed over the batch within the product, it is rounded only once.
        return summed_outer_products(grad.mT, other.mT)
    grad = product(_as_matrices(grad, input_spec.ndim, other.ndim), other[None] if other.ndim == 1 else other.mT)
    return grad[..., 0, :] if input_spec.ndim == 1 else grad


def right_gradient(grad: Array, input: Array, other_spec: Spec) -> Array:
    grad, left = _as_matrices(grad, input.ndim, other_spec.ndim), input[None] if input.ndim == 1 else input
    grad = summed_outer_products(left, grad) if other_spec.ndim <= 2 else multiplied(left.mT, grad)
    return grad[..., 0] if other_spec.ndim == 1 else grad


def require_multipliable(left: Array, right: Array) -> None:
    if left.shape[-1] != right.shape[max(right.ndim - 2, 0)]:
        shapes = ("x".join(map(str, operand.shape)) for operand in (left, right))
        raise RuntimeError(
            "The shapes cannot be multiplied ({} and {}): mat1 needs as many columns as mat2 has rows".format(*shapes)
        )


def _left_gradient_in_loop(grad: Array, input_spec: Spec, other: Array) -> Array:
    is_shared = input_spec.ndim == 2 and other.ndim > 2
    return looped.outer_products(grad.mT, other.mT) if is_shared else looped.product(grad, other.mT)


def _right_gradient_in_loop(grad: Array, input: Array, other_spec: Spec) -> Array:
    return looped.outer_products(input, grad) if other_spec.ndim == 2 else looped.product(input.mT, grad)


_PRODUCT_LOOPS = Loops(
    lambda input, other: looped.product(input, other),
    {"input": _left_gradient_in_loop, "other": _right_gradient_in_loop},
    when=lambda input_spec, other_spec: input_spec.ndim > 1 and other_spec.ndim > 1,
    takes_bfloat16=True,
)
_product_op = functools.partial(
    op,
    promote=Promote.MATMUL,
    portable=True,
    gradient={"input": left_gradient, "other": right_gradient},
    shape=lambda input_spec, other_spec: product_shape(input_spec.shape, other_spec.shape),
    loops=_PRODUCT_LOOPS,
    depth=lambda input_spec: input_spec.shape[-1],
)


@_product_op(METHOD | OUT | Form.EXACT_OUT, node="MmBackward0")
def matmul(input: Array, other: Array) -> Array:
    if not input.ndim or not other.ndim:
        raise RuntimeError(
            f"matmul takes no 0-dim tensor, and these are {input.ndim}D and {other.ndim}D. Scale with `*`"
        )
    require_multipliable(input, other)
    checks.broadcast(input.shape[:-2], other.shape[:-2])
    return product(input, other)


def _multiply(input: Array, other: Array) -> Array:
    require_multipliable(input, other)
    return multiplied(input, other)


# Autocast and the tape tell these apart by name.
_mm, _mv, _dot, _bmm = (_product_op(name=name)(_multiply) for name in ("mm", "mv", "dot", "bmm"))


def require_ranks(name: str, left: Tensor, right: Tensor, ranks: tuple[int, int]) -> None:
    """The operands of a product that does not broadcast."""
    for operand in (left, right):
        if not isinstance(operand, Tensor):
            raise TypeError(f"{name}(): the operands must be Tensors, not {type(operand).__name__}")
    if (left.ndim, right.ndim) != ranks:
        raise RuntimeError(
            f"{name}: expected {ranks[0]}-D and {ranks[1]}-D tensors, but got {left.ndim}-D and {right.ndim}-D"
        )
    if left.ndim == 3 and len(left) != len(right):
        raise RuntimeError(f"{name}: expected batches of one size, but got {len(left)} and {len(right)}")


def in_out_dtype(name: str, left: Tensor, right: Tensor, out_dtype: dtypes.dtype | None) -> tuple[Tensor, Tensor]:
    """The operands of a product whose result must not be rounded to their own dtype."""
    if out_dtype is None:
        return left, right
    if left.device.type == "cpu":
        raise NotImplementedError(f"{name}: out_dtype is not supported on the CPU")
    if left.dtype is not right.dtype or out_dtype not in (left.dtype, dtypes.widened(left.dtype)):
        raise RuntimeError(
            f"{name}: out_dtype must be the dtype of both operands, or float32 for half types, "
            f"but got {out_dtype} for {left.dtype} and {right.dtype}"
        )
    return left.to(out_dtype), right.to(out_dtype)


@composite(METHOD | OUT | Form.EXACT_OUT)
def mm(input: Tensor, mat2: Tensor, out_dtype: dtypes.dtype | None = None) -> Any:
    require_ranks("mm", input, mat2, (2, 2))
    return _mm(*in_out_dtype("mm", input, mat2, out_dtype))


@composite(METHOD | OUT | Form.EXACT_OUT)
def mv(input: Tensor, vec: Tensor) -> Any:
    require_ranks("mv", input, vec, (2, 1))
    return _mv(input, vec)


@composite(METHOD | OUT | Form.EXACT_OUT)
def dot(input: Tensor, tensor: Tensor) -> Any:
    require_ranks("dot", input, tensor, (1, 1))
    return _dot(input, tensor)


@composite(METHOD | OUT | Form.EXACT_OUT)
def bmm(input: Tensor, mat2: Tensor, out_dtype: dtypes.dtype | None = None) -> Any:
    require_ranks("bmm", input, mat2, (3, 3))
    return _bmm(*in_out_dtype("bmm", input, mat2, out_dtype))
