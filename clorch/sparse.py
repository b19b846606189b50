"""The functions that treat the entries which a sparse tensor lacks as absent, so that their gradients are masked."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.support.missing import missing_names
from clorch._core.support.refusals import refusal
from clorch._core.tensor.base import Tensor
from clorch._operators.sparse import products, reductions, sampled_products
from clorch._operators.sparse.copies import legacy_sparse
from clorch._operators.sparse.entries import assembled, entries_of, without_duplicates
from clorch._operators.sparse.invariants import settings
from clorch._operators.sparse.taping import renamed
from clorch._operators.sparse.tensor import is_sparse, pattern_of, write_out
from clorch._operators.tensor_types import tensor_type
from clorch._operators.toolkit import dtypes, formats
from clorch._runtime.observe import callsite
from clorch._runtime.record.threads import this_thread

__all__ = [
    "addmm",
    "as_sparse_gradcheck",
    "check_sparse_tensor_invariants",
    "log_softmax",
    "mm",
    "sampled_addmm",
    "softmax",
    "spdiags",
    "spsolve",
    "sum",
]

__getattr__ = missing_names(__name__)


def _autocast(*operands: Tensor) -> Sequence[Tensor]:
    autocast = this_thread().autocast
    return (autocast and autocast("addmm", operands)) or operands


def mm(sparse: Tensor, dense: Tensor, reduce: str | None = None) -> Any:
    """Either operand may be sparse. For a CSR matrix, `reduce` may be "sum", "mean", "amax" or "amin"."""
    if reduce is not None:
        return sampled_products.reduced_product(sparse, dense, reduce)
    if not is_sparse(dense):
        sparse, dense = _autocast(sparse, dense)
    products.require_multipliable("sparse.mm", sparse, dense)
    product = products.masked_product(sparse, dense)
    return product if is_sparse(product) else renamed(product, "SparseAddmmBackward0")


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    input, mat1, mat2 = _autocast(input, mat1, mat2)
    return products.combined("sparse.addmm", input, mm(mat1, mat2), beta, alpha)


def sampled_addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1, out: Tensor | None = None
) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`, at the entries of the CSR tensor `input` alone."""
    result = sampled_products.sampled_addmm(input, mat1, mat2, beta, alpha)
    return result if out is None else write_out(out, "sparse.sampled_addmm", result)


def sum(input: Tensor, dim: int | Sequence[int] | None = None, dtype: dtypes.dtype | None = None) -> Any:
    """It is strided if no sparse dimension is left."""
    return reductions.sparse_sum(input, dim, dtype)


def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    return reductions.softmax(input, dim, dtype, logarithm=False)


def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    return reductions.softmax(input, dim, dtype, logarithm=True)


def spdiags(diagonals: Tensor, offsets: Tensor, shape: Sequence[int], layout: formats.layout | None = None) -> Tensor:
    """A matrix with these diagonals. Each holds the element for column `j` at place `j`, as in SciPy."""
    return sampled_products.spdiags(diagonals, offsets, shape, layout)


spsolve = refusal("sparse.spsolve", "clorch has no sparse solver. Use scipy.sparse.linalg.spsolve")


class check_sparse_tensor_invariants:
    """A block, or a decorator, in which constructors check indices at once. Otherwise their first use does."""

    def __init__(self, enable: bool = True) -> None:
        self.state = enable
        self.saved_state: bool | None = None

    @staticmethod
    def is_enabled() -> bool:
        return settings.checks_at_once

    @staticmethod
    def enable() -> None:
        settings.checks_at_once = True

    @staticmethod
    def disable() -> None:
        settings.checks_at_once = False

    def __enter__(self) -> None:
        if self.saved_state is not None:
            raise RuntimeError("This block is already open. Nest another check_sparse_tensor_invariants()")
        self.saved_state, settings.checks_at_once = settings.checks_at_once, self.state

    def __exit__(self, *exception: object) -> None:
        settings.checks_at_once, self.saved_state = bool(self.saved_state), None

    def __call__(self, mth: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(mth)
        def checking(*args: Any, **kwargs: Any) -> Any:
            with type(self)(self.state):
                return mth(*args, **kwargs)

        return checking


def as_sparse_gradcheck(gradcheck: Callable[..., Any]) -> Callable[..., Any]:
    """Let `gradcheck` take sparse inputs and outputs. With `masked=True`, only the entries that are held vary."""

    def check(func: Callable[..., Any], inputs: Any, *, masked: bool = False, **options: Any) -> Any:
        given = list(inputs) if isinstance(inputs, tuple | list) else [inputs]
        patterns = {}
        for place, each in enumerate(given):
            if is_sparse(each) and each.requires_grad:
                own = without_duplicates(each.detach()) if masked else _with_every_entry(each.detach())
                patterns[place], given[place] = pattern_of(own), entries_of(own).clone().requires_grad_()

        def on_strided(*args: Any) -> Any:
            returned = func(*(assembled(patterns[i], each) if i in patterns else each for i, each in enumerate(args)))
            results = returned if isinstance(returned, tuple | list) else (returned,)
            dense = tuple(each.to_dense(masked_grad=masked) if is_sparse(each) else each for each in results)
            return dense if results is returned else dense[0]

        return gradcheck(on_strided, tuple(given), **options)

    return check


def _with_every_entry(tensor: Tensor) -> Any:
    dense, block = tensor.to_dense(), pattern_of(tensor).block or None
    ones = dense.new_ones(dense.shape)
    return dense.sparse_mask(ones.to_sparse(layout=tensor.layout, blocksize=block, dense_dim=tensor.dense_dim()))


class _LegacyType(type):
    """`sparse.FloatTensor` and its kin. Calling one makes a COO tensor on the CPU."""

    dtype: dtypes.dtype
    layout, is_sparse, is_cuda = formats.sparse_coo, True, False

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        if device is not None and not str(device).startswith("cpu"):
            raise RuntimeError(f"A legacy constructor for the CPU cannot make a tensor on {device}")
        callsite.warn(f"sparse.{cls.__name__} is deprecated. Use torch.sparse_coo_tensor")
        return legacy_sparse(cls.dtype, "cpu", *args)

    def __instancecheck__(cls, instance: Any) -> bool:
        return is_sparse(instance) and instance.is_sparse and instance.is_cpu and instance.dtype is cls.dtype


def _legacy_type(dtype: dtypes.dtype) -> Any:
    return _LegacyType(tensor_type(dtype).__name__, (), {"__module__": __name__, "dtype": dtype})


BFloat16Tensor, HalfTensor = map(_legacy_type, (dtypes.bfloat16, dtypes.float16))
FloatTensor, DoubleTensor = map(_legacy_type, (dtypes.float32, dtypes.float64))
ByteTensor, CharTensor, ShortTensor = map(_legacy_type, (dtypes.uint8, dtypes.int8, dtypes.int16))
IntTensor, LongTensor = map(_legacy_type, (dtypes.int32, dtypes.int64))
