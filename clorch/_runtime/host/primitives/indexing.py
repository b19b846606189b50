"""`gather` and the scatters, in their general form.

Both address windows of an operand. Each position in the indices' batch gives a window's start along some of the
operand's axes: read from the index vector, or equal to the position itself along a batching axis.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from clorch._runtime.host.primitives.registry import Equation, Function, rule

_COMBINERS: dict[str, np.ufunc] = {
    "scatter-add": np.add,
    "scatter-max": np.maximum,
    "scatter-min": np.minimum,
    "scatter-mul": np.multiply,
    "scatter-sub": np.subtract,
}
_MODES = ("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS")


class _Addressing:
    """`axes` are the operand's axes along which windows move, and `kept` those that a window keeps in its shape."""

    def __init__(self, equation: Equation, sizes: Sequence[int]) -> None:
        operand, indices = equation.inputs[:2]
        _, dropped, indexed, batching, self._index_batching = equation.params["dimension_numbers"]
        self.batch_shape = indices.shape[:-1]
        self.axes = (*indexed, *batching)
        self.kept = [axis for axis in range(operand.ndim) if axis not in (*dropped, *batching)]
        self._last_starts = np.array([operand.shape[axis] - sizes[axis] for axis in indexed], np.int64)

    def starts(self, indices: Any) -> list[Any]:
        """For each of `axes` an array of starts, moved so that every window lies inside the operand."""
        clamped = np.minimum(np.maximum(_as_int64(indices), 0), self._last_starts)
        positions = np.indices(self.batch_shape, sparse=True) if self._index_batching else ()
        return [*np.moveaxis(clamped, -1, 0), *(positions[axis] for axis in self._index_batching)]

    def inside(self, indices: Any) -> Any:
        indices = _as_int64(indices)
        return ((indices >= 0) & (indices <= self._last_starts)).all(-1)


def _as_int64(indices: Any) -> Any:
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, np.iinfo(np.int64).max)
    return indices.astype(np.int64, copy=False)


def _batch_then_window(rank: int, window_axes: Sequence[int]) -> list[int]:
    return [*(axis for axis in range(rank) if axis not in window_axes), *window_axes]


@rule("gather", widens=False)
def _gather(equation: Equation) -> Function | None:
    params, operand = equation.params, equation.inputs[0]
    if params["mode"].name not in _MODES or 0 in operand.shape:
        return None
    sizes = params["slice_sizes"]
    addressing = _Addressing(equation, sizes)
    window_shape = [sizes[axis] for axis in addressing.kept]
    view_shape = [operand.shape[axis] - sizes[axis] + 1 for axis in addressing.axes] + window_shape
    view_axes = (*addressing.axes, *addressing.kept)
    order = np.argsort(_batch_then_window(equation.outputs[0].ndim, params["dimension_numbers"].offset_dims)).tolist()
    fills = params["mode"].name == "FILL_OR_DROP"

    def gather(x: Any, indices: Any) -> Any:
        # `as_strided` does not know every dtype, but it does know raw bytes.
        raw = x.view(f"V{x.itemsize}") if x.dtype.isbuiltin != 1 else x
        windows = as_strided(raw, view_shape, [x.strides[axis] for axis in view_axes], writeable=False).view(x.dtype)
        result = np.broadcast_to(windows[(*addressing.starts(indices), ...)], (*addressing.batch_shape, *window_shape))
        if fills and not (inside := addressing.inside(indices)).all():
            result = result.copy()
            result[~inside] = params["fill_value"]
        return result.transpose(order)

    return gather


@rule("scatter", *_COMBINERS, widens=False)
def _scatter(equation: Equation) -> Function | None:
    params, (operand, _, updates) = equation.params, equation.inputs
    combiner = _COMBINERS.get(equation.name)
    if params["mode"].name not in _MODES or (combiner is None and params["update_jaxpr"] is not None):
        return None
    window_axes, inserted, _, batching, _ = params["dimension_numbers"]
    window_shape = [updates.shape[axis] for axis in window_axes]
    extents = iter(window_shape)
    sizes = [1 if axis in (*inserted, *batching) else next(extents) for axis in range(operand.ndim)]
    addressing = _Addressing(equation, sizes)
    steps = [math.prod(operand.shape[axis + 1 :]) for axis in range(operand.ndim)]
    order = _batch_then_window(updates.ndim, window_axes)
    matrix_shape = (math.prod(addressing.batch_shape), math.prod(window_shape))
    drops = params["mode"].name != "CLIP"

    def flat_offsets(shape: Sequence[int], axes: Sequence[int], coordinates: Sequence[Any]) -> Any:
        offsets = np.zeros(shape, np.int64)
        for axis, coordinate in zip(axes, coordinates, strict=True):
            offsets += coordinate * steps[axis]
        return offsets.ravel()

    def scatter(x: Any, indices: Any, values: Any) -> Any:
        starts = flat_offsets(addressing.batch_shape, addressing.axes, addressing.starts(indices))
        within = flat_offsets(window_shape, addressing.kept, np.indices(window_shape, sparse=True))
        values = values.transpose(order).reshape(matrix_shape)
        if drops and not (inside := addressing.inside(indices).ravel()).all():
            starts, values = starts[inside], values[inside]
        # `ufunc.at` is only fast in one dimension.
        result, targets = x.flatten(), (starts[:, None] + within).ravel()
        if combiner is None:
            result[targets] = values.ravel()
        else:
            combiner.at(result, targets, values.ravel())
        return result.reshape(x.shape)

    return scatter
