"""The kernels that multiply by a sparse matrix. None holds a dense row for each of many entries at once.

The matrix comes as `indices`, which are its coordinates or its two compressed vectors, and may be `transposed`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._operators.sparse.pattern import expanded
from clorch._operators.toolkit import BOOLEAN, Array, Loops, Promote, Raw, add_at, loops, on_numpy, op, xp
from clorch._runtime.ir.layout import Spec
from clorch._runtime.loops.arrays import FLOAT32
from clorch._runtime.system.deferred import jax

# The most elements of the rows that are gathered at once.
_CHUNK_ELEMENTS = 1 << 22
# A multiplication waits for memory, and so costs about this many of a dense product's.
_COST = 32


def _pairs(indices: Sequence[Array], transposed: bool) -> tuple[Array, Array]:
    pair = tuple(indices[0]) if len(indices) == 1 else (expanded(indices[0], len(indices[1])), indices[1])
    return (pair[1], pair[0]) if transposed else (pair[0], pair[1])


def _within(indices: Array, size: int) -> Array:
    """A bad index is harmless until its check reports it."""
    return xp.clip(indices, 0, size - 1)


def _chunks(arrays: Sequence[Array], length: int) -> tuple[list[Array], list[Array]]:
    """As many whole chunks as there are, stacked, and the rest."""
    whole = len(arrays[0]) // length * length
    return [each[:whole].reshape(-1, length) for each in arrays], [each[whole:] for each in arrays]


def _product(
    indices: Sequence[Raw], values: Array, dense: Array, height: int, transposed: bool, is_sorted: bool
) -> Array:
    """`is_sorted` says that the first coordinates never fall."""
    zeros, length = xp.zeros((height, dense.shape[1]), dense.dtype), max(_CHUNK_ELEMENTS // (dense.shape[1] or 1), 1)
    if not (values.size and dense.size and height):
        return zeros
    rows, columns = _pairs(indices, transposed)
    rows, columns = _within(rows, height), _within(columns, len(dense))

    def added(total: Array, chunk: Sequence[Array]) -> tuple[Array, None]:
        return add_at(total, chunk[0], chunk[2][:, None] * dense[chunk[1]]), None

    if len(values) <= length:
        return added(zeros, (rows, columns, values))[0]
    if on_numpy():
        from scipy.sparse import coo_array

        return coo_array((values, (rows, columns)), (height, len(dense))) @ dense
    chunks, rest = _chunks((rows, columns, values), length)
    return added(jax.lax.scan(added, zeros, chunks)[0], rest)[0]


def _sampled(indices: Sequence[Raw], left: Array, right: Array, transposed: bool) -> Array:
    """For each entry, the product of its row of `left` and its column's row of `right`."""
    count, length = indices[-1].shape[-1], max(_CHUNK_ELEMENTS // (left.shape[1] or 1), 1)
    if not (count and left.size and right.size):
        return xp.zeros(count, left.dtype)
    rows, columns = _pairs(indices, transposed)

    def products(chunk: Sequence[Array]) -> Array:
        return (left[_within(chunk[0], len(left))] * right[_within(chunk[1], len(right))]).sum(1, dtype=left.dtype)

    if count <= length:
        return products((rows, columns))
    chunks, rest = _chunks((rows, columns), length)
    whole = np.stack([*map(products, zip(*chunks, strict=True))]) if on_numpy() else jax.lax.map(products, chunks)
    return xp.concatenate([whole.reshape(-1), products(rest)])


def _product_in_loop(
    indices: Sequence[Array], values: Array, dense: Array, height: int, transposed: bool, is_sorted: bool
) -> Array:
    result, is_compressed = np.empty((height, dense.shape[1]), FLOAT32), len(indices) == 2 and not transposed
    pair = indices if is_compressed else _pairs(indices, transposed)
    rows, columns = (np.ascontiguousarray(each, np.int64) for each in pair)
    order = 2 if is_compressed else is_sorted and not transposed
    loops.sparse_multiply(result, rows, columns, values, dense, order)
    return result


def _sampled_in_loop(indices: Sequence[Array], left: Array, right: Array, transposed: bool) -> Array:
    rows, columns = (np.ascontiguousarray(each, np.int64) for each in _pairs(indices, transposed))
    result = np.empty(len(rows), FLOAT32)
    loops.sampled_multiply(result, rows, columns, left, right)
    return result


def _product_rules(product: Callable[..., Array], sampled: Callable[..., Array]) -> dict[Any, Any]:
    def of_dense(
        grad: Array, indices: Any, values: Array, dense_spec: Spec, transposed: bool, is_sorted: bool
    ) -> Array:
        return product(indices, values, grad, dense_spec.shape[0], not transposed, is_sorted)

    return {
        "values": lambda grad, indices, dense, transposed: sampled(indices, grad, dense, transposed),
        "dense": of_dense,
    }


def _sampled_rules(product: Callable[..., Array]) -> dict[Any, Any]:
    def of_left(grad: Array, indices: Any, left_spec: Spec, right: Array, transposed: bool) -> Array:
        return product(indices, grad, right, left_spec.shape[0], transposed, False)

    def of_right(grad: Array, indices: Any, left: Array, right_spec: Spec, transposed: bool) -> Array:
        return product(indices, grad, left, right_spec.shape[0], not transposed, False)

    return {"left": of_left, "right": of_right}


product = op(
    name="sparse_mm",
    promote=Promote.COMMON,
    portable=True,
    refuses=(BOOLEAN,),
    gradient=_product_rules(_product, _sampled),
    loops=Loops(_product_in_loop, _product_rules(_product_in_loop, _sampled_in_loop)),
    shape=lambda dense_spec, height: (height, dense_spec.shape[1]),
    depth=lambda values_spec, height: _COST * values_spec.size // (height or 1),
    node="MmBackward0",
)(_product)

sampled = op(
    name="sampled_mm",
    promote=Promote.COMMON,
    portable=True,
    refuses=(BOOLEAN,),
    gradient=_sampled_rules(_product),
    loops=Loops(_sampled_in_loop, _sampled_rules(_product_in_loop)),
    shape=lambda indices_spec: indices_spec[-1].shape[-1:],
    depth=lambda left_spec: _COST * left_spec.shape[1],
)(_sampled)
