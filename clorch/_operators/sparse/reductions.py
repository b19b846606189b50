"""Sums, norms and softmax over the entries of a sparse tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from clorch._operators.sparse.entries import (
    assembled,
    coalesced,
    entries_of,
    for_linear_op,
    in_layout_of,
    merged,
    stored_entries,
    totals,
    without_duplicates,
)
from clorch._operators.sparse.pattern import COO, grouped, index_tensor
from clorch._operators.sparse.taping import renamed, taped
from clorch._operators.sparse.tensor import is_sparse, pattern_of, refuse, rule
from clorch._operators.toolkit import Tensor, checks, dtypes


def _summed(input: Tensor, dims: Sequence[int], keepdim: bool, node: str) -> Any:
    """It is strided if no sparse dimension is left."""
    input = for_linear_op(input)
    pattern, entries = pattern_of(input), entries_of(input)
    rank = len(pattern.shape)
    if dense_dims := [dim - rank + 1 for dim in dims if dim >= rank]:
        entries = entries.sum(dense_dims, keepdim, dtype=entries.dtype)
    reduced = [1 if dim in dims else size for dim, size in enumerate(pattern.shape)]
    if pattern.layout is COO and set(dims) >= set(range(rank)):
        total = entries.sum(0, dtype=entries.dtype)
        return total.reshape((*reduced, *total.shape)) if keepdim else total
    shape = reduced if keepdim else [size for dim, size in enumerate(reduced) if dim not in dims]
    return assembled(*in_layout_of(pattern, *merged(shape, pattern.host_keys(reduced), entries)), node)


def summed_to(grad: Tensor, shape: Sequence[int]) -> Any:
    """Undo the broadcasting of `shape`, for a gradient of any layout."""
    if grad.shape == tuple(shape):
        return grad
    if is_sparse(grad):
        padded = (1,) * (grad.ndim - len(shape)) + tuple(shape)
        dims = [dim for dim, size in enumerate(padded) if size != grad.shape[dim]]
        grad = _summed(coalesced(grad), dims, True, "SumBackward1").to_dense()
    return grad.sum_to_size(shape) if shape else grad.sum()


@rule("sum")
def total(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Any:
    is_exact = not (input.is_floating_point() or input.is_complex())
    dtype, shape = dtype or (dtypes.int64 if is_exact else input.dtype), input.shape
    if dim is None and not keepdim:
        entries = stored_entries(without_duplicates(input.detach()) if input.dtype is dtypes.bool else input)
        return taped(entries.sum(dtype=dtype), "SumBackward0", (input, lambda grad: grad.to_dense().expand(shape)))
    if input.layout is not COO and not (keepdim and len(pattern_of(input).shape) == 2 and not pattern_of(input).block):
        raise RuntimeError(
            f"sum() over dimensions of a {input.layout} tensor needs keepdim=True, no batch and no blocks"
        )
    dims = checks.reduced_axes(dim, input.ndim)
    if input.layout is COO and len(dims) == input.ndim:  # Then the gradient is not masked.
        return renamed(total(input, dtype=dtype).reshape([1] * input.ndim * keepdim), "SumBackward1")
    result = _summed(input.to(dtype), dims, input.layout is not COO, "SumBackward1")
    for dim in sorted(dims) if keepdim and input.layout is COO else ():
        result = renamed(result.unsqueeze(dim), "SumBackward1")
    return result


def sparse_sum(input: Tensor, dim: Any = None, dtype: dtypes.dtype | None = None) -> Any:
    if input.layout is not COO:
        refuse("sparse.sum", input)
    if dim is None:
        return entries_of(coalesced(input)).sum(dtype=dtype)
    dims = checks.wrap_dims(dim, input.ndim)
    if not dims:
        raise RuntimeError("sparse.sum() needs at least one dimension, or dim=None")
    return _summed(coalesced(input.to(dtype=dtype)), dims, False, "SparseSumBackward0")


@rule("norm", "native_norm")
def norm(input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if input.layout is not COO:
        refuse("norm", input)
    if p == "fro" and dtype is not None:
        raise ValueError("norm() takes no dtype with p='fro'")
    if keepdim or dtype is not None or len(checks.reduced_axes(dim, input.ndim)) != input.ndim or p == "nuc":
        raise RuntimeError("norm() of a sparse tensor is over all its entries, and takes neither keepdim nor dtype")
    return entries_of(coalesced(input)).norm(2 if p in (None, "fro") else p)


@rule("any")
def any_entry(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs or input.layout is not COO:
        refuse("any", input)
    return stored_entries(coalesced(input.detach())).any()


def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None, *, logarithm: bool) -> Tensor:
    """Over the entries that are held, as if the others were minus infinity."""
    name, node = ("log_softmax", "SparseLogSoftmaxBackward0") if logarithm else ("softmax", "SparseSoftmaxBackward0")
    if input.layout is not COO:
        refuse(f"sparse.{name}", input)
    input, dim = coalesced(input.to(dtype=dtype)), checks.wrap_dim(dim, input.ndim)
    if not input.is_floating_point():
        raise NotImplementedError(f"sparse.{name}() needs a floating point tensor, not a {input.dtype} one")
    pattern, entries = pattern_of(input), entries_of(input)
    if dim >= len(pattern.shape):
        return assembled(pattern, getattr(entries, name)(dim - len(pattern.shape) + 1 if input.ndim else 0), node)
    pools, places = grouped(pattern.host_keys([1 if own == dim else size for own, size in enumerate(pattern.shape)]))
    places, entries = index_tensor(places, input.device), entries.to(dtypes.widened(input.dtype))
    lowest = entries.new_full((len(pools), *entries.shape[1:]), -math.inf)
    shifted = entries - lowest.index_reduce(0, places, entries.detach(), "amax").index_select(0, places)
    powers = shifted.exp()
    sums = totals(powers, places, len(pools)).index_select(0, places)
    return assembled(pattern, (shifted - sums.log() if logarithm else powers / sums).to(input.dtype), node)
