"""`dot_general`, as one batched matrix product."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from clorch._runtime.host import blas
from clorch._runtime.host.primitives.registry import Equation, Function, rule, widened


def product_dtype(equation: Equation) -> np.dtype[Any]:
    """The dtype in which the equation's products are formed and added."""
    return np.result_type(*(widened(array.dtype) for array in (*equation.inputs, *equation.outputs)))


@rule("dot_general", widens=False)
def _dot_general(equation: Equation) -> Function:
    (left_summed, right_summed), (left_batch, right_batch) = equation.params["dimension_numbers"]
    left, right = equation.inputs
    left_free = [axis for axis in range(left.ndim) if axis not in (*left_summed, *left_batch)]
    right_free = [axis for axis in range(right.ndim) if axis not in (*right_summed, *right_batch)]
    dtype, shape = product_dtype(equation), equation.outputs[0].shape
    as_left = _as_matrices(left.shape, left_batch, left_free, left_summed, dtype)
    as_right = _as_matrices(right.shape, right_batch, right_summed, right_free, dtype)
    multiply: Function = blas.matmul if left_summed else np.multiply
    return lambda x, y: multiply(as_left(x), as_right(y)).reshape(shape)


def _as_matrices(shape: tuple[int, ...], batch: Any, rows: Any, columns: Any, dtype: np.dtype[Any]) -> Function:
    order = (*batch, *rows, *columns)
    merged = [math.prod(shape[axis] for axis in axes) for axes in (rows, columns)]
    stacked = (*(shape[axis] for axis in batch), *merged)
    return lambda x: blas.readable(x.astype(dtype, copy=False).transpose(order).reshape(stacked))
