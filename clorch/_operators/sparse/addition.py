"""Adding a sparse tensor to another, or to a strided one."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import fitted
from clorch._core.tensor.mutation import assign
from clorch._core.transforms.tangents import unchanged
from clorch._operators.inspection import result_type
from clorch._operators.joining import cat
from clorch._operators.large_tables import write_rows
from clorch._operators.sparse.copies import cleared
from clorch._operators.sparse.entries import (
    built,
    dense_shape,
    in_layout_of,
    stored_entries,
)
from clorch._operators.sparse.pattern import COMPRESSED, COO, Pattern, coo_of_keys, index_tensor, is_rising
from clorch._operators.sparse.taping import needs_gradient, taped
from clorch._operators.sparse.tensor import become, converted_for, is_sparse, pattern_of, rule, snapshot
from clorch._operators.toolkit import Tensor, dtypes
from clorch._runtime.record.threads import this_thread

# Up to this many entries, unsorted lists are merged as PyTorch's CPU merges them, so that their sum prints the same.
_MOST_WALKED = 4096


def conjugate(item: Any) -> Any:
    return item.conj() if isinstance(item, Tensor) else item.conjugate()


def require_same_device(name: str, input: Tensor, other: Tensor) -> None:
    if input.device is not other.device:
        raise RuntimeError(f"{name}(): expected tensors on one device, but found {input.device} and {other.device}")


def require_alike(name: str, input: Tensor, other: Tensor) -> None:
    require_same_device(name, input, other)
    if input.shape != other.shape or dense_shape(input) != dense_shape(other):
        raise RuntimeError(
            f"{name}(): sparse tensors must agree in size and in their dense dimensions, but these have sizes "
            f"{list(input.shape)} and {list(other.shape)}, and {input.dense_dim()} and {other.dense_dim()} dense ones"
        )


def _walked(left: list[int], right: list[int]) -> tuple[list[int], list[int], list[int]]:
    """Merge by always taking the lesser head, or both if they are equal. Gives the keys, and where each entry went."""
    keys: list[int] = []
    lefts: list[int] = []
    rights: list[int] = []
    while len(lefts) < len(left) or len(rights) < len(right):
        heads = [
            each[len(taken)] if len(taken) < len(each) else None for each, taken in ((left, lefts), (right, rights))
        ]
        keys.append(min(head for head in heads if head is not None))
        for head, taken in zip(heads, (lefts, rights), strict=True):
            if head == keys[-1]:
                taken.append(len(keys) - 1)
    return keys, lefts, rights


def _union(first: Pattern, second: Pattern) -> tuple[Any, Any, Any] | None:
    """As `_walked`, or None if the entries of the second are best put after those of the first."""
    are_coalesced = first.is_coalesced and second.is_coalesced
    if not are_coalesced and (first.device.type != "cpu" or this_thread().capture is not None):
        return None
    left, right = first.host_keys(), second.host_keys()
    if is_rising(left) and is_rising(right):
        keys = np.union1d(left, right)
        return keys, np.searchsorted(keys, left), np.searchsorted(keys, right)
    return _walked(left.tolist(), right.tolist()) if len(left) + len(right) <= _MOST_WALKED else None


def _sum_of_entries(first: Pattern, left: Tensor, second: Pattern, right: Tensor) -> tuple[Pattern, Any]:
    if first.is_same_as(second):
        return first, left + right
    if first.layout is second.layout is COO and not (first.nnz and second.nnz):
        return (first, left) if first.nnz else (second, right)
    if (union := _union(first, second)) is None:
        listed = Pattern(COO, first.shape, [cat([first.coordinates(), second.coordinates()], 1)])
        return in_layout_of(first, listed, cat([left, right]))
    total = left.new_zeros((len(union[0]), *left.shape[1:]))
    for places, entries in zip(union[1:], (left, right), strict=True):
        total = total.index_add(0, index_tensor(places, left.device), entries)
    is_coalesced = first.layout is second.layout is COO and first.is_coalesced and second.is_coalesced
    return in_layout_of(first, coo_of_keys(first.shape, union[0], left.device, is_coalesced=is_coalesced), total)


def _scaled(entries: Tensor, dtype: dtypes.dtype, alpha: Any) -> Any:
    entries = entries.to(dtype)
    if not isinstance(alpha, Tensor) and type(alpha) is int and alpha == 1:
        return entries
    return entries.new_zeros(()).add(entries, alpha=alpha)


def _add_to_dense(dense: Tensor, other: Tensor, alpha: Any) -> Tensor:
    """In place, outside the graph, and touching only the elements that `other` names."""
    require_same_device("add", dense, other)
    if dense.shape != other.shape:
        raise RuntimeError(f"add(): a sparse tensor does not broadcast: {list(dense.shape)} and {list(other.shape)}")
    pattern = pattern_of(other)
    entries = _scaled(stored_entries(other), dense.dtype, alpha)
    if not pattern.shape:
        dense.add_(entries.sum(0, dtype=dense.dtype))
    elif entries.numel():
        write_rows(dense, pattern.coordinates().unbind(), entries, accumulate=True)
    return dense


def _sparse_sum(input: Tensor, other: Tensor, dtype: dtypes.dtype, alpha: Any) -> Tensor:
    if input.shape == other.shape and input.layout is other.layout is COO and input.dense_dim() != other.dense_dim():
        # One with no entries fits any division into sparse and dense dimensions.
        input = input if input._nnz() else cleared(other, input.device)
        other = other if other._nnz() else cleared(input, other.device)
    require_alike("add", input, other)
    left, right = stored_entries(input).to(dtype), _scaled(stored_entries(other), dtype, alpha)
    return built(*_sum_of_entries(pattern_of(input), left, pattern_of(other), right))


def _added(input: Any, other: Any, alpha: Any, node: str) -> Tensor:
    if not isinstance(input, Tensor) or not isinstance(other, Tensor) or (input.is_sparse and not is_sparse(other)):
        raise RuntimeError(
            "Adding a number or a strided tensor to a sparse one would make it dense. Write dense + sparse, or call "
            "to_dense()"
        )
    dtype = result_type(input, other)
    if not is_sparse(input):
        result = _add_to_dense(input.detach().to(dtype, copy=True), other, alpha)
    elif not is_sparse(other):
        result = _add_to_dense(_scaled(other.detach(), dtype, alpha).clone(), input, 1)
    else:
        result = _sparse_sum(input.detach(), other.detach(), dtype, alpha)
    return taped(result, node, (input, unchanged), (other, lambda grad: grad * conjugate(alpha)))


def _negated(input: Any, other: Any, alpha: Any) -> Any:
    if dtypes.bool in (getattr(input, "dtype", None), getattr(other, "dtype", None)):
        raise RuntimeError("Subtraction is not defined for bool tensors")
    return -alpha


@rule()
def add(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    if getattr(input, "layout", None) in COMPRESSED and isinstance(other, Tensor) and not is_sparse(other):
        input, other = other, input  # PyTorch scales the compressed operand by `alpha`, wherever it stands.
    return _added(input, other, alpha, "AddBackward0")


@rule()
def sub(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    return _added(input, other, _negated(input, other, alpha), "SubBackward0")


def _update_by_sum(input: Tensor, other: Any, alpha: Any, node: str) -> Tensor:
    if is_sparse(input):
        return become(input, converted_for(input, "add_", _added(snapshot(input), other, alpha, node)), in_memory=False)
    if needs_gradient(input, other) or result_type(input, other) is not input.dtype:
        return assign(input, fitted(_added(input, other, alpha, node), input))
    return _add_to_dense(input, other, alpha)


@rule()
def add_(input: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
    return _update_by_sum(input, other, alpha, "AddBackward0")


@rule()
def sub_(input: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
    return _update_by_sum(input, other, _negated(input, other, alpha), "SubBackward0")
