"""Rules for views and indexing. Unlike a jaxpr's, these operators fail at an index that is out of range."""

from __future__ import annotations

import math
from collections.abc import Sequence

from clorch._runtime.ir.sizes import Size, is_symbolic
from clorch._runtime.memory.window_axes import ResizedWindow, WindowFunction
from clorch.onnx._calls import Call, rule
from clorch.onnx._graph import INT64, Value, broadcast, cast, expand
from clorch.onnx._moving import completed, positions, reshape, sliced, stack, take, transpose, untranspose
from clorch.onnx._primitives import top


def _along(block: Value, axis: int, start: Size, counts: Sequence[Size], steps: Sequence[Size]) -> Value:
    """The positions that some of a window's axes reach along one axis of the storage."""
    graph, unit = block.graph, steps[-1] if steps else 1
    if not is_symbolic(unit) and all(step == unit * math.prod(counts[at + 1 :]) for at, step in enumerate(steps)):
        return sliced(block, axis, start, math.prod(counts), unit)
    places = graph.scalar(start)
    for at, (count, step) in enumerate(zip(counts, steps, strict=True)):
        places += positions(graph, count, len(counts) - at - 1) * graph.scalar(step)
    return take(block, reshape(places, (math.prod(counts),)), axis)


@rule("read_window", floats_only=False)
def _view(call: Call) -> Value | None:
    window, (home, given), shape = call.node.function, call.inputs, call.shape
    offset, origin = given.number(), call.origins.get(given)
    if offset is None and origin is not None and origin.node.op == "sizes":
        (offset,) = origin.node.statics["formulas"]
    if not isinstance(window, WindowFunction | ResizedWindow) or offset is None or 0 in shape:
        return None
    runs, steps = window.runs, window.steps
    grid = [math.prod(home.shape[axis] for axis in run.home) for run in runs]
    block = reshape(transpose(home, completed([axis for run in runs for axis in run.home], home.ndim)), grid)
    for place, run in reversed(list(enumerate(runs))):
        offset, start = divmod(offset, grid[place]) if place and offset != 0 else (0, offset)
        block = _along(block, place, start, [shape[axis] for axis in run.window], [steps[axis] for axis in run.window])
    order = completed([axis for run in runs for axis in run.window], len(shape))
    distinct = reshape(block, [shape[axis] if axis in steps else 1 for axis in order])
    return expand(untranspose(distinct, order), shape)


@rule("embedding")
def _embedding(call: Call, input: Value, weight: Value) -> Value:
    return take(weight, input, 0)


@rule("index_select", floats_only=False)
def _index_select(call: Call, input: Value, dim: int, index: Value) -> Value | None:
    return reshape(take(input, index, dim % input.ndim), call.shape) if input.ndim else None


@rule("gather", floats_only=False)
def _gather(call: Call, input: Value, dim: int, index: Value) -> Value | None:
    if not input.ndim or input.ndim != index.ndim:
        return None
    return call.graph.op("GatherElements", [input, cast(index, INT64)], call.shape, axis=dim)


@rule("index", floats_only=False)
def _index(call: Call, input: Value, indices: Sequence[Value | None]) -> Value | None:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if not given or not all(index.is_integer for index in given.values()):
        return None
    first, count = min(given), len(given)
    if count == 1:
        return take(input, given[first], first)
    batch = broadcast(*(index.shape for index in given.values()))
    places = stack([expand(cast(index, INT64), batch) for index in given.values()], len(batch))
    ordered = transpose(input, completed(list(given), input.ndim))
    picked = call.graph.op("GatherND", [ordered, places], (*batch, *ordered.shape[count:]))
    if max(given) - first >= count:  # Indices that lie apart put their axes first.
        return picked
    return untranspose(picked, completed(range(first, first + len(batch)), picked.ndim))


@rule("topk", floats_only=False)
def _topk(call: Call, input: Value, dim: int, largest: bool) -> list[Value] | None:
    return top(input, call.shape[dim], dim % input.ndim, largest) if input.ndim else None


@rule("sort", floats_only=False)
def _sort(call: Call, input: Value, dim: int, descending: bool) -> list[Value] | None:
    return _topk(call, input, dim, descending)
