"""An accelerator's array in a larger buffer, as a program for sizes that change leaves it."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._runtime.ir.layout import Shape


class Padded:
    """The array is the first elements along each axis of `buffer`. Reading it on the host compiles nothing."""

    __slots__ = ("buffer", "shape")

    def __init__(self, buffer: Any, shape: Shape) -> None:
        self.buffer, self.shape = buffer, shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(np.asarray(self.buffer)[_corner(self.shape)], dtype)

    def block_until_ready(self) -> Padded:
        self.buffer.block_until_ready()
        return self

    def exact(self) -> Any:
        """JAX compiles this for each shape."""
        return self.buffer[_corner(self.shape)]


def _corner(shape: Shape) -> tuple[slice, ...]:
    return tuple(map(slice, shape))


def on_host(array: np.ndarray[Any, Any], capacities: Shape) -> np.ndarray[Any, Any]:
    """The padding is NaN or 1, so that a program that let it through would not seem to work."""
    buffer = np.full(capacities, 1 if array.dtype.kind in "biu" else np.nan, array.dtype)
    buffer[_corner(array.shape)] = array
    return buffer
