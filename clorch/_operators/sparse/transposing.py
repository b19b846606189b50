"""Reordering the dimensions of a sparse tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.sparse.entries import (
    built,
)
from clorch._operators.sparse.pattern import BSC, BSR, COO, CSC, CSR, index_tensor
from clorch._operators.sparse.taping import taped
from clorch._operators.sparse.tensor import become, parts_of, refuse, rule, snapshot, sparse
from clorch._operators.toolkit import Tensor, checks

_TRANSPOSED = {CSR: CSC, CSC: CSR, BSR: BSC, BSC: BSR}


def _swapped(count: int, first: int, second: int) -> list[int]:
    return [{first: second, second: first}.get(dim, dim) for dim in range(count)]


def _permuted(input: Tensor, order: Sequence[int]) -> Tensor:
    pattern, values = parts_of(input)
    rank = len(pattern.shape)
    if set(order[:rank]) != set(range(rank)):
        raise RuntimeError("A sparse dimension cannot change places with a dense one")
    if list(order[:rank]) != list(range(rank)):
        indices = pattern.indices[0].index_select(0, index_tensor(order[:rank], input.device))
        pattern = pattern.like(
            shape=[pattern.shape[dim] for dim in order[:rank]], indices=[indices], is_coalesced=False
        )
    return built(pattern, values.permute(0, *(dim - rank + 1 for dim in order[rank:])))


def _transposed_compressed(input: Tensor, first: int, second: int) -> Tensor:
    """It shares the memory of `input`."""
    pattern, values = parts_of(input)
    rank, lead = len(pattern.shape), len(pattern.entry_shape)
    shape = [input.shape[dim] for dim in _swapped(input.ndim, first, second)][:rank]
    if (first, second) == (rank - 2, rank - 1):
        values = values.transpose(lead - 2, lead - 1) if pattern.block else values
        return sparse(pattern.like(layout=_TRANSPOSED[pattern.layout], shape=shape, block=pattern.block[::-1]), values)
    if first >= rank:
        return sparse(pattern, values.transpose(first - rank + lead, second - rank + lead))
    if second >= rank - 2:
        raise RuntimeError("Only two batch, two sparse or two dense dimensions of a sparse tensor can be transposed")
    indices = [each.transpose(first, second) for each in pattern.indices]
    return sparse(pattern.like(shape=shape, indices=indices), values.transpose(first, second))


def _transposed(input: Tensor, dim0: int, dim1: int, node: str) -> Tensor:
    first, second = sorted(checks.wrap_dim(dim, input.ndim) for dim in (dim0, dim1))
    if first == second:
        result = sparse(*parts_of(input))
    elif input.layout is COO:
        result = _permuted(input, _swapped(input.ndim, first, second))
    else:
        result = _transposed_compressed(input, first, second)
    if first == second or input.layout is not COO:
        result._counter = input._counter
    return taped(result, node, (input, lambda grad: grad.transpose(first, second)))


@rule()
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    return _transposed(input, dim0, dim1, "TransposeBackward0")


@rule()
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    return transpose(input, axis0, axis1)


@rule()
def t(input: Tensor) -> Tensor:
    if input.ndim > 2 or (input.layout is COO and input.dense_dim()):
        raise RuntimeError("t() takes a sparse tensor with at most 2 sparse dimensions, and no dense ones")
    return _transposed(input, 0, -1, "TBackward0")


@rule()
def transpose_(input: Tensor, dim0: int, dim1: int) -> Tensor:
    if input.layout is not COO:
        raise RuntimeError(f"The transpose of a {input.layout} tensor has another layout, so it cannot be in place")
    return become(input, transpose(snapshot(input), dim0, dim1))


@rule()
def t_(input: Tensor) -> Tensor:
    t(input.detach())
    return transpose_(input, 0, -1)


@rule()
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    if input.layout is not COO:
        refuse("permute", input)
    order = checks.wrap_dims(checks.sizes(order if dims is None else (dims,), "dims"), input.ndim)
    if len(order) != input.ndim:
        raise RuntimeError(f"permute(): {len(order)} dimensions were given for a tensor that has {input.ndim}")
    back = np.argsort(order).tolist()
    return taped(_permuted(input, order), "PermuteBackward0", (input, lambda grad: grad.permute(back)))


@rule()
def movedim(input: Tensor, source: Any, destination: Any) -> Tensor:
    sources, places = (checks.wrap_dims(each, input.ndim) for each in (source, destination))
    if len(sources) != len(places):
        raise RuntimeError(f"movedim() needs a destination for each source, not {len(places)} for {len(sources)}")
    rest, moved = (dim for dim in range(input.ndim) if dim not in sources), dict(zip(places, sources, strict=True))
    return permute(input, [moved[dim] if dim in moved else next(rest) for dim in range(input.ndim)])


rule("T")(lambda self: permute(self, range(self.ndim)[::-1]))
rule("mT")(lambda self: transpose(self, -2, -1))
rule("H")(lambda self: t(self).conj())
rule("mH", "adjoint")(lambda input: transpose(input, -2, -1).conj())
