"""Lookups in a strided table whose gradients are sparse."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from clorch._core.transforms import tangents
from clorch._operators.large_tables import on_the_spot
from clorch._operators.sparse.entries import assembled
from clorch._operators.sparse.pattern import COO, Pattern, coo, index_tensor
from clorch._operators.sparse.taping import taped
from clorch._operators.toolkit import Tensor
from clorch._runtime.record.threads import this_thread


def _with_sparse_gradient(
    result: Tensor, node: str, table: Tensor, index: Tensor, backward: Callable[[Tensor], Tensor]
) -> Tensor:
    return taped(result, node, (table, lambda grad: backward(grad.to_dense())), (index, None), saves=[index])


def looked_up(
    lookup: Callable[[Tensor, Tensor], Tensor],
    input: Tensor,
    weight: Tensor,
    counted: Tensor | None,
    by_frequency: bool,
) -> Tensor:
    """`lookup(input, weight)`, which gives rows of `weight`. Its gradient has an entry for each that is `counted`."""
    if tangents.is_dual(weight):
        return lookup(input, weight)
    with on_the_spot(weight, input):
        result = lookup(input, weight.detach())
    (height, width), checked = weight.shape, input.clone()  # Only these indices have been checked.

    def backward(grad: Tensor) -> Tensor:
        if by_frequency:
            raise RuntimeError("scale_grad_by_freq is not supported with sparse gradients")
        rows, shares = checked.reshape(-1).long(), grad.reshape(input.numel(), width)
        if counted is not None and (this_thread().capture or this_thread().levels):  # No shape may depend on data.
            shares = shares.where(counted.reshape(-1, 1), 0)
        elif counted is not None:
            kept = counted.reshape(-1).nonzero()[:, 0]
            rows, shares = rows.index_select(0, kept), shares.index_select(0, kept)
        return assembled(Pattern(COO, (height,), [rows.unsqueeze(0)]), shares)

    return _with_sparse_gradient(result, "EmbeddingBackward0", weight, input, backward)


def gathered_sparsely(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`gather` with `sparse_grad=True`."""
    result, shape, checked = input.detach().gather(dim, index), input.shape, index.clone()

    def backward(grad: Tensor) -> Tensor:
        coordinates = index_tensor(np.indices(index.shape or (1,)).reshape(index.ndim or 1, -1), index.device)
        if not index.numel() or not shape:
            return assembled(coo(shape, np.zeros((len(shape), index.numel())), grad.device), grad.reshape(-1))
        coordinates[dim] = checked.reshape(-1)
        return assembled(Pattern(COO, shape, [coordinates]), grad.reshape(-1))

    return _with_sparse_gradient(result, "GatherBackward0", input, index, backward)
