"""Joins and splits tensors over a group, in one collective for each dtype. The first use of a result waits for it.

Parts are padded to one size on the way. Nothing here records a gradient.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached
from clorch._operators.toolkit import Array, Loops, Promote, Scalar, op, xp
from clorch._runtime.ir.layout import Shape
from clorch.distributed import _programs
from clorch.distributed._groups import ProcessGroup


def _longest(size: int, count: int) -> int:
    return -(-size // count)


def own_range(size: int, count: int, index: int) -> tuple[int, int]:
    """Where part `index` of `count` starts, and its length."""
    start = min(index * _longest(size, count), size)
    return start, min(_longest(size, count), size - start)


def _resized(shape: Sequence[int], dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def _row_block(array: Any, shape: Shape, dim: int | None, count: int) -> Any:
    """The array's `count` parts along `dim`, one in each row. Each is padded to `shape`."""
    padded = shape if dim is None else _resized(shape, dim, count * shape[dim])
    if array.shape != padded:
        array = xp.pad(array, [(0, wanted - size) for wanted, size in zip(padded, array.shape, strict=True)])
    if dim:
        array = xp.moveaxis(array.reshape(*shape[:dim], count, *shape[dim:]), dim, 0)
    return array.reshape(count, math.prod(shape))


def _packed_in_one_pass(tensors: Sequence[Array], factor: float | None, shapes: Any, dims: Any, count: int) -> Any:
    if factor is None and len(tensors) == 1:
        return _row_block(tensors[0], shapes[0], dims[0], count).reshape(-1)
    ends = [0, *itertools.accumulate(map(math.prod, shapes))]
    rows = np.empty((count, ends[-1]), np.float32)
    for tensor, shape, dim, (start, stop) in zip(tensors, shapes, dims, itertools.pairwise(ends), strict=True):
        block = _row_block(tensor, shape, dim, count)
        np.multiply(block, np.float32(1 if factor is None else factor), out=rows[:, start:stop])
    return rows.reshape(-1)


@op(
    promote=Promote.COMMON,
    portable=True,
    differentiable=False,
    shape=lambda shapes, count: (count * sum(map(math.prod, shapes)),),
    loops=Loops(_packed_in_one_pass),
)
def _packed(tensors: Sequence[Array], factor: Scalar | None, shapes: Any, dims: Any, count: int) -> Array:
    """One kernel, since XLA's CPU backend takes three times as long over `cat` and a division."""
    blocks = [_row_block(*each, count) for each in zip(tensors, shapes, dims, strict=True)]
    vector = (blocks[0] if len(blocks) == 1 else xp.concatenate(blocks, axis=1)).reshape(-1)
    return vector if factor is None else vector * factor


def vector_of(tensors: Sequence[Tensor], factor: float | None = None) -> Tensor:
    """Their elements one after another, times `factor`."""
    vector: Tensor = _packed(
        tensors, factor, tuple([each._layout.shape for each in tensors]), (None,) * len(tensors), 1
    )
    return vector


def _alike(tensors: Sequence[Tensor]) -> Iterator[list[int]]:
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
        yield [index for index, tensor in enumerate(tensors) if tensor.dtype is dtype]


def _started(
    group: ProcessGroup,
    purpose: str,
    body: _programs.Body,
    vector: Tensor,
    shapes: Sequence[Shape],
    *settings: Hashable,
    pieces: tuple[Shape, ...] | None = None,
) -> list[Tensor]:
    if vector.is_meta or not len(vector):
        return [vector.new_zeros(shape) for shape in shapes]
    meeting = group._meet(f"{purpose}, {len(vector)} {vector.dtype}", vector.device, waits=False)
    return meeting.start(body, vector, shapes, *settings, pieces=pieces)


def _unmoved(tensors: Sequence[Tensor], factor: float | None = None) -> list[Tensor]:
    """What a group of one makes of them."""
    return [detached(each).clone() if factor is None else detached(each) * factor for each in tensors]


def gathered(
    group: ProcessGroup, purpose: str, parts: Sequence[Tensor], shapes: Sequence[Shape], dims: Sequence[int]
) -> list[Tensor]:
    """The whole tensors of the given shapes, which the ranks' parts make up along `dims`."""
    count = group.size()
    wholes: dict[int, Tensor] = {}
    if count == 1:
        return _unmoved(parts)
    for chosen in _alike(parts):
        pieces = tuple([(tuple(shapes[i]), dims[i]) for i in chosen])
        longest = tuple([_resized(shape, dim, _longest(shape[dim], count)) for shape, dim in pieces])
        vector = _packed([parts[i] for i in chosen], None, longest, (None,) * len(chosen), 1)
        results = _started(group, purpose, _programs.all_gather, vector, [shape for shape, _ in pieces], pieces)
        wholes.update(zip(chosen, results, strict=True))
    return [wholes[index] for index in range(len(parts))]


def reduced_parts(
    group: ProcessGroup,
    purpose: str,
    wholes: Sequence[Tensor],
    dims: Sequence[int],
    op: str = "SUM",
    factor: float | None = None,
) -> list[Tensor]:
    """For each tensor, this rank's part of its combination over the ranks. `factor` multiplies it first."""
    count = group.size()
    parts: dict[int, Tensor] = {}
    if count == 1:
        return _unmoved(wholes, factor)
    for chosen in _alike(wholes):
        pieces = [(wholes[i]._layout.shape, dims[i]) for i in chosen]
        longest = tuple([_resized(shape, dim, _longest(shape[dim], count)) for shape, dim in pieces])
        own = [_resized(shape, dim, own_range(shape[dim], count, group.rank())[1]) for shape, dim in pieces]
        vector = _packed([wholes[i] for i in chosen], factor, longest, tuple([dims[i] for i in chosen]), count)
        results = _started(group, purpose, _programs.reduce_scatter, vector, own, op, pieces=longest)
        parts.update(zip(chosen, results, strict=True))
    return [parts[index] for index in range(len(wholes))]


def reduced(group: ProcessGroup, purpose: str, tensors: Sequence[Tensor], op: str = "SUM") -> list[Tensor]:
    """Each tensor combined over the ranks."""
    totals: dict[int, Tensor] = {}
    if group.size() == 1:
        return _unmoved(tensors)
    for chosen in _alike(tensors):
        shapes = tuple([tensors[i]._layout.shape for i in chosen])
        vector = vector_of([tensors[i] for i in chosen])
        totals.update(
            zip(chosen, _started(group, purpose, _programs.all_reduce, vector, shapes, op, pieces=shapes), strict=True)
        )
    return [totals[index] for index in range(len(tensors))]


def redivided(group: ProcessGroup, purpose: str, part: Tensor, shape: Shape, old_dim: int, new_dim: int) -> Tensor:
    """This rank's part along `new_dim` of the tensor of `shape`, from its part along `old_dim`."""
    count = group.size()
    if count == 1:
        return _unmoved([part])[0]
    longest = _resized(shape, new_dim, _longest(shape[new_dim], count))
    own = _resized(shape, new_dim, own_range(shape[new_dim], count, group.rank())[1])
    vector = _packed([part], None, (_resized(longest, old_dim, _longest(shape[old_dim], count)),), (new_dim,), count)
    return _started(group, purpose, _programs.all_to_all, vector, [own], ((longest, old_dim),))[0]
