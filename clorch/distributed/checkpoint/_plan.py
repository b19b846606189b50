"""Which rank writes what. Every rank works the same plan out from what all of them hold."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from clorch._checkpointing.tree import Array
from clorch._runtime.ir import dtypes
from clorch._runtime.observe import callsite
from clorch.distributed.checkpoint import _parts, _values
from clorch.distributed.checkpoint._boxes import Box, tile
from clorch.distributed.checkpoint._leaves import Leaf
from clorch.distributed.checkpoint._stored import TENSOR, Block, Entry, Tiled, nbytes

# The unit of reading and of checksums.
BLOCK_BYTES = 8 << 20
# Smaller replicas all come from one rank, since buffers and random states may differ among ranks.
_SMALLEST_SHARED_OUT = 1 << 20

# A key, the position of one of its arrays, and a box of that.
Piece = tuple[str, int, Box]


class Holdings:
    """What one rank has. In its `entries`, each box that it holds is a block that has no place yet."""

    def __init__(self, leaves: Mapping[str, Leaf]) -> None:
        self.entries: dict[str, Entry] = {}
        self._fetchers: dict[Piece, Callable[[], Array]] = {}
        for key, leaf in leaves.items():
            try:
                self.entries[key] = self._entry(key, leaf)
            except Exception as error:
                error.add_note(f"This happened while saving {key!r}")
                raise

    def _entry(self, key: str, leaf: Leaf) -> Entry:
        def tiled(at: int, dtype: dtypes.dtype, shape: Sequence[int], held: Mapping[Box, Callable[[], Array]]) -> Tiled:
            self._fetchers |= {(key, at, box): fetch for box, fetch in held.items()}
            return Tiled(dtype, tuple(shape), [Block(box, None) for box in held if box.volume])

        value = leaf.value
        if _parts.is_dense(value):
            if value.is_meta:
                raise NotImplementedError("A tensor on the meta device has no data to save")
            return Entry(leaf.steps, TENSOR, None, [tiled(0, value.dtype, value.shape, _parts.held(value))])
        kind, tree, found = _values.encoded(value, key)
        arrays = [
            tiled(at, dtypes.of(each), each.shape, {Box.whole(each.shape): each.view}) for at, each in enumerate(found)
        ]
        return Entry(leaf.steps, kind, tree, arrays)

    def blocks(self, shares: Mapping[Piece, Sequence[Box]], copying: bool) -> list[Array]:
        """With `copying`, they are a snapshot. Without, they must be written before the script goes on."""
        found = []
        for piece, boxes in shares.items():
            array = self._fetchers[piece]()
            found += [np.array(array[box.within(piece[2])], copy=copying or None) for box in boxes]
        return found


class Plan(NamedTuple):
    entries: dict[str, Entry]
    # For each rank: the pieces that it writes, each with its blocks.
    shares: list[dict[Piece, list[Box]]]


def planned(ranks: Sequence[Mapping[str, Entry]], to_lowest_rank: bool) -> Plan:
    entries, holders = _merged(ranks)
    plan = Plan(entries, [{} for _ in ranks])
    loads: collections.Counter[int] = collections.Counter()
    counts: collections.Counter[int] = collections.Counter()
    # What only one rank has comes first, so that the replicas can even the loads out.
    for (key, at, box), candidates in sorted(holders.items(), key=lambda item: len(item[1])):
        array = entries[key].arrays[at]
        size = nbytes(box.sizes, array.dtype)
        rank = (
            candidates[0] if to_lowest_rank or size < _SMALLEST_SHARED_OUT else min(candidates, key=loads.__getitem__)
        )
        boxes = plan.shares[rank][key, at, box] = list(box.cut(BLOCK_BYTES // array.dtype._numpy.itemsize))
        array.blocks.extend(Block(each, (rank, index)) for index, each in enumerate(boxes, counts[rank]))
        loads[rank] += size
        counts[rank] += len(boxes)
    for key, entry in entries.items():
        if not all(tile([block.box for block in array.blocks], array.shape) for array in entry.arrays):
            raise ValueError(
                f"The parts of {key!r} that these ranks hold do not make up the whole tensor. "
                "Every rank of its mesh must save it, in one process_group and without no_dist"
            )
    return plan


def _merged(ranks: Sequence[Mapping[str, Entry]]) -> tuple[dict[str, Entry], dict[Piece, list[int]]]:
    """Each key's entry, as yet with no blocks, and the ranks that hold each piece."""
    entries: dict[str, Entry] = {}
    holders: dict[Piece, list[int]] = collections.defaultdict(list)
    differing: dict[str, None] = {}
    for rank, own in enumerate(ranks):
        for key, entry in own.items():
            bare = entry._replace(arrays=[array._replace(blocks=[]) for array in entry.arrays])
            first = entries.setdefault(key, bare)
            if (first.kind, first.tree, first.arrays) != (bare.kind, bare.tree, bare.arrays):
                if TENSOR in (first.kind, bare.kind):
                    raise ValueError(
                        f"{key!r} is {_outline(bare)} on rank {rank}, but {_outline(first)} on an earlier one. "
                        "Put the rank in the key of what is each rank's own"
                    )
                differing[key] = None
            if first is bare or entry.kind == TENSOR:
                for at, array in enumerate(entry.arrays):
                    for block in array.blocks:
                        holders[key, at, block.box].append(rank)
    if differing:
        callsite.warn(
            f"The values {list(differing)[:8]} differ among the ranks, and only the lowest rank's are saved. "
            "Put the rank in the key of what is each rank's own"
        )
    return entries, holders


def _outline(entry: Entry) -> str:
    return f"{entry.arrays[0].dtype} {list(entry.arrays[0].shape)}" if entry.kind == TENSOR else "not a tensor"
