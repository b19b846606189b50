"""Scaled dot-product attention in compiled loops, which XLA's programs call too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._operators.toolkit import Array, Loops, cast, loops, on_numpy
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.loops.arrays import FLOAT32, MOST_AXES, called_by_xla, empty

_MANY_QUERIES = 16


def _aligned(array: Any, rank: int, heads: int, sharers: int) -> Any:
    """With `rank` axes. If several heads share each key, those get an axis of their own, so that keys broadcast."""
    if array is None:
        return None
    if array.ndim < rank:
        array = array[(None,) * (rank - array.ndim)]
    if sharers == 1:
        return array
    *batch, own, length, width = array.shape
    return array.reshape(*batch, *((own // sharers, sharers) if own == heads else (own, 1)), length, width)


def _call(name: str, operands: Sequence[Any], shapes: Sequence[Shape]) -> Sequence[Array]:
    if not on_numpy():
        return called_by_xla(name, operands, shapes)
    results = [_heads_inside(shape, operands[0]) for shape in shapes]
    getattr(loops, name)(*operands, *results)
    return results


def _heads_inside(shape: Shape, query: Array) -> Array:
    """If the heads were split from the queries' features, the result lies so that joining them copies nothing."""
    if len(shape) < 4 or query.strides[1] >= query.strides[-2]:
        return empty(shape)
    return empty((shape[0], shape[-2], *shape[1:-2], shape[-1])).transpose(0, *range(2, len(shape) - 1), 1, -1)


def _batch(query: Array, key: Array, value: Array) -> Shape:
    batch: Shape = query.shape[:-2]
    if key.shape[:-2] == batch == value.shape[:-2]:
        return batch
    return tuple(map(max, batch, key.shape[:-2], value.shape[:-2]))


def _forward(
    query: Array,
    key: Array,
    value: Array,
    mask: Any,
    keep: Any,
    kept_scale: float,
    causal: bool,
    scale: float,
    sharers: int,
) -> Array:
    rank, heads = max(query.ndim, key.ndim, value.ndim), query.shape[-3] if sharers > 1 else 0
    arrays = [_aligned(each, rank, heads, sharers) for each in (cast(query, FLOAT32), key, value, mask, keep)]
    shape = (*_batch(*arrays[:3]), query.shape[-2], value.shape[-1])
    (result,) = _call("attend", [*arrays, kept_scale, bool(causal), scale], [shape])
    return cast(result if sharers == 1 else result.reshape(*shape[:-4], heads, *shape[-2:]), query.dtype)


def _gradients(
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    mask: Any,
    keep: Any,
    kept_scale: float,
    causal: bool,
    scale: float,
    sharers: int,
) -> list[Array]:
    heads, wide = query.shape[-3] if sharers > 1 else 0, [cast(each, FLOAT32) for each in (grad, query, key, value)]
    aligned, *arrays = [_aligned(each, grad.ndim, heads, sharers) for each in (*wide, mask, keep)]
    shapes = [aligned.shape[:-2] + each.shape[-2:] for each in (query, key, value)]
    found = _call("attend_gradient", [*arrays, kept_scale, bool(causal), scale, aligned], shapes)
    if sharers > 1:
        found = [found[0].reshape(*grad.shape[:-1], -1), found[1].sum(-3), found[2].sum(-3)]
    return list(found)


def _suits(query_spec: Spec, key_spec: Spec, value_spec: Spec, sharers: int) -> bool:
    """Heads that share a key take one more axis."""
    return all(spec.size and spec.ndim + (sharers > 1) <= MOST_AXES for spec in (query_spec, key_spec, value_spec))


def _has_many_queries(query_spec: Spec) -> bool:
    """For a few, XLA's own form is as good, and reads a cache that it has just written without copying it."""
    return query_spec.shape[-2] >= _MANY_QUERIES


ATTENTION = Loops(
    _forward, {("query", "key", "value"): _gradients}, _suits, takes_bfloat16=True, in_programs=_has_many_queries
)
