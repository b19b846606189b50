"""Reductions and cumulative operations along whole axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from clorch._runtime.host.primitives.registry import (
    Equation,
    Function,
    identity_of,
    rule,
    translate_elementwise,
    widened,
)

_REDUCERS: dict[str, np.ufunc] = {
    "reduce_and": np.bitwise_and,
    "reduce_max": np.maximum,
    "reduce_min": np.minimum,
    "reduce_or": np.bitwise_or,
    "reduce_prod": np.multiply,
    "reduce_xor": np.bitwise_xor,
}
_ACCUMULATORS: dict[str, np.ufunc] = {
    "cumlogsumexp": np.logaddexp,
    "cummax": np.maximum,
    "cummin": np.minimum,
    "cumprod": np.multiply,
    "cumsum": np.add,
}

# Adding more terms than this one after another, in single precision, is visibly worse than XLA's tree of additions.
_LONGEST_RUNNING_SUM = 256


@rule(*_REDUCERS)
def _reduce(equation: Equation) -> Function:
    ufunc, axes = _REDUCERS[equation.name], tuple(equation.params["axes"])
    identity = identity_of(ufunc, equation.inputs[0].dtype)
    return lambda x: ufunc.reduce(x, axes, x.dtype, initial=identity)


@rule("reduce_sum")
def _sum(equation: Equation) -> Function:
    operand, axes = equation.inputs[0], tuple(sorted(equation.params["axes"]))
    if math.prod(operand.shape[axis] for axis in axes) <= _LONGEST_RUNNING_SUM:
        return lambda x: np.add.reduce(x, axes, x.dtype)
    trailing = tuple(axis for position, axis in enumerate(axes) if len(axes) - position == operand.ndim - axis)
    outer = [axis for axis in axes if axis not in trailing]
    precise, shape = _accumulator(operand.dtype), equation.outputs[0].shape

    def staged_sum(x: Any) -> Any:
        # NumPy adds pairwise only along contiguous memory. Elsewhere, one axis at a time keeps the runs short.
        for axis in outer:
            x = np.add.reduce(x, axis, precise if x.shape[axis] > _LONGEST_RUNNING_SUM else x.dtype, keepdims=True)
        if trailing:
            x = np.add.reduce(x, trailing, x.dtype if x.flags.c_contiguous else precise)
        return x.reshape(shape)

    return staged_sum


def _accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    dtype = widened(dtype)
    return np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype


@rule(*_ACCUMULATORS)
def _accumulate(equation: Equation) -> Function | None:
    ufunc, operand, axis = _ACCUMULATORS[equation.name], equation.inputs[0], equation.params["axis"]
    if ufunc is np.logaddexp and operand.dtype.kind == "c":
        return None
    is_long_sum = ufunc in (np.add, np.logaddexp) and operand.shape[axis] > _LONGEST_RUNNING_SUM
    dtype = _accumulator(operand.dtype) if is_long_sum else widened(operand.dtype)
    if equation.params["reverse"]:
        return lambda x: np.flip(ufunc.accumulate(np.flip(x, axis), axis, dtype), axis)
    return lambda x: ufunc.accumulate(x, axis, dtype)


@rule("reduce", widens=False)
def _reduce_by_jaxpr(equation: Equation) -> Function | None:
    combine = translate_elementwise(equation, equation.params["jaxpr"])
    if combine is None:
        return None
    count, shape, axes = len(equation.outputs), equation.outputs[0].shape, sorted(equation.params["dimensions"])
    length = math.prod(equation.inputs[0].shape[axis] for axis in axes)

    def reduce(*arrays: Any) -> list[Any]:
        rows = [np.moveaxis(x, axes, range(len(axes))).reshape(length, *shape) for x in arrays[:count]]
        totals = arrays[count:]
        # Combining neighbours keeps the elements in order, and takes a logarithmic number of steps.
        while remaining := len(rows[0]):
            if remaining % 2:
                totals = combine(*totals, *(row[0, ...] for row in rows))
                rows = [row[1:] for row in rows]
            combined = combine(*(row[::2] for row in rows), *(row[1::2] for row in rows))
            rows = [np.broadcast_to(row, (remaining // 2, *shape)) for row in combined]
        return [np.broadcast_to(total, shape) for total in totals]

    return reduce
