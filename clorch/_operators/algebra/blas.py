"""Products that are scaled and added to a tensor, and products of vectors."""

from __future__ import annotations

import math
from typing import Any

from clorch._core.dispatch.destinations import Form
from clorch._operators.algebra.matrices import require_inexact
from clorch._operators.arguments import require_same_dtype, require_tensors
from clorch._operators.arithmetic import scaled
from clorch._operators.products import in_out_dtype, left_gradient, require_multipliable, require_ranks, right_gradient
from clorch._operators.shapes import fits, product_shape
from clorch._operators.toolkit import (
    ALL,
    BOOLEAN,
    FLOATING,
    METHOD,
    OUT,
    Array,
    Promote,
    Scalar,
    Tensor,
    alias,
    cast,
    checks,
    composite,
    dtypes,
    formats,
    in_place,
    method,
    op,
    xp,
)
from clorch._operators.warning import warn_once
from clorch._runtime.ir.arrays import conjugate
from clorch._runtime.ir.layout import Shape, Spec


def _weighted(array: Array, factor: Scalar) -> Array:
    """`array * factor`, where a factor of zero also hides NaN and infinity, as in BLAS."""
    return scaled(array, factor) if type(factor) is int else xp.where(factor == 0, xp.zeros_like(array), array * factor)


def _left_gradient(grad: Array, left_spec: Spec, right: Array, alpha: Scalar) -> Array:
    return scaled(left_gradient(grad, left_spec, right), alpha)


def _right_gradient(grad: Array, left: Array, right_spec: Spec, alpha: Scalar) -> Array:
    return scaled(right_gradient(grad, left, right_spec), alpha)


def _sum_shape(input_spec: Spec, left_spec: Spec, right_spec: Spec) -> Shape | None:
    shape = product_shape(left_spec.shape, right_spec.shape)
    return shape if shape is not None and fits(input_spec, shape) else None


def _product_adder(name: str) -> Any:
    gradient = {
        "input": lambda grad, beta, rounded: rounded(scaled(grad, beta)),
        "left": _left_gradient,
        "right": _right_gradient,
    }

    @op(name=name, promote=Promote.MATMUL, portable=True, gradient=gradient, shape=_sum_shape)
    def add_product(input: Array, left: Array, right: Array, beta: Scalar = 1, alpha: Scalar = 1) -> Array:
        require_multipliable(left, right)
        product = left @ right
        checks.require_broadcastable_to(input.shape, product.shape)
        return _weighted(input, beta) + _weighted(product, alpha)

    def call(input: Tensor, left: Tensor, right: Tensor, beta: Any, alpha: Any) -> Any:
        if input.dtype._category < FLOATING:
            beta, alpha = (math.trunc(factor) if isinstance(factor, float) else factor for factor in (beta, alpha))
        return add_product(input, left, right, beta, alpha)

    return call


_addmm, _addmv, _addbmm, _baddbmm = map(_product_adder, ("addmm", "addmv", "addbmm", "baddbmm"))


@composite(ALL | Form.ANY_TARGET | Form.EXACT_OUT)
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, out_dtype: dtypes.dtype | None = None, *, beta: Any = 1, alpha: Any = 1
) -> Any:
    require_ranks("addmm", mat1, mat2, (2, 2))
    if out_dtype is not None:
        input, (mat1, mat2) = input.to(out_dtype), in_out_dtype("addmm", mat1, mat2, out_dtype)
    return _addmm(input, mat1, mat2, beta, alpha)


@composite(ALL | Form.ANY_TARGET)
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    require_ranks("addmv", mat, vec, (2, 1))
    return _addmv(input, mat, vec, beta, alpha)


@composite(ALL | Form.ANY_TARGET)
def baddbmm(
    input: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    out_dtype: dtypes.dtype | None = None,
    *,
    beta: Any = 1,
    alpha: Any = 1,
) -> Any:
    require_ranks("baddbmm", batch1, batch2, (3, 3))
    if out_dtype is not None:
        input, (batch1, batch2) = input.to(out_dtype), in_out_dtype("baddbmm", batch1, batch2, out_dtype)
    return _baddbmm(input, batch1, batch2, beta, alpha)


@composite(METHOD | OUT)
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    require_ranks("addbmm", batch1, batch2, (3, 3))
    require_multipliable(batch1, batch2)
    return _addbmm(input, batch1.transpose(0, 1).flatten(1), batch2.flatten(0, 1), beta, alpha)


@method
def addbmm_(self: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """Unlike other in-place ops, this one grows a tensor that had to be broadcast."""
    result = addbmm(self, batch1, batch2, beta=beta, alpha=alpha)
    return (self if self.shape == result.shape else self.resize_(result.shape)).copy_(result)


@op(
    promote=Promote.EXACT,
    portable=True,
    strides=lambda result, operands: formats.elementwise(result, operands[:1]),
    gradient={
        "input": lambda grad, beta: scaled(grad, beta),
        "vec1": lambda grad, vec2, alpha: scaled(cast(grad @ vec2, grad.dtype), alpha),
        "vec2": lambda grad, vec1, alpha: scaled(cast(vec1 @ grad, grad.dtype), alpha),
    },
)
def _addr(input: Array, vec1: Array, vec2: Array, beta: Scalar = 1, alpha: Scalar = 1) -> Array:
    checks.require_broadcastable_to(input.shape, (vec1.shape[0], vec2.shape[0]))
    return _weighted(input, beta) + scaled(vec1[:, None], alpha) * vec2


@composite(ALL | Form.ANY_TARGET)
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    require_ranks("addr", vec1, vec2, (1, 1))
    is_boolean = all(tensor.dtype._category == BOOLEAN for tensor in (input, vec1, vec2))
    if not is_boolean and (isinstance(beta, bool) or isinstance(alpha, bool)):
        raise RuntimeError("addr: a Boolean beta or alpha is only supported for Boolean results")
    return _addr(input, vec1, vec2, beta, alpha)


@composite(METHOD | OUT)
def outer(input: Tensor, vec2: Tensor) -> Any:
    require_ranks("outer", input, vec2, (1, 1))
    return input.unsqueeze(1) * vec2


@op(promote=Promote.MATMUL, portable=True)
def _vdot(input: Array, other: Array) -> Array:
    require_multipliable(input, other)
    return conjugate(input) @ other


@composite(METHOD | OUT | Form.EXACT_OUT)
def vdot(input: Tensor, other: Tensor) -> Any:
    require_ranks("vdot", input, other, (1, 1))
    return _vdot(input, other)


@composite(OUT)
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Any:
    require_tensors("linalg.vecdot", y=y)
    require_inexact("linalg.vecdot", x)
    require_same_dtype("linalg.vecdot", x, y)
    if x.ndim == y.ndim == 1 and x.shape == y.shape and dim in (0, -1):
        return _vdot(x, y)
    return (x.conj() * y).sum(dim)


@composite(METHOD | OUT)
def kron(input: Tensor, other: Tensor) -> Any:
    require_tensors("kron", other=other)
    ndim = max(input.ndim, other.ndim)
    left, right = ((1,) * (ndim - tensor.ndim) + tuple(tensor.shape) for tensor in (input, other))
    coarse = input.reshape([each for size in left for each in (size, 1)])
    fine = other.reshape([each for size in right for each in (1, size)])
    return (coarse * fine).reshape([math.prod(sizes) for sizes in zip(left, right, strict=True)])


def _crossed(left: Array, right: Array, axis: int) -> Array:
    return xp.roll(left * xp.roll(right, -1, axis) - xp.roll(left, -1, axis) * right, -1, axis)


@op(
    promote=Promote.EXACT,
    portable=True,
    refuses=(BOOLEAN,),
    gradient={
        "input": lambda grad, other, axis: _crossed(other, grad, axis),
        "other": lambda grad, input, axis: _crossed(grad, input, axis),
    },
    node="LinalgCrossBackward0",
)
def _cross(input: Array, other: Array, axis: int) -> Array:
    checks.broadcast(input.shape, other.shape)
    return _crossed(input, other, axis)


@composite(OUT, name="cross")
def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Any:
    require_tensors("linalg.cross", other=other)
    require_same_dtype("linalg.cross", input, other)
    if input.ndim != other.ndim:
        raise RuntimeError("linalg.cross: the two inputs differ in their number of dimensions")
    if input.size(dim) != 3 or other.size(dim) != 3:
        raise RuntimeError(
            f"linalg.cross: both inputs need size 3 at dimension {dim}, not {input.size(dim)} and {other.size(dim)}"
        )
    return _cross(input, other, checks.wrap_dim(dim, input.ndim))


@composite(METHOD | OUT)
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Any:
    if dim is None and 3 not in input.shape:
        raise RuntimeError(f"cross: the shape {list(input.shape)} has no dimension of size 3")
    if dim is None:
        warn_once("torch.cross without dim is deprecated. Give dim, or use torch.linalg.cross")
    return linalg_cross(input, other, dim=input.shape.index(3) if dim is None else dim)


@op(promote=Promote.LONG, portable=True, linear=True)
def _trace(input: Array) -> Array:
    return input.diagonal().sum()


@composite(METHOD)
def trace(input: Tensor) -> Any:
    if input.ndim != 2:
        raise RuntimeError(f"trace: the input is {input.ndim}D, not a matrix")
    return _trace(input)


@composite(name="diagonal")
def linalg_diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Any:
    return A.diagonal(offset, dim1, dim2)


addmv_ = in_place(addmv, Form.ANY_TARGET)
ger = alias(outer, "ger")
