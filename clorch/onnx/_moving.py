"""Operators that only move elements. Neighbours are merged, and one that changes nothing is left out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._runtime.ir.sizes import Size, is_symbolic
from clorch.onnx._graph import INT64, Graph, Shape, Value, cast, expand

END = int(np.iinfo(np.int64).max)


def replaced(shape: Shape, axis: int, *new: Any) -> Shape:
    return (*shape[:axis], *new, *shape[axis + 1 :])


def _uniform(value: Value) -> Value | None:
    """The one element that was expanded to make it."""
    small = value.operand_of("Expand")
    return reshape(small, ()) if small is not None and all(size == 1 for size in small.shape) else None


def reshape(value: Value, shape: Sequence[Size]) -> Value:
    shape, graph = tuple(shape), value.graph
    if value.shape != shape:
        value = value.operand_of("Reshape") or value
    if value.shape == shape:
        return value
    if (element := _uniform(value)) is not None:
        return expand(element, shape)
    if 0 in shape:
        return expand(graph.constant(0, value.dtype), shape)
    # A constant shape is faster: in it 0 copies a size, and -1 is what is left.
    wanted = [0 if is_symbolic(n) and value.shape[axis : axis + 1] == (n,) else n for axis, n in enumerate(shape)]
    if sum(map(is_symbolic, wanted)) == 1:
        wanted = [-1 if is_symbolic(size) else size for size in wanted]
    if any(map(is_symbolic, wanted)) and graph.opset >= 14:  # A size that turns out to be 0 must not be copied.
        return graph.op("Reshape", [value, graph.vector(shape)], shape, allowzero=1)
    return graph.op("Reshape", [value, graph.vector(wanted)], shape)


def transpose(value: Value, order: Sequence[int]) -> Value:
    order, shape = [*map(int, order)], [value.shape[axis] for axis in order]
    if (inner := value.operand_of("Transpose")) is not None and value.source is not None:
        earlier = value.source.attributes["perm"]
        value, order = inner, [earlier[axis] for axis in order]
    moving = [axis for axis in order if value.shape[axis] != 1]
    if moving == sorted(moving) or _uniform(value) is not None:
        return reshape(value, shape)
    return value.graph.op("Transpose", [value], shape, perm=order)


def untranspose(value: Value, order: Sequence[int]) -> Value:
    return transpose(value, np.argsort(order).tolist())


def swapped(value: Value, first: int = -2, second: int = -1) -> Value:
    order = list(range(value.ndim))
    order[first], order[second] = order[second], order[first]
    return transpose(value, order)


def completed(axes: Sequence[int], count: int) -> list[int]:
    return [*axes, *(axis for axis in range(count) if axis not in axes)]


def between(value: Value, axis: int, start: Size | Value, end: Size | Value, count: Size, step: int = 1) -> Value:
    limits = [value.graph.vector([each]) for each in (start, end, axis, step)]
    return value.graph.op("Slice", [value, *limits], replaced(value.shape, axis, count))


def sliced(value: Value, axis: int, start: Size | Value, count: Size, step: int = 1) -> Value:
    if count == value.shape[axis]:
        return value
    if isinstance(start, Value) and start.array is None:
        return between(value, axis, start, start + value.graph.scalar(count * step), count, step)
    start = start.number() if isinstance(start, Value) else start
    end = start + count * step
    return between(value, axis, start, END if end == value.shape[axis] else end, count, step)


def flipped(value: Value, axis: int) -> Value:
    return between(value, axis, -1, -END, value.shape[axis], -1)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    shape = replaced(values[0].shape, axis, sum(each.shape[axis] for each in values))
    kept = [each for each in values if each.shape[axis] != 0] or values[:1]
    return kept[0] if len(kept) == 1 else kept[0].graph.op("Concat", kept, shape, axis=axis)


def stack(values: Sequence[Value], axis: int) -> Value:
    return concatenate([reshape(each, (*each.shape[:axis], 1, *each.shape[axis:])) for each in values], axis)


def take(value: Value, indices: Value, axis: int) -> Value:
    shape = replaced(value.shape, axis, *indices.shape)
    return value.graph.op("Gather", [value, cast(indices, INT64)], shape, axis=axis)


def pad(value: Value, sides: Sequence[tuple[Size, Size]], fill: Value | None = None, mode: str = "constant") -> Value:
    if all(side == (0, 0) for side in sides):
        return value
    shape = [size + before + after for size, (before, after) in zip(value.shape, sides, strict=True)]
    widths = value.graph.vector([side[end] for end in (0, 1) for side in sides])
    return value.graph.op("Pad", [value, widths, fill], shape, mode=mode)


def positions(graph: Graph, count: Size, later_axes: int = 0) -> Value:
    """From 0 to `count`, along an axis that has so many after it."""
    counted = graph.op("Range", [graph.scalar(0), graph.scalar(count), graph.scalar(1)], (count,))
    return reshape(counted, (count, *[1] * later_axes))


def reduce(op: str, value: Value, axes: Sequence[int], keep: bool = False) -> Value:
    if not axes:
        return value
    shape = [1 if axis in axes else n for axis, n in enumerate(value.shape) if keep or axis not in axes]
    is_narrow = value.dtype.kind in "biu" and value.dtype.itemsize < 4  # ONNX reduces few of these.
    wide = cast(value, np.int32) if is_narrow else value
    return cast(value.graph.op(op, [wide], shape, axes=[*map(int, axes)], keepdims=int(keep)), value.dtype)
