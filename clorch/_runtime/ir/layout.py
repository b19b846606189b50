"""What is known of a tensor without its data. Both classes are interned, so they hash and compare by identity."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

from clorch._runtime.ir.devices import device
from clorch._runtime.ir.dtypes import dtype

Shape = tuple[int, ...]


class Spec:
    """The type of a value: shape, dtype and device."""

    __slots__ = ("__weakref__", "device", "dtype", "nbytes", "ndim", "shape", "size")

    def __init__(self, shape: Shape, dtype: dtype, device: device) -> None:
        if dtype._refusal:
            raise NotImplementedError(dtype._refusal)
        self.shape, self.dtype, self.device = shape, dtype, device
        self.ndim = len(shape)
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    def __repr__(self) -> str:
        return f"{self.dtype._name}{list(self.shape)}"


class Layout:
    """A spec with strides. `order` lists the dimensions from the outermost in memory to the innermost.

    The elements of a `flipped` window are the conjugates of those in memory, or their negatives if they are real.
    A `dense` layout is one that a storage may have: it is not flipped, and has no gaps or overlaps.
    """

    __slots__ = (
        "__weakref__",
        "contiguous",
        "dense",
        "device",
        "dtype",
        "flipped",
        "order",
        "public_shape",
        "shape",
        "spec",
        "strides",
    )

    def __init__(self, spec: Spec, strides: Shape, flipped: bool) -> None:
        self.spec, self.strides, self.flipped = spec, strides, flipped
        self.shape, self.dtype, self.device = spec.shape, spec.dtype, spec.device
        self.order = tuple(range(spec.ndim))
        self.contiguous = spec.size == 0 or is_packed(self.shape, strides, self.order)
        if not self.contiguous:
            self.order = tuple(sorted(self.order, key=strides.__getitem__, reverse=True))
        self.dense = not flipped and (self.contiguous or is_packed(self.shape, strides, self.order))
        # What `Tensor.shape` gives, once that has been asked for.
        self.public_shape: Any = None

    @property
    def span(self) -> int:
        """How many elements of storage lie between the first element and the last, both included."""
        if self.spec.size == 0:
            return 0
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def is_expanded(self) -> bool:
        return not self.dense and any(
            size > 1 and not step for size, step in zip(self.shape, self.strides, strict=True)
        )

    def with_flip(self, flipped: bool) -> Layout:
        return layout_of(self.spec, self.strides, flipped)

    def restrided(self, shape: Sequence[int], strides: Sequence[int]) -> Layout:
        return layout_of(spec_of(tuple(shape), self.dtype, self.device), tuple(strides))


_alive: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
# This is faster to search, and keeps alive what the next step will need again.
_recent: dict[Any, Any] = {}
_MOST_RECENT = 1 << 14


def _interned(key: tuple[Any, ...], made: Any) -> Any:
    if len(_recent) >= _MOST_RECENT:
        _recent.clear()
    # Threads that race agree here, since a plain dict's `setdefault` is one step.
    found = _alive[key] = _recent.setdefault(key, _alive.get(key) or made)
    return found


def spec_of(shape: Shape, dtype: dtype, device: device) -> Spec:
    key = (shape, dtype, id(device))
    found: Spec = _recent.get(key) or _interned(key, Spec(tuple(shape), dtype, device))
    return found


def layout_of(spec: Spec, strides: Shape | None = None, flipped: bool = False) -> Layout:
    """The layout with these strides, or the contiguous one."""
    key = (spec, strides, flipped)
    found: Layout | None = _recent.get(key)
    if found is None and strides is None:
        found = _recent[key] = layout_of(spec, packed_strides(spec.shape))
    return found or _interned(key, Layout(spec, tuple(strides or ()), flipped))


def packed_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides that leave no gaps, with the dimensions lying in memory in `order`."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


def is_packed(shape: Shape, strides: Shape, order: Sequence[int]) -> bool:
    step = 1
    for dim in reversed(order):
        if shape[dim] != 1 and strides[dim] != step:
            return False
        step *= shape[dim]
    return True
