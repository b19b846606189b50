"""JAX's primitives that read or write at computed positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from clorch._runtime.ir.sizes import Size
from clorch.onnx._graph import INT64, NoForm, Value, cast, compare, expand, extreme, pointwise, where
from clorch.onnx._moving import (
    END,
    between,
    completed,
    concatenate,
    positions,
    replaced,
    reshape,
    sliced,
    take,
    transpose,
    untranspose,
)

_FIRST_OPSETS = {"none": 11, "add": 16, "mul": 16, "max": 18, "min": 18}


def _clamped(start: Value, most: Size) -> Value:
    if start.number() == 0:
        return cast(start, INT64)
    return extreme("Min", extreme("Max", cast(start, INT64), 0), start.graph.scalar(most))


def dynamic_slice(value: Value, *starts: Value, slice_sizes: Sequence[Size]) -> Value:
    for axis, (start, count) in enumerate(zip(starts, slice_sizes, strict=False)):
        value = sliced(value, axis, _clamped(start, value.shape[axis] - count), count)
    return value


def dynamic_update_slice(value: Value, update: Value, *starts: Value) -> Value:
    axis = next((axis for axis in range(value.ndim) if value.shape[axis] != update.shape[axis]), None)
    if axis is None:
        return update
    extent, count, graph = value.shape[axis], update.shape[axis], value.graph
    start = _clamped(starts[axis], extent - count)
    middle = dynamic_update_slice(sliced(value, axis, start, count), update, *starts)
    if (known := start.number()) is not None:
        before, after = sliced(value, axis, 0, known), sliced(value, axis, known + count, extent - known - count)
        return concatenate([before, middle, after], axis)
    before, after = between(value, axis, 0, start, None), between(value, axis, start + graph.scalar(count), END, None)
    return graph.op("Concat", [before, middle, after], value.shape, axis=axis)


class _Rows:
    """An operand as a table with a row for each position along the addressed axes, and the rows that are meant.

    `rows` has the indices' axes, and then one for each addressed axis of the operand.
    """

    def __init__(
        self, operand: Value, indices: Value, window: Sequence[Size], axes: Sequence[int], paired: Any
    ) -> None:
        graph, batch = operand.graph, indices.shape[:-1]
        addressed = sorted({*axes, *paired, *(axis for axis, n in enumerate(window) if n != operand.shape[axis])})
        self.order, self.batch, count = completed(addressed, operand.ndim), batch, len(addressed)
        self.ordered = transpose(operand, self.order)
        self.table = reshape(self.ordered, (math.prod(self.ordered.shape[:count]), *self.ordered.shape[count:]))
        rows, self.is_inside = graph.scalar(0), graph.constant(True)
        for place, axis in enumerate(addressed):
            position = positions(graph, window[axis], count - place - 1) if window[axis] != 1 else graph.scalar(0)
            if axis in paired:
                position = positions(graph, batch[paired[axis]], len(batch) - paired[axis] - 1 + count)
            elif axis in axes:
                column = sliced(indices, len(batch), axes.index(axis), 1)
                given = cast(reshape(column, (*batch, *[1] * count)), INT64)
                start = _clamped(given, operand.shape[axis] - window[axis])
                self.is_inside = pointwise("And", self.is_inside, compare("Equal", start, given))
                position += start
            rows = rows * graph.scalar(operand.shape[axis]) + position if place else position
        self.rows = expand(rows, (*batch, *[window[axis] for axis in addressed]))

    def arrangement(self, window_axes: Sequence[int], dropped: Sequence[int]) -> list[int]:
        """For each axis of the table's picked rows, but the dropped ones, the axis that JAX has it at."""
        kept = [axis for axis in range(len(self.order)) if axis not in dropped]
        batch = [axis for axis in range(len(self.batch) + len(kept)) if axis not in window_axes]
        return batch + [window_axes[kept.index(axis)] for axis in self.order if axis in kept]


def gather(
    operand: Value, indices: Value, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, fill_value: Any, **_: Any
) -> Value:
    numbers = dimension_numbers
    paired = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    found = _Rows(operand, indices, slice_sizes, numbers.start_index_map, paired)
    picked = take(found.table, found.rows, 0)
    if mode.name == "FILL_OR_DROP":
        spare = [1] * (picked.ndim - found.is_inside.ndim)
        picked = where(reshape(found.is_inside, (*found.is_inside.shape, *spare)), picked, fill_value)
    dropped = (*numbers.collapsed_slice_dims, *paired)
    shape = (*found.batch, *[slice_sizes[axis] for axis in found.order if axis not in dropped])
    return untranspose(reshape(picked, shape), found.arrangement(numbers.offset_dims, dropped))


def scatter(
    reduction: str, operand: Value, indices: Value, updates: Value, *, dimension_numbers: Any, mode: Any, **_: Any
) -> Value:
    numbers, graph = dimension_numbers, operand.graph
    if graph.opset < _FIRST_OPSETS[reduction]:
        raise NoForm(f"a scatter with {reduction} needs an opset_version of {_FIRST_OPSETS[reduction]} or more")
    paired = dict(zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True))
    dropped, spans = (*numbers.inserted_window_dims, *paired), iter(numbers.update_window_dims)
    window = [1 if axis in dropped else updates.shape[next(spans)] for axis in range(operand.ndim)]
    found = _Rows(operand, indices, window, numbers.scatter_dims_to_operand_dims, paired)
    table, rows, count = found.table, found.rows, found.table.shape[0]
    if mode.name == "FILL_OR_DROP":  # What lies outside goes to a spare row.
        table = concatenate([table, expand(graph.constant(0, table.dtype), replaced(table.shape, 0, 1))], 0)
        rows = where(found.is_inside, rows, graph.scalar(count))
    updates = transpose(updates, found.arrangement(numbers.update_window_dims, dropped))
    total = math.prod(rows.shape)
    rows, updates = reshape(rows, (total, 1)), reshape(updates, (total, *table.shape[1:]))
    if reduction == "none":
        written = graph.op("ScatterND", [table, rows, updates], table.shape)
    else:  # onnxruntime's ScatterND loses updates when threads meet at one row.
        rows = expand(reshape(rows, (total, *[1] * (table.ndim - 1))), updates.shape)
        written = graph.op("ScatterElements", [table, rows, updates], table.shape, axis=0, reduction=reduction)
    return untranspose(reshape(sliced(written, 0, 0, count), found.ordered.shape), found.order)
