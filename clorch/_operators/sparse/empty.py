"""Sparse tensors that hold no entries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.making import wrap
from clorch._operators.sparse.pattern import BLOCKED, BY_ROWS, COMPRESSED, COO, Pattern, coo, index_tensor
from clorch._operators.sparse.tensor import sparse
from clorch._operators.toolkit import Tensor, dtypes, formats
from clorch._runtime.ir.layout import Shape
from clorch._runtime.memory.value import from_host


def no_entries(layout: formats.layout, shape: Shape, device: Any, block: Shape = (), dtype: Any = np.int64) -> Pattern:
    if layout is COO:
        return coo(shape, np.zeros((len(shape), 0)), device)
    dim = -2 if layout in BY_ROWS else -1
    lengths = shape[dim] // (block or (1, 1))[dim] + 1, 0
    return Pattern(layout, shape, [index_tensor(np.zeros((*shape[:-2], n)), device, dtype) for n in lengths], block)


def zeros_over(pattern: Pattern, dense: Sequence[int], dtype: dtypes.dtype) -> Tensor:
    values = from_host(np.zeros((*pattern.entry_shape, *dense), dtype._numpy))
    return sparse(pattern, wrap(values.moved_to(pattern.device)))


def sparse_zeros(shape: Sequence[int], layout: formats.layout, dtype: dtypes.dtype, device: Any) -> Tensor:
    """What `zeros` and `empty` give for a sparse layout."""
    if layout is not COO and layout not in COMPRESSED:
        raise NotImplementedError(f"clorch has no tensors with the layout {layout}")
    if layout in BLOCKED:
        raise RuntimeError(f"A shape alone does not give the block size of a {layout} tensor. Convert a strided one")
    if layout is not COO and len(shape) < 2:
        raise RuntimeError(f"A {layout} tensor needs at least 2 dimensions, but the size is {list(shape)}")
    return zeros_over(no_entries(layout, tuple(shape), device), (), dtype)
