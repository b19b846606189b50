"""Joins and splits tensors over a group, in one collective for each dtype. Parts are padded to one size on the way."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch._runtime.ir.layout import Shape
from clorch.distributed import _programs
from clorch.distributed._groups import ProcessGroup


def _longest(size: int, count: int) -> int:
    return -(-size // count)


def own_range(size: int, count: int, index: int) -> tuple[int, int]:
    """Where part `index` of `count` starts, and its length."""
    start = min(index * _longest(size, count), size)
    return start, min(_longest(size, count), size - start)


def _padded(tensor: Tensor, dim: int, length: int) -> Tensor:
    """`dim` comes first, and is filled up with zeros."""
    moved: Tensor = tensor.movedim(dim, 0) if dim else tensor
    if len(moved) < length:
        moved = cat([moved, moved.new_zeros(length - len(moved), *moved.shape[1:])])
    return moved


def _unpadded(elements: Tensor, shape: Shape, dim: int, padded_length: int, length: int) -> Tensor:
    rows = elements.reshape(padded_length, *shape[:dim], *shape[dim + 1 :])[:length]
    restored: Tensor = rows.movedim(0, dim) if dim else rows
    return restored


def _width(shape: Shape, dim: int, count: int) -> int:
    return _longest(shape[dim], count) * math.prod(shape[:dim] + shape[dim + 1 :])


def _alike(tensors: Sequence[Tensor]) -> Iterator[list[int]]:
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
        yield [index for index, tensor in enumerate(tensors) if tensor.dtype is dtype]


def _run(group: ProcessGroup, purpose: str, body: _programs.Body, vector: Tensor, *settings: str) -> Tensor:
    if group.size() == 1 or not len(vector):
        return vector
    meeting = group._meet(f"{purpose}, {len(vector)} {vector.dtype}", vector.device)
    return meeting.run(body, vector, *settings)[0]


def gathered(
    group: ProcessGroup, purpose: str, parts: Sequence[Tensor], shapes: Sequence[Shape], dims: Sequence[int]
) -> list[Tensor]:
    """The whole tensors of the given shapes, which the ranks' parts make up along `dims`."""
    count, wholes = group.size(), list(parts)
    lengths = [_longest(shape[dim], count) for shape, dim in zip(shapes, dims, strict=True)]
    for chosen in _alike(parts):
        vector = cat([_padded(parts[i], dims[i], lengths[i]).flatten() for i in chosen])
        rows = _run(group, purpose, _programs.all_gather, vector).view(count, len(vector))
        columns = rows.split([_width(shapes[i], dims[i], count) for i in chosen], 1)
        for i, elements in zip(chosen, columns, strict=True):
            wholes[i] = _unpadded(elements, shapes[i], dims[i], count * lengths[i], shapes[i][dims[i]])
    return wholes


def summed_parts(group: ProcessGroup, purpose: str, wholes: Sequence[Tensor], dims: Sequence[int]) -> list[Tensor]:
    """For each tensor, this rank's part of its sum over the ranks."""
    count, parts, shapes = group.size(), list(wholes), [tuple(whole.shape) for whole in wholes]
    lengths = [_longest(shape[dim], count) for shape, dim in zip(shapes, dims, strict=True)]
    widths = [_width(shape, dim, count) for shape, dim in zip(shapes, dims, strict=True)]
    for chosen in _alike(wholes):
        rows = [_padded(wholes[i], dims[i], count * lengths[i]).reshape(count, widths[i]) for i in chosen]
        vector = _run(group, purpose, _programs.reduce_scatter, cat(rows, 1).flatten(), "SUM")
        for i, elements in zip(chosen, vector.split([widths[i] for i in chosen]), strict=True):
            length = own_range(shapes[i][dims[i]], count, group.rank())[1]
            parts[i] = _unpadded(elements, shapes[i], dims[i], lengths[i], length)
    return parts


def reduced(group: ProcessGroup, purpose: str, tensors: Sequence[Tensor], op: str) -> list[Tensor]:
    """Each tensor combined over the ranks."""
    results = list(tensors)
    for chosen in _alike(tensors) if group.size() > 1 else ():
        vector = cat([tensors[i].flatten() for i in chosen])
        vector = group._meet(f"{purpose}, {len(vector)} {vector.dtype}", vector.device).all_reduce(vector, op)
        for i, elements in zip(chosen, vector.split([tensors[i].numel() for i in chosen]), strict=True):
            results[i] = elements.view(tensors[i].shape)
    return results
