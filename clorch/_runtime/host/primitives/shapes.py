"""Primitives that move elements without changing them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._runtime.host.primitives.registry import Equation, Function, rule


@rule("broadcast_in_dim", widens=False)
def _broadcast(equation: Equation) -> Function:
    shape, dimensions = equation.outputs[0].shape, equation.params["broadcast_dimensions"]
    sizes = dict(zip(dimensions, equation.inputs[0].shape, strict=True))
    aligned = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    order = np.argsort(dimensions).tolist()
    if aligned == shape:
        return lambda x: x.transpose(order).reshape(shape)
    return lambda x: np.broadcast_to(x.transpose(order).reshape(aligned), shape)


@rule("reshape", widens=False)
def _reshape(equation: Equation) -> Function:
    shape, order = equation.outputs[0].shape, equation.params["dimensions"]
    if order is None:
        return lambda x: x.reshape(shape)
    return lambda x: x.transpose(order).reshape(shape)


@rule("squeeze", widens=False)
def _squeeze(equation: Equation) -> Function:
    shape = equation.outputs[0].shape
    return lambda x: x.reshape(shape)


@rule("transpose", widens=False)
def _transpose(equation: Equation) -> Function:
    permutation = equation.params["permutation"]
    return lambda x: x.transpose(permutation)


@rule("rev", widens=False)
def _reverse(equation: Equation) -> Function:
    reversed_axes = equation.params["dimensions"]
    index = tuple(slice(None, None, -1 if axis in reversed_axes else 1) for axis in range(equation.inputs[0].ndim))
    return lambda x: x[index]


@rule("slice", widens=False)
def _slice(equation: Equation) -> Function:
    starts, limits = equation.params["start_indices"], equation.params["limit_indices"]
    index = tuple(map(slice, starts, limits, equation.params["strides"] or [1] * len(starts)))
    return lambda x: x[index]


@rule("dynamic_slice", widens=False)
def _dynamic_slice(equation: Equation) -> Function:
    sizes = equation.outputs[0].shape
    return lambda x, *starts: x[_clamped_window(x.shape, starts, sizes)]


@rule("dynamic_update_slice", widens=False)
def _dynamic_update_slice(equation: Equation) -> Function:
    def update_slice(x: Any, update: Any, *starts: Any) -> Any:
        result = x.copy()
        result[_clamped_window(x.shape, starts, update.shape)] = update
        return result

    return update_slice


def _clamped_window(shape: Sequence[int], starts: Sequence[Any], sizes: Sequence[int]) -> tuple[slice, ...]:
    window = []
    for extent, start, size in zip(shape, starts, sizes, strict=True):
        first = min(max(int(start), 0), extent - size)
        window.append(slice(first, first + size))
    return tuple(window)


@rule("pad", widens=False)
def _pad(equation: Equation) -> Function:
    return padder(equation.inputs[0].shape, equation.params["padding_config"])


def padder(shape: Sequence[int], config: Sequence[tuple[int, int, int]]) -> Function:
    """A function of an array and a fill value. `config` has each axis's low, high and interior padding."""
    if not any(map(any, config)):
        return lambda x, fill: x
    padded_shape, sources, targets = [], [], []
    for size, (low, high, interior) in zip(shape, config, strict=True):
        step = interior + 1
        extent = low + high + max((size - 1) * step + 1, 0)
        # Negative padding cuts elements off either end.
        first = max(-(low // step), 0)
        count = max(min(size, -((low - extent) // step)) - first, 0)
        padded_shape.append(extent)
        sources.append(slice(first, first + count))
        targets.append(slice(low + first * step, low + (first + count) * step, step))
    source, target = tuple(sources), tuple(targets)

    def pad(x: Any, fill: Any) -> Any:
        result = np.full(padded_shape, fill, x.dtype)
        result[target] = x[source]
        return result

    return pad


@rule("concatenate", widens=False)
def _concatenate(equation: Equation) -> Function:
    axis = equation.params["dimension"]
    return lambda *arrays: np.concatenate(arrays, axis)


@rule("split", widens=False)
def _split(equation: Equation) -> Function:
    leading = (slice(None),) * equation.params["axis"]
    bounds = itertools.accumulate(equation.params["sizes"], initial=0)
    indices = [(*leading, slice(start, stop)) for start, stop in itertools.pairwise(bounds)]
    return lambda x: [x[index] for index in indices]


@rule("stack", widens=False)
def _stack(equation: Equation) -> Function:
    axis = equation.params["axis"]
    return lambda *arrays: np.stack(arrays, axis)


@rule("unstack", widens=False)
def _unstack(equation: Equation) -> Function:
    axis = equation.params["axis"]
    return lambda x: list(np.moveaxis(x, axis, 0))


@rule("tile", widens=False)
def _tile(equation: Equation) -> Function:
    repetitions = equation.params["reps"]
    return lambda x: np.tile(x, repetitions)


@rule("iota")
def _iota(equation: Equation) -> Function:
    shape, dtype, axis = equation.outputs[0].shape, equation.outputs[0].dtype, equation.params["dimension"]
    aligned = (shape[axis],) + (1,) * (len(shape) - axis - 1)
    return lambda: np.broadcast_to(np.arange(shape[axis]).astype(dtype, copy=False).reshape(aligned), shape)


@rule("empty", "empty2")
def _empty(equation: Equation) -> Function:
    output = equation.outputs[0]
    return lambda: np.zeros(output.shape, output.dtype)


@rule("optimization_barrier", "device_put", widens=False)
def _unchanged(equation: Equation) -> Function:
    return lambda *arrays: arrays
