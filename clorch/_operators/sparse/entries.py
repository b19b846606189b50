"""Between a sparse tensor and the dense list of its entries. Ops that are written with these get masked gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.making import detached, value_of, wrap
from clorch._core.transforms.tangents import unchanged
from clorch._operators.joining import cat
from clorch._operators.sparse.pattern import BY_ROWS, COO, Pattern, coo_of_keys, grouped, index_tensor
from clorch._operators.sparse.taping import Backward, needs_gradient, taped
from clorch._operators.sparse.tensor import is_sparse, parts_of, pattern_of, sparse
from clorch._operators.toolkit import Tensor, formats
from clorch._runtime.ir.layout import Shape


def dense_shape(tensor: Tensor) -> Shape:
    return tuple(tensor.shape[len(pattern_of(tensor).shape) :])


def stored_entries(tensor: Tensor) -> Any:
    """The values with one leading dimension, whatever the layout. They are outside the graph."""
    pattern, values = parts_of(tensor)
    return values if len(pattern.entry_shape) == 1 else values.reshape(pattern.count, *dense_shape(tensor))


def entries_of(tensor: Tensor) -> Any:
    """The same on the tape, for a tensor that has no duplicates."""
    if not needs_gradient(tensor):
        return stored_entries(tensor)
    pattern, entries = pattern_of(tensor).copy(), wrap(value_of(stored_entries(tensor)))
    return taped(entries, "ValuesBackward0", (tensor, lambda grad: assembled(pattern, grad.to_dense())))


def built(pattern: Pattern, entries: Tensor) -> Tensor:
    """A leaf that holds copies of both."""
    values = wrap(value_of(entries))
    if len(pattern.entry_shape) > 1:
        values = wrap(value_of(values.reshape(*pattern.entry_shape, *entries.shape[1:])))
    return sparse(pattern.copy(), values)


def assembled(pattern: Pattern, entries: Tensor, name: str = "SparseCooTensorWithDimsAndTensorsBackward0") -> Tensor:
    """`built`, on the tape."""
    kept = pattern.copy() if needs_gradient(entries) else pattern
    return taped(built(pattern, entries), name, (entries, lambda grad: gathered(grad, kept)))


def totals(entries: Tensor, places: Any, count: int) -> Any:
    """`count` entries, each the sum of those that have its place."""
    if not isinstance(places, Tensor):
        places = index_tensor(places, entries.device)
    zeros = entries.new_zeros((count, *entries.shape[1:]))
    return zeros.index_add(0, places, entries) if zeros.numel() or needs_gradient(entries) else zeros


def picked(entries: Tensor, places: Any) -> Any:
    return entries.index_select(0, index_tensor(places, entries.device))


def merged(shape: Sequence[int], keys: Any, entries: Tensor) -> tuple[Pattern, Any]:
    """A coalesced pattern, and the sums of the entries that share a key."""
    distinct, places = grouped(keys)
    summed = entries if distinct is keys else totals(entries, places, len(distinct))
    return coo_of_keys(shape, distinct, entries.device), summed


def as_coo(tensor: Tensor, backward: Backward = unchanged, name: str = "ToSparseBackward1") -> Tensor:
    """With its entries in the order that they have."""
    pattern = pattern_of(tensor)
    if pattern.layout is COO:
        return tensor
    is_coalesced = pattern.layout in BY_ROWS and pattern.block[:1] in ((), (1,)) and pattern.is_in_order()
    listed = Pattern(COO, pattern.shape, [pattern.coordinates()], is_coalesced=is_coalesced)
    return taped(built(listed, stored_entries(tensor)), name, (tensor, backward))


def coalesced(tensor: Tensor) -> Tensor:
    """As COO, with its entries in order and none twice."""
    tensor = as_coo(tensor)
    pattern, values = parts_of(tensor)
    if pattern.is_coalesced:
        pattern.checked()
        return tensor
    result = built(*merged(pattern.shape, pattern.host_keys(), values))
    return taped(result, "CoalesceBackward0", (tensor, unchanged))


def compressed(
    pattern: Pattern, entries: Tensor, layout: formats.layout, block: Shape = (), dtype: Any = np.int64
) -> tuple[Pattern, Any]:
    """The same entries in a compressed layout. A block that holds any is filled up with zeros."""
    *batch, height, width = pattern.shape
    tall, wide = block or (1, 1)
    *leading, rows, columns = pattern.host_coordinates()
    sides = [(rows // tall, height // tall), (columns // wide, width // wide)]
    (major, lines), (minor, length) = sides if layout in BY_ROWS else sides[::-1]
    matrix = np.ravel_multi_index(leading, batch) if batch and pattern.count else 0
    keys = (matrix * lines + major) * length + minor
    distinct, places = grouped(keys)
    lengths = np.bincount(distinct // (length or 1), minlength=math.prod(batch) * lines).reshape(*batch, lines)
    offsets = np.zeros((*batch, lines + 1), dtype)
    np.cumsum(lengths, -1, out=offsets[..., 1:])
    nnz = offsets[..., -1].max(initial=0)
    if (offsets[..., -1] != nnz).any():
        raise RuntimeError(f"In a {layout} tensor, every matrix of a batch must hold the same number of entries")
    plain = (distinct % (length or 1)).reshape(*batch, nnz)
    indices = [index_tensor(each, pattern.device, dtype) for each in (offsets, plain)]
    result = Pattern(layout, pattern.shape, indices, block, is_coalesced=True)
    if block:
        places = (places * tall + rows % tall) * wide + columns % wide
    return result, entries if distinct is keys and not block else totals(entries, places, result.count)


def in_layout_of(model: Pattern, pattern: Pattern, entries: Tensor) -> tuple[Pattern, Any]:
    """For an op that has worked on coordinates."""
    if model.layout is COO:
        return pattern, entries
    return compressed(pattern, entries, model.layout, model.block, model.indices[0].dtype._numpy)


def without_duplicates(tensor: Tensor) -> Tensor:
    """In its own layout, for an op that is not linear in the entries."""
    pattern = pattern_of(tensor)
    if pattern.layout is COO:
        return coalesced(tensor)
    if not pattern.has_duplicates():
        return tensor
    result = built(*in_layout_of(pattern, pattern, stored_entries(tensor)))
    return taped(result, "CoalesceBackward0", (tensor, unchanged))


def for_linear_op(tensor: Tensor) -> Tensor:
    """Duplicates then matter only to the gradient."""
    return without_duplicates(tensor) if needs_gradient(tensor) else tensor


def found_in(keys: Any, wanted: Any) -> tuple[Any, Any]:
    """Where each wanted key is among the sorted `keys`, and whether it is there at all."""
    places = np.searchsorted(keys, wanted)
    return places, np.append(keys, -1)[places] == wanted


def gathered(source: Tensor, pattern: Pattern) -> Any:
    """The elements of `source` at the entries of `pattern`. A strided source may have sizes of 1 to broadcast."""
    rank = len(pattern.shape)
    if is_sparse(source):
        own = pattern_of(source)
        if own.is_same_as(pattern) and not own.has_duplicates():
            return entries_of(source)
        if len(own.shape) == rank:
            source = coalesced(source)
            entries = entries_of(source)
            places, is_there = found_in(pattern_of(source).host_keys(), pattern.host_keys())
            zero = entries.new_zeros((1, *entries.shape[1:]))
            return picked(cat([entries, zero]), np.where(is_there, places, len(entries)))
        source = source.to_dense()
    if source._layout.is_expanded and not needs_gradient(source):  # As the gradient of a sum is, however large.
        source = source[tuple(slice(None if step else 1) for step in source._layout.strides[:rank])]
    rows = source.reshape(math.prod(source.shape[:rank]), *source.shape[rank:])
    return rows.index_select(0, pattern.keys(source.shape[:rank]))


def densified(pattern: Pattern, entries: Tensor) -> Tensor:
    rows = totals(entries, pattern.keys(), math.prod(pattern.shape))
    return detached(rows.reshape((*pattern.shape, *entries.shape[1:])))
