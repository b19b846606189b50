"""Ops that pick or join the entries of sparse tensors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.making import on_host
from clorch._operators import joining
from clorch._operators.addressing import require_index, require_vector
from clorch._operators.sparse.entries import (
    as_coo,
    assembled,
    built,
    entries_of,
    for_linear_op,
    picked,
    stored_entries,
)
from clorch._operators.sparse.pattern import COO, Pattern, coo, index_tensor
from clorch._operators.sparse.taping import renamed, taped
from clorch._operators.sparse.tensor import is_sparse, parts_of, pattern_of, refuse, rule, sparse
from clorch._operators.toolkit import Tensor, checks, dtypes


def _replaced(items: Sequence[Any], dim: int, *new: Any) -> tuple[Any, ...]:
    return (*items[:dim], *new, *items[dim + 1 :])


def _listed(input: Tensor, name: str) -> tuple[Pattern, Any]:
    """For an op that only COO has."""
    if input.layout is not COO:
        refuse(name, input)
    input = for_linear_op(input)
    return pattern_of(input), entries_of(input)


@rule()
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    if input.layout is not COO:
        refuse("unsqueeze", input)
    dim, (pattern, values) = checks.wrap_dim(dim, input.ndim + 1), parts_of(input)
    if dim > len(pattern.shape):
        result = built(pattern.like(is_coalesced=False), values.unsqueeze(dim - len(pattern.shape) + 1))
    else:
        old = pattern.indices[0]
        indices = joining.cat([old[:dim], old.new_zeros((1, pattern.nnz)), old[dim:]])
        shape = (*pattern.shape[:dim], 1, *pattern.shape[dim:])
        result = built(pattern.like(shape=shape, indices=[indices], is_coalesced=False), values)
    return taped(result, "UnsqueezeBackward0", (input, lambda grad: grad.select(dim, 0)))


def _selected_matrix(input: Tensor, dim: int, index: int) -> Tensor:
    """Along a batch or a dense dimension of a compressed tensor, whose memory it shares."""
    pattern, values = parts_of(input)
    rank = len(pattern.shape)
    if dim >= rank:
        return sparse(pattern, values.select(dim - rank + len(pattern.entry_shape), index))
    indices = [each.select(dim, index) for each in pattern.indices]
    return sparse(pattern.like(shape=_replaced(pattern.shape, dim), indices=indices), values.select(dim, index))


def _placed(grad: Tensor, shape: Sequence[int], dim: int, index: int) -> Any:
    if not is_sparse(grad):
        return grad.new_zeros(shape).select_scatter(grad, dim, index)
    part = unsqueeze(as_coo(grad), dim)
    sizes = index, shape[dim] - index - 1
    before, after = (part.new_zeros(0).sparse_resize_(_replaced(shape, dim, size), *_ranks(part)) for size in sizes)
    return cat([before, part, after], dim)


def _ranks(tensor: Tensor) -> tuple[int, int]:
    return tensor.sparse_dim(), tensor.dense_dim()


@rule()
def select(input: Tensor, dim: int, index: int) -> Any:
    if not input.ndim:
        raise IndexError("select() cannot be applied to a 0-dim tensor")
    dim, index, shape = checks.wrap_dim(dim, input.ndim), checks.integer(index, "index"), input.shape
    if not -shape[dim] <= index < shape[dim]:
        raise IndexError(f"select(): index {index} is out of range for dimension {dim} of size {shape[dim]}")
    index, rank = index % shape[dim], len(pattern_of(input).shape)
    if input.layout is not COO and dim not in (rank - 2, rank - 1):
        result = _selected_matrix(input, dim, index)
        result._counter = input._counter
    else:
        pattern, values = parts_of(as_coo(input.detach()))
        if dim >= rank:
            result = built(pattern.like(is_coalesced=False), values.select(dim - rank + 1, index))
        else:
            coordinates = pattern.host_coordinates()
            places = np.flatnonzero(coordinates[dim] == index)
            kept = coo(_replaced(pattern.shape, dim), np.delete(coordinates[:, places], dim, 0), input.device)
            entries = picked(values, places)
            result = built(kept, entries) if rank > 1 else entries.sum(0, dtype=input.dtype)
            result = result if input.layout is COO else result.coalesce()
    return taped(result, "SelectBackward0", (input, lambda grad: _placed(grad, shape, dim, index)))


rule("select_copy")(lambda input, dim, index: select(input, dim, index).clone())


@rule()
def unbind(input: Tensor, dim: int = 0) -> tuple[Any, ...]:
    return tuple([select(input, dim, index) for index in range(input.size(dim))])


@rule()
def __iter__(self: Tensor) -> Iterator[Any]:
    return (select(self, 0, index) for index in range(len(self)))


@rule()
def __getitem__(self: Tensor, key: Any) -> Any:
    """Ints, None, and slices that take everything."""
    if not is_sparse(self):
        refuse("__getitem__", self, key)
    keys = key if isinstance(key, tuple) else (key,)
    used = sum(each is not None and each is not ... for each in keys)
    if used > self.ndim:
        raise IndexError(f"too many indices for a tensor of dimension {self.ndim}")
    result, dim = self, 0
    for each in keys:
        if each is None:
            result, dim = result.unsqueeze(dim), dim + 1
        elif each is ... or (isinstance(each, slice) and each == slice(None)):
            dim += self.ndim - used if each is ... else 1
        elif isinstance(each, int | np.integer) or (isinstance(each, Tensor) and not each.ndim):
            result = result.select(dim, checks.integer(each, "index"))
        else:
            raise NotImplementedError("A sparse tensor is indexed only by integers. Use index_select or narrow_copy")
    return result


@rule()
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    if not input.ndim:
        raise IndexError("index_select() cannot be applied to a 0-dim sparse tensor")
    if is_sparse(index):
        refuse("index_select", input, index)
    require_index("index_select", index, (dtypes.int64,), IndexError)
    require_vector("index_select", index)
    (pattern, entries), dim = _listed(input, "index_select"), checks.wrap_dim(dim, input.ndim)
    wanted, size, rank = on_host(index).reshape(-1), input.shape[dim], len(pattern.shape)
    if (outside := wanted[(wanted < -size) | (wanted >= size)]).size:
        raise IndexError(f"index_select(): index {outside[0]} is out of range for dimension {dim} of size {size}")
    wanted = wanted % (size or 1)
    if dim >= rank:
        entries = entries.index_select(dim - rank + 1, index_tensor(wanted, input.device))
        return assembled(pattern.like(is_coalesced=False), entries, "IndexSelectBackward0")
    coordinates = pattern.host_coordinates()
    new, places = matches(wanted, coordinates[dim])
    chosen = coordinates[:, places]
    chosen[dim] = new
    kept = coo(_replaced(pattern.shape, dim, len(wanted)), chosen, input.device)
    return assembled(kept, picked(entries, places), "IndexSelectBackward0")


def matches(left: Any, right: Any) -> tuple[Any, Any]:
    """The places in both of every pair of equal elements, ordered by the first and then by the second."""
    order = np.argsort(right, kind="stable")
    starts, stops = (np.searchsorted(right[order], left, side) for side in ("left", "right"))
    counts = stops - starts
    lefts = np.repeat(np.arange(len(left)), counts)
    return lefts, order[np.arange(len(lefts)) + (stops - np.cumsum(counts))[lefts]]


def broadcast_to(input: Tensor, shape: Sequence[int]) -> Tensor:
    if input.shape == tuple(shape):
        return input
    checks.require_broadcastable_to(input.shape, shape)
    while input.ndim < len(shape):
        input = unsqueeze(input, 0)
    for dim, size in enumerate(shape):
        if input.shape[dim] != size:
            input = index_select(input, dim, index_tensor(np.zeros(size), input.device))
    return input


@rule()
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    pattern, entries = _listed(input, "narrow_copy")
    if not 0 <= dim < input.ndim or start < 0 or length < 0 or start + length > input.shape[dim]:
        raise RuntimeError(f"narrow_copy(): {length} from {start} along {dim} is not within {list(input.shape)}")
    if dim >= len(pattern.shape):
        return assembled(pattern, entries.narrow(dim - len(pattern.shape) + 1, start, length), "NarrowCopyBackward0")
    coordinates = pattern.host_coordinates()
    places = np.flatnonzero((coordinates[dim] >= start) & (coordinates[dim] < start + length))
    chosen = coordinates[:, places]
    chosen[dim] -= start
    kept = coo(_replaced(pattern.shape, dim, length), chosen, input.device, is_coalesced=pattern.is_coalesced)
    return assembled(kept, picked(entries, places), "NarrowCopyBackward0")


def _part_of(grad: Tensor, dim: int, start: int, length: int) -> Any:
    return narrow_copy(as_coo(grad), dim, start, length) if is_sparse(grad) else grad.narrow(dim, start, length)


@rule("cat", "concat", "concatenate")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    first = tensors[0]
    if any(each.layout is not COO for each in tensors):
        refuse("cat", tensors)
    if not first.ndim:
        raise RuntimeError("cat() cannot join 0-dim tensors")
    dim, rank = checks.wrap_dim(dim, first.ndim), first.sparse_dim()
    for each in tensors:
        if _ranks(each) != _ranks(first) or _replaced(each.shape, dim) != _replaced(first.shape, dim):
            raise RuntimeError(
                f"cat(): sparse tensors must agree in their sparse and dense dimensions, and in every size but that of "
                f"dimension {dim}, but there are {list(first.shape)} and {list(each.shape)}"
            )
    starts = [0, *itertools.accumulate(each.shape[dim] for each in tensors)]
    shape, indices, values = _replaced(first.shape, dim, starts[-1]), [], []
    for each, start in zip(tensors, starts, strict=False):
        coordinates, entries = pattern_of(each).coordinates(), stored_entries(each)
        if dim < rank:
            coordinates = coordinates + index_tensor((np.arange(rank) == dim)[:, None] * start, each.device)
        else:
            wide = entries.new_zeros((len(entries), *shape[rank:]))
            entries = wide.slice_scatter(entries, dim - rank + 1, start, start + each.shape[dim])
        indices.append(coordinates)
        values.append(entries)
    result = built(Pattern(COO, shape[:rank], [joining.cat(indices, 1)]), joining.cat(values))
    inputs = [
        (each, functools.partial(_part_of, dim=dim, start=start, length=each.shape[dim]))
        for each, start in zip(tensors, starts, strict=False)
    ]
    return taped(result, "CatBackward0", *inputs)


@rule()
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    if any(each.shape != tensors[0].shape for each in tensors):
        raise RuntimeError("stack() needs tensors of one size")
    return renamed(cat([each.unsqueeze(dim) for each in tensors], dim), "StackBackward0")


def _at_least(tensors: Sequence[Tensor], ndim: int) -> list[Tensor]:
    return [each[(None,) * (ndim - each.ndim)] if each.ndim < ndim else each for each in tensors]


rule("hstack")(lambda tensors: cat(_at_least(tensors, 1), int(tensors[0].ndim > 1)))
rule("vstack", "row_stack")(lambda tensors: cat(_at_least(tensors, 2)))
rule("dstack")(lambda tensors: cat([t.unsqueeze(2) if t.ndim < 3 else t for t in _at_least(tensors, 2)], 2))
