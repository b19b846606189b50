"""What is known of a tensor without its data. Both classes are interned, so they hash and compare by identity."""

from __future__ import annotations

import functools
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
        self.shape, self.dtype, self.device = shape, dtype, device
        self.ndim = len(shape)
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize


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
        "shape",
        "spec",
        "strides",
    )

    def __init__(self, spec: Spec, strides: Shape, flipped: bool) -> None:
        self.spec, self.strides, self.flipped = spec, strides, flipped
        self.shape, self.dtype, self.device = spec.shape, spec.dtype, spec.device
        self.contiguous = spec.size == 0 or is_packed(self.shape, strides, range(spec.ndim))
        natural = tuple(range(spec.ndim))
        self.order = natural if self.contiguous else tuple(sorted(natural, key=lambda dim: -strides[dim]))
        self.dense = not flipped and (self.contiguous or is_packed(self.shape, strides, self.order))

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


_specs: weakref.WeakValueDictionary[Any, Spec] = weakref.WeakValueDictionary()
_layouts: weakref.WeakValueDictionary[Any, Layout] = weakref.WeakValueDictionary()
_keep_recent = functools.lru_cache(8192)


@_keep_recent
def spec_of(shape: Shape, dtype: dtype, device: device) -> Spec:
    key = (shape, dtype, id(device))
    return _specs.get(key) or _specs.setdefault(key, Spec(tuple(shape), dtype, device))


@_keep_recent
def layout_of(spec: Spec, strides: Shape | None = None, flipped: bool = False) -> Layout:
    """The layout with these strides, or the contiguous one."""
    key = (spec, strides, flipped)
    found = _layouts.get(key)
    if found is None:
        made = layout_of(spec, packed_strides(spec.shape)) if strides is None else Layout(spec, strides, flipped)
        found = _layouts.setdefault(key, made)
    return found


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
