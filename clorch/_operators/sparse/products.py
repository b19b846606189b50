"""Matrix products with a sparse operand.

As in PyTorch, the gradient of that operand is whole for `torch.mm` and its kin, and masked for `torch.sparse.mm`.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any

from clorch._core.dispatch.destinations import fitted
from clorch._core.tensor.mutation import assign
from clorch._operators.joining import stack
from clorch._operators.sparse import product_kernels
from clorch._operators.sparse.entries import (
    assembled,
    coalesced,
    entries_of,
    for_linear_op,
    in_layout_of,
    merged,
    picked,
)
from clorch._operators.sparse.pattern import BLOCKED, COO, CSC, CSR, Pattern
from clorch._operators.sparse.rearranging import matches
from clorch._operators.sparse.taping import needs_gradient, renamed, taped
from clorch._operators.sparse.tensor import is_sparse, pattern_of, refuse, rule
from clorch._operators.toolkit import Tensor, checks, dtypes
from clorch._runtime.memory.storage import SMALL_ELEMENTS
from clorch._runtime.record import segment


def require_multipliable(name: str, left: Any, right: Any, ndim: int = 2) -> None:
    if not isinstance(left, Tensor) or not isinstance(right, Tensor):
        raise TypeError(f"{name}() takes tensors, not {type(left).__name__} and {type(right).__name__}")
    shapes = f"{list(left.shape)} and {list(right.shape)}"
    if (left.ndim, right.ndim) != (ndim, ndim):
        raise RuntimeError(f"{name}() needs operands with {ndim} dimensions, but their shapes are {shapes}")
    if left.shape[-1] != right.shape[-2] or left.shape[:-2] != right.shape[:-2]:
        raise RuntimeError(f"{name}(): the shapes {shapes} cannot be multiplied")
    if left.dtype is not right.dtype or left.device is not right.device:
        raise RuntimeError(
            f"{name}() needs operands of one dtype on one device, not {left.dtype} on {left.device} and "
            f"{right.dtype} on {right.device}"
        )
    if any(is_sparse(each) and each.dense_dim() for each in (left, right)):
        raise RuntimeError(f"{name}() cannot take a sparse tensor that has dense dimensions")


def as_matrix(pattern: Pattern) -> tuple[tuple[Tensor, ...], bool]:
    """The indices for a kernel, and whether they are of the transpose. A batch becomes one block-diagonal matrix."""
    if len(pattern.shape) == 2:
        return (pattern.coordinates(),) if pattern.layout in BLOCKED else pattern.checked(), pattern.layout is CSC
    *batch, height, width = pattern.shape
    return (stack([pattern.keys((*batch, height, 1)), pattern.keys((*batch, 1, width))]),), False


def times_dense(pattern: Pattern, entries: Tensor, dense: Tensor, transposes: bool = False) -> Any:
    indices, is_transposed = as_matrix(pattern)
    *batch, height = (*pattern.shape[:-2], pattern.shape[-1 if transposes else -2])
    is_sorted = pattern.layout is COO and pattern.is_coalesced
    rows = dense.reshape(math.prod(dense.shape[:-1]), dense.shape[-1]) if batch else dense
    # Memory that NumPy shares is then read where it lies, and XLA, which is slower at this, is not asked.
    with segment.eagerly() if pattern.count > SMALL_ELEMENTS else contextlib.nullcontext():
        result = product_kernels.product(
            indices, entries, rows, math.prod(batch) * height, is_transposed != transposes, is_sorted
        )
    return result.view(*batch, height, dense.shape[-1]) if batch else result


def _times_sparse(left: Tensor, right: Tensor) -> Tensor:
    model, left, right = pattern_of(left), coalesced(left), coalesced(right)
    (rows, inner), (other_inner, columns) = pattern_of(left).host_coordinates(), pattern_of(right).host_coordinates()
    lefts, rights = matches(inner, other_inner)
    terms = picked(entries_of(left), lefts) * picked(entries_of(right), rights)
    pattern, entries = merged((len(left), right.shape[1]), rows[lefts] * right.shape[1] + columns[rights], terms)
    if model.layout is not COO:
        pattern, entries = in_layout_of(model.like(layout=CSR, block=()), pattern, entries)
    return assembled(pattern, entries, "SparseSparseMatmulBackward0")


def masked_product(left: Tensor, right: Tensor) -> Any:
    if is_sparse(left) and is_sparse(right):
        if left.ndim > 2 or (left.layout is COO) != (right.layout is COO):
            refuse("mm", left, right)
        return _times_sparse(left, right)
    if is_sparse(left):
        left = for_linear_op(left)
        return times_dense(pattern_of(left), entries_of(left), right)
    if is_sparse(right):
        right = for_linear_op(right)
        return times_dense(pattern_of(right), entries_of(right), left.mT, transposes=True).mT.contiguous()
    return left @ right


def _product(left: Tensor, right: Tensor, node: str = "MmBackward0") -> Any:
    if not any(is_sparse(each) and needs_gradient(each) for each in (left, right)):
        return masked_product(left, right)
    return taped(
        masked_product(left.detach(), right.detach()),
        node,
        (left, lambda grad: _product(_like_other(grad, right), right.mH)),
        (right, lambda grad: _product(left.mH, _like_other(grad, left))),
        saves=[other for one, other in ((left, right), (right, left)) if needs_gradient(one)],
    )


def _like_other(grad: Tensor, other: Tensor) -> Any:
    """Two sparse operands must both be COO, or both compressed."""
    if is_sparse(grad) and is_sparse(other) and (grad.layout is COO) != (other.layout is COO):
        return grad.to_sparse(layout=COO if other.layout is COO else CSR)
    return grad


@rule("mm", "spmm")
def mm(input: Tensor, mat2: Tensor) -> Any:
    require_multipliable("mm", input, mat2)
    return _product(input, mat2)


@rule()
def bmm(input: Tensor, mat2: Tensor) -> Any:
    require_multipliable("bmm", input, mat2, 3)
    return _product(input, mat2, "BmmBackward0")


@rule()
def mv(input: Tensor, vec: Tensor) -> Any:
    if is_sparse(vec):
        refuse("mv", input, vec)
    if vec.ndim != 1:
        raise RuntimeError(f"mv() needs a vector, not a tensor of shape {list(vec.shape)}")
    return renamed(mm(input, vec.unsqueeze(1)).squeeze(1), "MvBackward0")


@rule()
def matmul(input: Tensor, other: Tensor) -> Any:
    if not input.ndim or not other.ndim:
        raise RuntimeError("matmul() needs operands with at least one dimension")
    if input.ndim == other.ndim == 2:
        return mm(input, other)
    if not is_sparse(input) and other.ndim == 2:
        rows = input.reshape(math.prod(input.shape[:-1]), input.shape[-1])
        return mm(rows, other).reshape(*input.shape[:-1], other.shape[1])
    if not is_sparse(other) and input.ndim == 2:
        return mv(input, other) if other.ndim == 1 else matmul(other.mT, input.t()).mT.contiguous()
    if is_sparse(input) == is_sparse(other) or min(input.ndim, other.ndim) < 3:
        refuse("matmul", input, other)
    require_multipliable("matmul", input, other, input.ndim)
    return _product(input, other, "BmmBackward0")


def combined(name: str, input: Tensor, product: Tensor, beta: Any, alpha: Any) -> Any:
    """`beta * input + alpha * product`. With a `beta` of 0, not even a NaN of `input` shows."""
    if input.dtype is not product.dtype:
        raise RuntimeError(f"{name}() needs operands of one dtype, not {input.dtype} and {product.dtype}")
    if is_sparse(input) and not is_sparse(product):
        raise RuntimeError(f"{name}() cannot add a strided product to a sparse tensor. Convert that with to_dense()")
    checks.require_broadcastable_to(input.shape, product.shape)
    if not (product.is_floating_point() or product.is_complex()):
        beta, alpha = int(beta), int(alpha)
    if beta == 0:
        input = input.clone().zero_() if is_sparse(input) else input.where(input.new_zeros((), dtype=dtypes.bool), 0)
    elif beta != 1:
        input = input * beta
    total = (input if is_sparse(input) else input.expand(product.shape)).add(product, alpha=alpha)
    return renamed(total, "".join(map(str.capitalize, name.split("."))) + "Backward0")


@rule()
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    require_multipliable("addmm", mat1, mat2)
    return combined("addmm", input, _product(mat1, mat2), beta, alpha)


@rule()
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return combined("addmv", input, mat.mv(vec), beta, alpha)


@rule()
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return combined("baddbmm", input, batch1.bmm(batch2), beta, alpha)


def _add_in_place(name: str) -> None:
    def update(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if is_sparse(input):
            refuse(f"{name}_", input, *args)
        return assign(input, fitted(getattr(input.clone(), name)(*args, **kwargs), input))

    rule(f"{name}_")(update)


for _name in ("addmm", "addmv", "baddbmm"):
    _add_in_place(_name)


@rule()
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    product = input @ weight.t()
    return product if bias is None else combined("addmm", bias, product, 1, 1)
