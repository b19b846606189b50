"""NumPy forms of the ONNX operators that are worth computing at export, when all their operands are constants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def _quotient(left: Array, right: Array) -> Any:
    return (left - np.fmod(left, right)) // right if left.dtype.kind in "iu" else left / right


def _reshaped(array: Array, shape: Array) -> Array:
    return array.reshape([size or array.shape[axis] for axis, size in enumerate(shape)])


def _sliced(array: Array, starts: Array, ends: Array, axes: Array, steps: Array) -> Array:
    return array[(slice(None),) * axes.item() + (slice(starts.item(), ends.item(), steps.item()),)]


# These make nothing larger, so they apply to weights too.
MOVEMENTS: dict[str, Callable[..., Any]] = {
    "Concat": lambda *arrays, axis: np.concatenate(arrays, axis),
    "Reshape": _reshaped,
    "Slice": _sliced,
    "Transpose": lambda array, perm: array.transpose(perm),
}

FORMS: dict[str, Callable[..., Any]] = MOVEMENTS | {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda array, to: array,
    "Div": _quotient,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Range": np.arange,
    "Sign": np.sign,
    "Sub": np.subtract,
    "Where": np.where,
    "Xor": np.logical_xor,
}
