"""Copies, sums and products of NumPy arrays, in compiled loops. Floats are float32, or bfloat16 where that is said."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from clorch._runtime.loops.library import loops
from clorch._runtime.system.deferred import jax

FLOAT32 = np.dtype(np.float32)
MOST_AXES = 12

_empty, _ndarray = np.empty, np.ndarray


def suits(array: Any) -> bool:
    return type(array) is _ndarray and array.dtype == FLOAT32 and loops is not None and array.ndim <= MOST_AXES


def empty(shape: Sequence[int]) -> Any:
    return _empty(shape, FLOAT32)


def contiguous(array: Any) -> Any:
    """Of any dtype."""
    if array.flags.c_contiguous:
        return array
    if not suits(array):
        return np.ascontiguousarray(array)
    result = _empty(array.shape, FLOAT32)
    loops.copy(result, array)
    return result


def channels_last(array: Any) -> Any:
    """A contiguous (batch, *space, channel) array from a (batch, channel, *space) one, which often lies so already."""
    return contiguous(array.transpose(0, *range(2, array.ndim), 1))


def channels_first(array: Any) -> Any:
    return array.transpose(0, array.ndim - 1, *range(1, array.ndim - 1))


def converted(array: Any, dtype: Any) -> Any:
    """Between float32 and bfloat16."""
    if array.dtype == dtype:
        return array
    result = np.empty_like(array, dtype)
    loops.copy(result, array)
    return result


def place_for(array: Any, spare: Container[int]) -> Any:
    """Where the contiguous result that replaces `array` goes."""
    return array if id(array) in spare and array.flags.c_contiguous else _empty(array.shape, FLOAT32)


def column_totals(
    array: Any, shape: Sequence[int], centre: Any = None, times: Any = None, squares: bool = False
) -> Any:
    """The sum of `array - centre`, times `times` or itself, over the axes before those that `shape` covers."""
    totals = _empty(shape, FLOAT32)
    loops.total_columns(totals, array, centre, times, squares, None, None)
    return totals


def row_totals(array: Any, keepdims: bool, divisor: int = 1) -> Any:
    totals = _empty(array.shape[:-1] + (1,) * bool(keepdims), FLOAT32)
    loops.total_rows(array, totals, divisor)
    return totals


def leading_totals(array: Any, axes: Sequence[int]) -> Any:
    """The sum over `axes`, or None unless those lie outermost in memory and leave more than one element."""
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    shape = [array.shape[axis] for axis in kept]
    arranged = array.transpose(*axes, *kept)
    return column_totals(arranged, shape) if arranged.flags.c_contiguous and math.prod(shape) > 1 else None


def product(left: Any, right: Any, bias: Any = None) -> Any:
    """`left @ right + bias`, where `bias` is a row. `left` may be a vector if `right` is 2-D. It takes bfloat16."""
    if right.ndim == 2:
        shape, batch_rank = left.shape[:-1] + right.shape[1:], 0
    else:
        batch = left.shape[:-2]
        if batch != right.shape[:-2]:
            batch = np.broadcast_shapes(batch, right.shape[:-2])
            left, right = left[(None,) * (len(batch) + 2 - left.ndim)], right[(None,) * (len(batch) + 2 - right.ndim)]
        shape, batch_rank = (*batch, left.shape[-2], right.shape[-1]), len(batch)
    result = _empty(shape, FLOAT32)
    loops.multiply(result, left, right, bias, batch_rank, 1)
    return result if left.dtype is FLOAT32 else converted(result, left.dtype)


def outer_products(left: Any, right: Any) -> Any:
    """The sum of those of the vectors along the last axes. It takes bfloat16."""
    result, rank = _empty((left.shape[-1], right.shape[-1]), FLOAT32), left.ndim - 1
    loops.multiply(result, left.transpose(rank, *range(rank)), right, None, 0, rank)
    return result if left.dtype is FLOAT32 else converted(result, left.dtype)


def called_by_xla(name: str, operands: Sequence[Any], shapes: Sequence[Sequence[int]]) -> Sequence[Any]:
    """Trace a call of one of `IN_PROGRAMS`, whose arguments are these operands and then float32 results."""
    arrays = [
        np.zeros(0, np.uint8) if each is None else each if hasattr(each, "shape") else np.float32(each)
        for each in operands
    ]
    results = [jax.ShapeDtypeStruct(shape, FLOAT32) for shape in shapes]
    found: Sequence[Any] = jax.ffi.ffi_call(f"clorch_{name}", results, vmap_method="sequential")(*arrays)
    return found
