"""Chooses the cheapest way to divide an op, from what its rule says of its dimensions."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from clorch._runtime.ir import dtypes
from clorch.distributed.tensor._placing import (
    AVERAGE,
    REPLICATE,
    SUM,
    Placing,
    along,
    placing_of,
    with_strides_fitted,
)
from clorch.distributed.tensor.placement_types import Partial, Placement, Shard, _StridedShard

# One for each dimension, as in `einsum`. Dimensions with one label are divided together, and those with None never.
Labels = Sequence[Hashable]

# What starting a collective costs, in bytes.
_LATENCY = 1 << 16


@dataclasses.dataclass
class Dims:
    """What a rule says of a call. Its tensors are on the meta device, and have their DTensor's `placing`."""

    operands: Sequence[tuple[Any, Labels]]
    # For all results, or a list with those of each.
    results: Labels | list[Any]
    # What the result is if a label that it lacks is divided. Only operands that are `added` become so too.
    contracted: Partial | None = None
    added: Sequence[Any] = ()
    # The op is linear in each of these sets of operands, so they may stay Partial.
    linear: Sequence[Sequence[Any]] = ()
    # It only moves elements, so a Partial of any kind may stay.
    only_moves: bool = False
    needs_every_part: bool = False
    # Takes the op's place between ranks. It gets the `Choice`, and then the arguments with parts for the tensors.
    local: Callable[..., Any] | None = None


class Choice(NamedTuple):
    """How the operands must lie, what their parts' gradients are parts of, and how the results lie."""

    operands: list[Placing]
    gradients: list[Placing]
    results: list[Placing]
    # The dimensions of the mesh along which all ranks do the same.
    repeated: list[int]


class _Way(NamedTuple):
    """For one dimension of the mesh."""

    operands: list[Placement]
    results: list[Placement]
    label: Hashable = None


def chosen(dims: Dims, operands: Sequence[Any], results: Sequence[Any], target: int | None) -> Choice | None:
    """`target` is an operand that is also the result, and so cannot move. None if no way allows that."""
    mesh, options = operands[0].placing.mesh, _Options(dims, operands, results)
    ways = []
    for mesh_dim in range(mesh.ndim):
        present = [each.placing.placements[mesh_dim] for each in operands]
        possible = [
            way
            for way in options.ways(present, mesh.size(mesh_dim))
            if target is None or way.operands[target] == way.results[0] == present[target]
        ]
        if not possible:
            return None
        ways.append(min(possible, key=lambda way: sum(map(_cost, operands, present, way.operands))))
        options.pieces[ways[-1].label] = options.pieces.get(ways[-1].label, 1) * mesh.size(mesh_dim)

    def placings(tensors: Sequence[Any], columns: Sequence[Sequence[Placement]]) -> list[Placing]:
        rows = [with_strides_fitted(mesh, row) for row in zip(*columns, strict=True)]
        return [placing_of(mesh, tuple(row), tuple(each.shape)) for each, row in zip(tensors, rows, strict=True)]

    return Choice(
        placings(operands, [way.operands for way in ways]),
        placings(operands, [*map(_for_gradients, ways)]),
        placings(results, [way.results for way in ways]),
        [mesh_dim for mesh_dim, way in enumerate(ways) if set(way.operands) == {REPLICATE}],
    )


class _Options:
    def __init__(self, dims: Dims, operands: Sequence[Any], results: Sequence[Any]) -> None:
        self.dims, self.operands = dims, operands
        known = {id(tensor): list(labels) for tensor, labels in dims.operands}
        self.labels = [known.get(id(each), [None] * each.ndim) for each in operands]
        has_each = isinstance(dims.results, list) and all(isinstance(each, list | tuple) for each in dims.results)
        self.result_labels: list[Any] = [*dims.results] if has_each and dims.results else [dims.results] * len(results)
        self.sizes: dict[Hashable, set[int]] = {}
        for tensor, labels in zip([*operands, *results], self.labels + self.result_labels, strict=True):
            for label, size in zip(labels, tensor.shape, strict=True):
                self.sizes.setdefault(label, set()).add(size)
        # Into how many the earlier dimensions of the mesh have divided each label.
        self.pieces: dict[Hashable, int] = {}

    def ways(self, present: Sequence[Placement], count: int) -> Iterator[_Way]:
        """Only those that some operand follows already, and the one that always works."""
        pairs = zip(self.labels, present, strict=True)
        splits = [(labels[each.dim], each) for labels, each in pairs if isinstance(each, Shard | _StridedShard)]
        for label, split in sorted(splits, key=lambda pair: pair[1].dim):
            if self._is_divisible(label, count):
                yield self._divided(label, split)
        for group in self.dims.linear:
            members = [any(operand is each for each in group) for operand in self.operands]
            for operand, term, is_member in zip(self.operands, present, members, strict=True):
                is_additive = term in (SUM, AVERAGE) and operand.dtype is not dtypes.bool
                if is_member and (is_additive or (term.is_partial() and self.dims.only_moves)):
                    yield _Way([term if each else REPLICATE for each in members], [term] * len(self.result_labels))
        yield _Way([REPLICATE] * len(present), [REPLICATE] * len(self.result_labels))

    def _is_divisible(self, label: Hashable, count: int) -> bool:
        earlier = self.pieces.get(label, 1)
        if label is None or any(list(labels).count(label) > 1 for labels in self.labels):
            return False
        if self.dims.contracted is None and any(label not in labels for labels in self.result_labels):
            return False
        if len(self.sizes[label]) > 1 or (self.dims.needs_every_part and earlier > 1):
            return not any(size % (earlier * count) for size in self.sizes[label])
        (size,) = self.sizes[label]
        return not self.dims.needs_every_part or math.ceil(size / count) * (count - 1) < size

    def _divided(self, label: Hashable, split: Shard | _StridedShard) -> _Way:
        def placement(labels: Labels, otherwise: Any) -> Any:
            return along(split, labels.index(label)) if label in labels else otherwise

        results = [placement(labels, self.dims.contracted) for labels in self.result_labels]
        term = results[0] if results[0].is_partial() else REPLICATE
        otherwise = [
            term if any(operand is each for each in self.dims.added) else REPLICATE for operand in self.operands
        ]
        return _Way([*map(placement, self.labels, otherwise)], results, label)


def _cost(operand: Any, present: Placement, wanted: Placement) -> float:
    if present in (wanted, REPLICATE):
        return present != wanted
    if wanted.is_partial() and not present.is_partial():
        return math.inf
    transfer: float = _LATENCY + operand.nbytes
    if present.is_partial():
        return transfer if isinstance(wanted, Shard | _StridedShard) else 2 * transfer
    return transfer if wanted == REPLICATE else transfer + _LATENCY / 4


def _for_gradients(way: _Way) -> list[Placement]:
    """Where the ranks share the work, each finds only a term of the gradient of what they all hold."""
    if set(way.operands) == {REPLICATE}:
        return way.operands
    term = AVERAGE if AVERAGE in way.results else SUM
    return [term if each == REPLICATE else REPLICATE if each.is_partial() else each for each in way.operands]
