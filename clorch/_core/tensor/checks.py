"""Argument checks that many ops share, raising what PyTorch raises."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from clorch._runtime.ir.layout import Shape

_MOST_DIMS = 64


def integer(given: Any, name: str) -> int:
    if type(given) is int:
        return given
    if not isinstance(given, bool):
        try:
            return operator.index(given)
        except TypeError:
            pass
    raise TypeError(f"argument '{name}' must be int, not {type(given).__name__}")


def wrap_dim(dim: Any, ndim: int) -> int:
    """`dim` counted from the front. A 0-d tensor accepts 0 and -1."""
    count = ndim or 1
    index = dim if type(dim) is int else integer(dim, "dim")
    if not -count <= index < count:
        raise IndexError(f"Dimension out of range: {index} is not between {-count} and {count - 1}")
    return index % count


def wrap_dims(dims: Any, ndim: int) -> Shape:
    """One dimension or several, each counted from the front."""
    wrapped = tuple([wrap_dim(dim, ndim) for dim in (dims if isinstance(dims, (tuple, list)) else (dims,))])
    for dim in wrapped:
        if wrapped.count(dim) > 1:
            raise RuntimeError(f"dim {dim} is listed more than once")
    return wrapped


def reduced_axes(dims: Any, ndim: int) -> Shape:
    """The axes that a reduction's `dim` names. None and an empty list name them all."""
    if ndim > _MOST_DIMS:
        raise RuntimeError(f"A tensor can have at most {_MOST_DIMS} dims here, but this one has {ndim}")
    wrapped = () if dims is None else wrap_dims(dims, ndim)
    return wrapped if wrapped and ndim else tuple(range(ndim))


def sizes(given: Sequence[Any], name: str = "size") -> Shape:
    """Integers that were passed either one by one or as one sequence."""
    if len(given) == 1 and isinstance(given[0], (tuple, list, range)):
        given = given[0]
    return tuple([size if type(size) is int else integer(size, name) for size in given])


def new_shape(given: Sequence[Any]) -> Shape:
    shape = sizes(given)
    for size in shape:
        if size < 0:
            raise RuntimeError(f"The shape {list(shape)} has a negative dimension, {size}")
    return shape


def per_dim(given: Any, count: int, name: str) -> Shape:
    """An int or a sequence, such as a stride, as `count` ints."""
    values = sizes((given,), name)
    if len(values) not in (1, count):
        raise RuntimeError(f"expected {name} to be a single integer or {count} integers, but got {name}={list(values)}")
    return values * count if len(values) == 1 else values


def broadcast(*shapes: Sequence[int]) -> Shape:
    return broadcast_all(shapes)


def broadcast_all(shapes: Sequence[Sequence[int]]) -> Shape:
    result: list[int] = []
    for shape in shapes:
        while len(result) < len(shape):
            result.insert(0, 1)
        for dim in reversed(range(len(result) - len(shape), len(result))):
            size = shape[dim - len(result)]
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                raise RuntimeError(
                    f"Cannot broadcast sizes {result[dim]} and {size} at non-singleton dimension "
                    f"{dim}: they must be equal, or one of them 1"
                )
    return tuple(result)


def require_broadcastable_to(shape: Sequence[int], target: Sequence[int]) -> None:
    if broadcast(target, shape) != tuple(target):
        raise RuntimeError(
            f"Cannot write a result that broadcasts to {list(broadcast(target, shape))} "
            f"into a tensor of shape {list(target)}"
        )


def require_addressable(shape: Sequence[int], itemsize: int) -> None:
    """A contiguous tensor's bytes and strides must each be countable in int64."""
    stride = math.prod([max(size, 1) for size in shape[1:]])
    if stride >= 1 << 63 or math.prod(shape) * itemsize >= 1 << 63:
        raise RuntimeError(f"The size or the strides of shape {list(shape)} overflow int64")
