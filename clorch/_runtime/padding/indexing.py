"""Rules for the primitives that take indices. An index is out of range by the true size, and padding writes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._runtime.ir.sizes import Size, capacities, capacity, is_symbolic
from clorch._runtime.padding.operands import Equation, Operand, chosen, fitted, fitted_along, positions, rule, taken
from clorch._runtime.system.deferred import jnp, lax

_UNPROMISED = {"unique_indices": False, "indices_are_sorted": False}


def _clamped(equation: Equation, start: Operand, last: Size) -> Any:
    return jnp.clip(start.buffer.astype(np.int64), 0, equation.value(last))


@rule("dynamic_slice")
def _dynamic_slice(equation: Equation, operand: Operand, *starts: Operand) -> Any:
    buffer = operand.buffer
    for axis, (size, count) in enumerate(zip(operand.shape, equation.shapes[0], strict=True)):
        if size != count:
            start = _clamped(equation, starts[axis], size - count)
            if is_symbolic(count):
                buffer = taken(buffer, axis, start + jnp.arange(capacity(count)))
            else:
                buffer = lax.dynamic_slice_in_dim(buffer, start, count, axis)
    return buffer


@rule("dynamic_update_slice")
def _dynamic_update(equation: Equation, operand: Operand, update: Operand, *given: Operand) -> Any:
    block, starts, is_written = update.buffer, [], []
    for axis, (size, count) in enumerate(zip(operand.shape, update.shape, strict=True)):
        start = _clamped(equation, given[axis], size - count)
        if is_symbolic(count) and count != size:
            places = positions(operand.buffer.shape, axis) - start
            is_written.append((places >= 0) & (places < equation.value(count)))
            block, start = taken(block, axis, places.reshape(-1)), np.int64(0)
        starts.append(start)
    for condition in is_written:
        block = chosen(condition, block, lax.dynamic_slice(operand.buffer, starts, block.shape))
    return lax.dynamic_update_slice(operand.buffer, block, starts)


def _prepared(
    equation: Equation, operand: Operand, indices: Operand, axes: Sequence[int], counts: Sequence[Size]
) -> tuple[Any, Any, Any]:
    """The buffer with room for whole slices, the indices in range by the true sizes, and whether each already was."""
    buffer = operand.buffer
    for axis, (size, count) in enumerate(zip(operand.shape, counts, strict=True)):
        if size != count and is_symbolic(count):
            buffer = fitted_along(buffer, axis, capacity(size) + capacity(count))
    lasts = jnp.array([equation.value(operand.shape[axis] - counts[axis]) for axis in axes], np.int64)
    given = indices.buffer.astype(np.int64)
    return buffer, jnp.clip(given, 0, lasts), ((given >= 0) & (given <= lasts)).all(-1, keepdims=True)


@rule("gather")
def _gather(equation: Equation, operand: Operand, indices: Operand) -> Any:
    params = equation.params
    axes, counts = params["dimension_numbers"].start_index_map, params["slice_sizes"]
    buffer, places, is_in_range = _prepared(equation, operand, indices, axes, counts)
    if params["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
        places = chosen(is_in_range, places, -1)
    return equation.bind(buffer, places, slice_sizes=capacities(counts), **_UNPROMISED)


@rule("scatter", "scatter-add", "scatter-max", "scatter-min", "scatter-mul", "scatter-sub")
def _scatter(equation: Equation, operand: Operand, indices: Operand, updates: Operand) -> Any:
    numbers, counts = equation.params["dimension_numbers"], [1] * len(operand.shape)
    single = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    windows = list(
        zip([axis for axis in range(len(counts)) if axis not in single], numbers.update_window_dims, strict=True)
    )
    for axis, own in windows:
        counts[axis] = updates.shape[own]
    # The padding of a slice that ends inside the operand would land on real elements.
    inside = [own for axis, own in windows if is_symbolic(counts[axis]) and counts[axis] != operand.shape[axis]]
    if inside and equation.primitive.name not in ("scatter-add", "scatter-sub"):
        raise NotImplementedError("Only a sum can take more elements")
    buffer, places, is_in_range = _prepared(equation, operand, indices, numbers.scatter_dims_to_operand_dims, counts)
    if equation.params["mode"] != lax.GatherScatterMode.CLIP:
        places = chosen(is_in_range, places, -1)
    places = chosen(equation.is_real(indices.shape, range(len(indices.shape) - 1)), places, -1)
    mode = lax.GatherScatterMode.FILL_OR_DROP
    written = equation.bind(buffer, places, equation.masked(updates, inside), mode=mode, **_UNPROMISED)
    return fitted(written, operand.buffer.shape)
