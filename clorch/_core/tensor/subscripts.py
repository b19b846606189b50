"""The view that the ints, slices and Nones of a subscript select."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import if_tensor
from clorch._core.tensor.views import ThroughZeros, make_view
from clorch._runtime.ir import dtypes

MASKS = (dtypes.bool, dtypes.uint8)


def plain_view(input: Tensor, key: Any) -> Tensor | None:
    """`input[key]`, or None if the key holds anything but ints, slices, None and `...`."""
    items = key if type(key) is tuple else (key,)
    for item in items:
        if type(item) is not int and type(item) is not slice and item is not None and item is not ...:
            return None
    return selected(input, items, [])


def dims_taken(item: Any) -> int:
    tensor = if_tensor(item)
    if tensor is not None:
        return tensor._layout.spec.ndim if tensor._layout.dtype in MASKS else 1
    return 0 if item is None or item is ... else 1


def selected(input: Tensor, items: Sequence[Any], indices: list[Tensor | None]) -> Tensor:
    """The view. If any item is a tensor, `indices` gains an index or None for each of the view's leading dimensions."""
    old_shape, old_strides = input._layout.shape, input._layout.strides
    unnamed = len(old_shape)
    for item in items:
        unnamed -= dims_taken(item)
    if unnamed < 0:
        hint = "" if old_shape else ". Read a 0-dim tensor with `item()`"
        raise IndexError(f"too many indices for a {len(old_shape)}D tensor{hint}")
    shape: list[int] = []
    strides: list[int] = []
    offset, dim, indexed, node = input._offset, 0, 0, "AliasBackward0"
    for item in items:
        if type(item) is int:
            size = old_shape[dim]
            if not -size <= item < size:
                raise IndexError(f"index {item} is out of bounds: dimension {dim} has size {size}")
            offset += item % size * old_strides[dim]
            dim, node = dim + 1, "SelectBackward0"
        elif type(item) is slice:
            if item.step is not None and item.step <= 0:
                raise ValueError("A slice needs a positive step. To reverse a tensor, use flip()")
            start, stop, step = item.indices(old_shape[dim])
            offset += start * old_strides[dim]
            shape.append(max((stop - start + step - 1) // step, 0))
            strides.append(step * old_strides[dim])
            dim, node = dim + 1, "SliceBackward0"
        else:
            if if_tensor(item) is not None:
                indices += [None] * (len(shape) - indexed) + [item if dims_taken(item) else item.unsqueeze(0)]
                indexed = len(shape) + max(dims_taken(item), 1)
            count = unnamed if item is ... else dims_taken(item)
            if item is ...:
                unnamed = 0
            elif count == 0:
                shape.append(1)
                strides.append(old_shape[dim] * old_strides[dim] if dim < len(old_shape) else 1)
                node = "UnsqueezeBackward0"
            shape += old_shape[dim : dim + count]
            strides += old_strides[dim : dim + count]
            dim += count
    layout = input._layout.restrided(tuple(shape) + old_shape[dim:], tuple(strides) + old_strides[dim:])
    if indices and layout is input._layout:
        return input
    backward: Any = ThroughZeros(input, _again, (items,)) if input._requires_grad or input._base is not None else None
    return make_view(input, layout, offset, node, backward)


def _again(whole: Tensor, items: Sequence[Any]) -> Tensor:
    return selected(whole, items, [])
