"""Indexing in which a mask says which indices count. The others may be out of range."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._operators.toolkit import Tensor, composite, dtypes

__all__ = ["_unsafe_masked_index", "_unsafe_masked_index_put_accumulate"]


def _clamped(input: Tensor, indices: Sequence[Tensor | None]) -> list[Any]:
    if len(indices) > input.ndim:
        raise IndexError(f"too many indices ({len(indices)}) for a {input.ndim}D tensor")
    for index in indices:
        if index is not None and index.dtype not in (dtypes.int64, dtypes.int32):
            raise RuntimeError(f"An index tensor must be int64 or int32, not {index.dtype}")
    pairs = zip(indices, input.shape, strict=False)
    return [None if index is None else index.clamp(-size, size - 1) for index, size in pairs]


@composite(name="_unsafe_masked_index")
def _unsafe_masked_index(input: Tensor, mask: Tensor, indices: Sequence[Tensor | None], fill: Any) -> Any:
    if not input.numel():  # Nothing can be selected, so index a stand-in of the same rank for the result's shape.
        indexed = [dim for dim, index in enumerate(indices) if index is not None]
        input = input.new_full([1 if dim in indexed else size for dim, size in enumerate(input.shape)], fill)
    selected = input[tuple(slice(None) if index is None else index for index in _clamped(input, indices))]
    return selected.masked_fill(~mask, fill)


@composite(name="_unsafe_masked_index_put_accumulate")
def _unsafe_masked_index_put_accumulate(
    input: Tensor, mask: Tensor, indices: Sequence[Tensor | None], values: Tensor
) -> Any:
    if not input.numel():
        return input.clone()
    return input.index_put(_clamped(input, indices), values.masked_fill(~mask, 0), accumulate=True)
