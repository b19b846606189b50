"""Changes of layout, and `sparse_mask`."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.tensor.making import on_host
from clorch._operators.sparse.entries import (
    as_coo,
    assembled,
    built,
    coalesced,
    compressed,
    densified,
    found_in,
    gathered,
    in_layout_of,
    picked,
    stored_entries,
    without_duplicates,
)
from clorch._operators.sparse.pattern import BLOCKED, COMPRESSED, COO, Pattern, coo, coo_of_keys
from clorch._operators.sparse.taping import Backward, needs_gradient, taped
from clorch._operators.sparse.tensor import is_sparse, pattern_of, rule
from clorch._operators.toolkit import Tensor, checks, dtypes, formats
from clorch._runtime.ir.layout import Shape


def _nonzero_entries(dense: Tensor, rank: int) -> tuple[Pattern, Any]:
    is_held = dense.detach() != 0
    if rank < dense.ndim:
        is_held = is_held.flatten(rank).any(-1)
    pattern = coo_of_keys(dense.shape[:rank], np.flatnonzero(on_host(is_held)), dense.device)
    return pattern, gathered(dense.detach(), pattern)


def _back_to(tensor: Tensor) -> Backward:
    """Gives a gradient the layout of `tensor`."""
    if not is_sparse(tensor):
        return lambda grad: grad.to_dense()
    pattern, dense_dim = pattern_of(tensor), tensor.dense_dim()
    layout, block = pattern.layout, pattern.block

    def backward(grad: Tensor) -> Tensor:
        return converted(grad, layout, block or None, None if is_sparse(grad) else dense_dim)

    return backward


def _block_for(tensor: Tensor, layout: formats.layout, blocksize: Any) -> Shape:
    own = pattern_of(tensor).block if is_sparse(tensor) else ()
    if layout not in BLOCKED:
        if blocksize is not None:
            raise RuntimeError(f"A {layout} tensor has no blocks, so blocksize must be None")
        return ()
    if blocksize is None:
        raise RuntimeError(f"A conversion to {layout} needs a blocksize")
    block = checks.sizes((blocksize,), "blocksize")
    block = block * 2 if isinstance(blocksize, int) else block
    if len(block) != 2 or min(block) <= 0:
        raise RuntimeError(f"blocksize must be two positive integers, not {list(block)}")
    if own and own != block:
        raise RuntimeError(f"A conversion cannot change the blocksize from {list(own)} to {list(block)}")
    return block


def _rank_for(tensor: Tensor, layout: formats.layout, dense_dim: int | None) -> int:
    """How many batch and sparse dimensions the result has."""
    if is_sparse(tensor) and dense_dim is not None:
        raise RuntimeError("dense_dim can be given only for a strided tensor. A sparse one keeps its own")
    rank = len(pattern_of(tensor).shape) if is_sparse(tensor) else tensor.ndim - checks.integer(dense_dim or 0, "dim")
    least = min(tensor.ndim, 1) * (not is_sparse(tensor)) if layout is COO else 2
    if not least <= rank <= tensor.ndim:
        raise RuntimeError(
            f"A {layout} tensor with {tensor.ndim} dimensions cannot have {tensor.ndim - rank} dense ones: at least "
            f"{least} must be sparse"
        )
    return rank


def converted(tensor: Tensor, layout: formats.layout, blocksize: Any = None, dense_dim: int | None = None) -> Tensor:
    if layout is tensor.layout is formats.strided and blocksize is None:
        return tensor
    if layout is not COO and layout not in COMPRESSED:
        raise RuntimeError(f"to_sparse() needs a sparse layout, not {layout}")
    block, rank = _block_for(tensor, layout, blocksize), _rank_for(tensor, layout, dense_dim)
    if block and any(side % step for side, step in zip(tensor.shape[rank - 2 : rank], block, strict=True)):
        raise RuntimeError(f"Blocks of {list(block)} do not divide a matrix of {list(tensor.shape[rank - 2 : rank])}")
    if tensor.layout is layout:
        return tensor
    if layout is COO and is_sparse(tensor):
        return as_coo(tensor, _back_to(tensor))
    pattern, entries = (
        (pattern_of(tensor), stored_entries(tensor)) if is_sparse(tensor) else _nonzero_entries(tensor, rank)
    )
    if layout is not COO:
        pattern, entries = compressed(pattern, entries, layout, block, pattern.indices[0].dtype._numpy)
    if block and not is_sparse(tensor):  # Its zeros have signs.
        entries = gathered(tensor.detach(), pattern)
    name = "ToSparseBackward1" if layout is COO else f"ToSparse{str(layout)[-3:].capitalize()}Backward0"
    return taped(built(pattern, entries), name, (tensor, _back_to(tensor)))


@rule()
def to_sparse(
    self: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: formats.layout | None = None,
    blocksize: Any = None,
    dense_dim: int | None = None,
) -> Tensor:
    if sparse_dim is None:
        return converted(self, layout or COO, blocksize, dense_dim)
    if (layout, blocksize, dense_dim) != (None, None, None):
        raise TypeError("to_sparse() takes either sparse_dim, or layout, blocksize and dense_dim")
    if not is_sparse(self):
        return converted(self, COO, None, self.ndim - checks.integer(sparse_dim, "sparse_dim"))
    if sparse_dim != self.sparse_dim():
        raise RuntimeError(
            f"to_sparse() cannot change a tensor's {self.sparse_dim()} sparse dimensions to {sparse_dim}"
        )
    return converted(self, COO)


@rule()
def to_sparse_coo(self: Tensor) -> Tensor:
    return converted(self, COO)


@rule()
def to_sparse_csr(self: Tensor, dense_dim: int | None = None) -> Tensor:
    return converted(self, formats.sparse_csr, None, dense_dim)


@rule()
def to_sparse_csc(self: Tensor, dense_dim: int | None = None) -> Tensor:
    return converted(self, formats.sparse_csc, None, dense_dim)


@rule()
def to_sparse_bsr(self: Tensor, blocksize: Any, dense_dim: int | None = None) -> Tensor:
    return converted(self, formats.sparse_bsr, blocksize, dense_dim)


@rule()
def to_sparse_bsc(self: Tensor, blocksize: Any, dense_dim: int | None = None) -> Tensor:
    return converted(self, formats.sparse_bsc, blocksize, dense_dim)


def masked_like(tensor: Tensor) -> Backward:
    """Gives a gradient the layout of `tensor`, and only the entries that it holds."""
    pattern = pattern_of(without_duplicates(tensor.detach())).copy()
    return lambda grad: assembled(pattern, gathered(grad, pattern), "SparseMaskBackward0")


@rule()
def to_dense(self: Tensor, dtype: dtypes.dtype | None = None, *, masked_grad: bool | None = None) -> Any:
    if dtype is not None:
        raise RuntimeError("to_dense() of a sparse tensor takes no dtype. Call to() on the result")
    dense = densified(pattern_of(self), stored_entries(self))
    if not needs_gradient(self):
        return dense
    return taped(dense, "ToDenseBackward0", (self, _back_to(self) if masked_grad is False else masked_like(self)))


@rule()
def sparse_mask(self: Tensor, mask: Tensor) -> Tensor:
    if not is_sparse(mask):
        raise RuntimeError(f"sparse_mask() needs a sparse mask, not a {mask.layout} one")
    if self.shape != mask.shape or self.device is not mask.device:
        raise RuntimeError(
            f"sparse_mask(): a mask of {list(mask.shape)} on {mask.device} does not fit a tensor of "
            f"{list(self.shape)} on {self.device}"
        )
    pattern = pattern_of(mask)
    if is_sparse(self) and len(pattern_of(self).shape) != len(pattern.shape):
        raise RuntimeError("sparse_mask(): a sparse tensor and its mask must have as many sparse dimensions")
    if is_sparse(self) and pattern.layout is not COO and not pattern.block and len(pattern.shape) == 2:
        # Only a COO result keeps the entries that `self` lacks.
        _, is_there = found_in(pattern_of(coalesced(self.detach())).host_keys(), pattern.host_keys())
        shared = coo(pattern.shape, pattern.host_coordinates()[:, is_there], pattern.device)
        pattern = in_layout_of(pattern, shared, picked(stored_entries(mask), np.flatnonzero(is_there)))[0]
    kept, restore = pattern.copy(), _back_to(self)
    result = built(pattern, gathered(self.detach(), pattern))

    def backward(grad: Tensor) -> Any:
        return restore(assembled(kept, gathered(grad, kept)))

    return taped(result, "SparseMaskBackward0", (self, backward))
