"""Scaled dot-product attention in compiled loops, which XLA's programs call too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.toolkit import Array, Loops, cast, loops, on_numpy
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.loops.arrays import FLOAT32, called_by_xla, empty


def _call(name: str, operands: list[Any], shapes: Sequence[Shape]) -> list[Array]:
    """The operands are the query, key, value, mask and keep, three numbers, and any gradient."""
    dtype, rank = operands[0].dtype, len(shapes[0])
    for index, operand in enumerate(operands):
        if 5 <= index < 8 or operand is None:
            continue
        if operand.ndim < rank:
            operand = operand[(None,) * (rank - operand.ndim)]
        operands[index] = operand if index in (3, 4) else cast(operand, FLOAT32)
    if on_numpy():
        results: Sequence[Array] = [_heads_inside(shape, operands[0]) for shape in shapes]
        getattr(loops, name)(*operands, *results)
    else:
        results = called_by_xla(name, operands, shapes)
    return [cast(result, dtype) for result in results]


def _heads_inside(shape: Shape, query: Array) -> Array:
    """If the heads were split from the queries' features, the result lies so that joining them copies nothing."""
    if len(shape) != 4 or query.strides[1] >= query.strides[2]:
        return empty(shape)
    return empty((shape[0], shape[2], shape[1], shape[3])).swapaxes(1, 2)


def _batch(query: Array, key: Array, value: Array) -> Shape:
    batch: Shape = query.shape[:-2]
    if key.shape[:-2] == batch == value.shape[:-2]:
        return batch
    return np.broadcast_shapes(batch, key.shape[:-2], value.shape[:-2])


def _forward(
    query: Array, key: Array, value: Array, mask: Any, keep: Any, kept_scale: float, causal: bool, scale: float
) -> list[Array]:
    shape = (*_batch(query, key, value), query.shape[-2], value.shape[-1])
    return _call("attend", [query, key, value, mask, keep, kept_scale, bool(causal), scale], [shape])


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
) -> list[Array]:
    shapes = [grad.shape[:-2] + each.shape[-2:] for each in (query, key, value)]
    return _call("attend_gradient", [query, key, value, mask, keep, kept_scale, bool(causal), scale, grad], shapes)


def _have_elements(query_spec: Spec, key_spec: Spec, value_spec: Spec) -> bool:
    return query_spec.size > 0 and key_spec.size > 0 and value_spec.size > 0


ATTENTION = Loops(
    _forward, {("query", "key", "value"): _gradients}, _have_elements, takes_bfloat16=True, in_programs=True
)
