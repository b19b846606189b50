"""Sparse tensors from indices and values. Shapes and dtypes are always checked here, and the indices if asked."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.tensor.making import detached, on_host
from clorch._operators.construction import as_tensor
from clorch._operators.sparse.entries import gathered
from clorch._operators.sparse.invariants import settings
from clorch._operators.sparse.pattern import BLOCKED, BY_ROWS, COMPRESSED, COO, Pattern
from clorch._operators.sparse.taping import needs_gradient, taped
from clorch._operators.sparse.tensor import pattern_of, sparse
from clorch._operators.toolkit import Tensor, checks, dtypes, formats
from clorch._runtime.ir.layout import Shape


def _strided(data: Any, dtype: dtypes.dtype | None, device: Any) -> Tensor:
    if isinstance(data, Tensor) and data.layout is not formats.strided:
        raise RuntimeError(f"The indices and values of a sparse tensor must be strided, not {data.layout}")
    return as_tensor(data, dtype, device)


def _finished(pattern: Pattern, values: Tensor, check_invariants: bool | None, name: str) -> Tensor:
    if settings.checks_at_once if check_invariants is None else check_invariants:
        if pattern.layout is not COO and any(each.numel() > 1 and each.stride(-1) != 1 for each in pattern.indices):
            raise RuntimeError(f"The indices of a {pattern.layout} tensor must be contiguous within each batch")
        pattern.require_valid(pattern.is_coalesced or pattern.layout is not COO)
    kept, shape = pattern.copy() if needs_gradient(values) else pattern, values.shape
    return taped(sparse(pattern, values), name, (values, lambda grad: gathered(grad, kept).reshape(shape)))


def coo_tensor(
    indices: Any,
    values: Any,
    size: Any = None,
    dtype: dtypes.dtype | None = None,
    device: Any = None,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    values = _strided(values, dtype, device)
    values = values if values.ndim else values.unsqueeze(0)
    indices = detached(_strided(indices, dtypes.int64, values.device))
    if indices.ndim != 2 or indices.shape[1] != len(values):
        raise RuntimeError(
            f"The indices of a sparse COO tensor need a row for each sparse dimension, and a column for each of the "
            f"{len(values)} values, but their shape is {list(indices.shape)}"
        )
    rank = len(indices)
    if size is None:
        known = on_host(indices)
        if known.min(initial=0) < 0:
            raise RuntimeError(f"The indices of a sparse tensor cannot be negative, but one is {known.min()}")
        size = (*(known.max(1, initial=-1) + 1).tolist(), *values.shape[1:])
    shape = checks.new_shape((size,))
    if len(shape) != rank + values.ndim - 1 or shape[rank:] != values.shape[1:]:
        raise RuntimeError(
            f"The size {list(shape)} does not fit {rank} sparse dimensions and values of shape {list(values.shape)}"
        )
    pattern = Pattern(COO, shape[:rank], [indices], is_coalesced=bool(is_coalesced), trusted=False)
    return _finished(pattern, values, check_invariants, "SparseCooTensorWithDimsAndTensorsBackward0")


def _index_tensor(data: Any, device: Any) -> Tensor:
    indices = detached(_strided(data, None, device))
    # An empty list has no dtype to speak of.
    return indices if indices.numel() or isinstance(data, Tensor | np.ndarray) else indices.long()


def _least_shape(layout: formats.layout, offsets: Tensor, plain: Tensor, block: Shape) -> Shape:
    lines, length = offsets.shape[-1] - 1, max(int(on_host(plain).max(initial=-1)) + 1, 0)
    sides = (lines, length) if layout in BY_ROWS else (length, lines)
    return (*plain.shape[:-1], *(side * step for side, step in zip(sides, block or (1, 1), strict=True)))


def compressed_tensor(
    layout: Any,
    offsets: Any,
    plain: Any,
    values: Any,
    size: Any = None,
    dtype: dtypes.dtype | None = None,
    device: Any = None,
    check_invariants: bool | None = None,
) -> Tensor:
    if layout not in COMPRESSED:
        raise RuntimeError(f"Expected a compressed sparse layout, such as torch.sparse_csr, not {layout}")
    values = _strided(values, dtype, device)
    offsets, plain = _index_tensor(offsets, values.device), _index_tensor(plain, values.device)
    if offsets.dtype is not plain.dtype or plain.dtype not in (dtypes.int32, dtypes.int64):
        raise RuntimeError(
            f"The indices of a {layout} tensor must be both int32 or both int64, not {offsets.dtype} and {plain.dtype}"
        )
    rank, block_rank = plain.ndim, 2 * (layout in BLOCKED)
    shapes = f"indices of shapes {list(offsets.shape)} and {list(plain.shape)} and values of shape {list(values.shape)}"
    block, dense = tuple(values.shape[rank : rank + block_rank]), tuple(values.shape[rank + block_rank :])
    are_alike = rank and offsets.ndim == rank and offsets.shape[:-1] == plain.shape[:-1] and offsets.shape[-1]
    if not are_alike or values.shape[:rank] != plain.shape or len(block) != block_rank or 0 in block:
        raise RuntimeError(f"A {layout} tensor cannot have {shapes}")
    shape = (*_least_shape(layout, offsets, plain, block), *dense) if size is None else checks.new_shape((size,))
    sides, steps, major = shape[rank - 1 : rank + 1], block or (1, 1), int(layout not in BY_ROWS)
    if (
        len(sides) != 2
        or shape != (*plain.shape[:-1], *sides, *dense)
        or sides[major] != (offsets.shape[-1] - 1) * steps[major]
        or sides[1 - major] % steps[1 - major]
    ):
        raise RuntimeError(f"The size {list(shape)} does not fit a {layout} tensor with {shapes}")
    pattern = Pattern(layout, shape[: rank + 1], [offsets, plain], block, trusted=False)
    return _finished(pattern, values, check_invariants, "SparseCompressedTensorBackward0")


def rebuilt(layout: formats.layout, data: tuple[Any, ...]) -> Tensor:
    """From what `_saved_parts` gave, here or in PyTorch. A file is not trusted, so its indices are checked at once."""
    count = 2 if layout is COO else 3
    if not isinstance(data, tuple) or len(data) - count not in ((1, 2) if layout is COO else (1,)):
        raise RuntimeError(f"These are not the parts of a {layout} tensor")
    for part in data[:count]:
        # A few bytes could otherwise stand for indices that fill the memory.
        if not isinstance(part, Tensor) or (part is not data[count - 1] and not _is_within_storage(part)):
            raise RuntimeError(f"A saved {layout} tensor must consist of tensors that are no larger than their storage")
    if layout is COO:
        tensor = coo_tensor(data[0], data[1], data[2], check_invariants=False, is_coalesced=len(data) > 3 and data[3])
    else:
        tensor = compressed_tensor(layout, data[0], data[1], data[2], data[3], check_invariants=False)
    pattern_of(tensor).checked()
    return tensor


def _is_within_storage(indices: Tensor) -> bool:
    return indices.numel() <= max(indices._storage.layout.spec.nbytes, 1 << 20)
