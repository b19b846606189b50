"""Divides the queries into parts, and lists the blocks of keys that each part visits."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from clorch._core.tensor.making import on_host, value_of
from clorch._runtime.memory.value import levels_of
from clorch._runtime.record import capture
from clorch.nn.attention.flex_attention._masks import BlockMask, scores_at_once

_FEWEST_QUERIES = 32
# In the order in which a part visits them.
_FULL, _PARTIAL, _LEFT_OUT = range(3)


class Part(NamedTuple):
    """Consecutive queries."""

    queries: int
    # A row of blocks for each batch and head of the mask, or None for all keys. A short row is filled with a block
    # that lies past the last key.
    blocks: Any = None
    # How many of the first blocks need no mask, in every row.
    full: int = 0


def parts_of(mask: BlockMask | None, batch: int, query: Any, key: Any) -> list[Part]:
    _, heads, length, _ = query.shape
    kinds = None if mask is None else _kinds(mask, batch, heads)
    parts = []
    for run in [Part(length)] if mask is None or kinds is None else _runs(kinds, mask.BLOCK_SIZE[0], length):
        keys = key.size(2) if mask is None or run.blocks is None else run.blocks.shape[2] * mask.BLOCK_SIZE[1]
        step = max(scores_at_once(query.device) // (batch * heads * keys), _FEWEST_QUERIES)
        parts += [run._replace(queries=min(step, run.queries - start)) for start in range(0, run.queries, step)]
    return parts


def _kinds(mask: BlockMask, batch: int, heads: int) -> Any:
    """The kind of each block, on the host. None if the lists cannot be read, or do not cover the inputs."""
    lists = [(_PARTIAL, mask.kv_num_blocks, mask.kv_indices)]
    if mask.full_kv_num_blocks is not None:
        lists.append((_FULL, mask.full_kv_num_blocks, mask.full_kv_indices))
    tensors = [each for _, *pair in lists for each in pair]
    if capture.current() is not None or any(each.is_meta or levels_of(value_of(each)) for each in tensors):
        return None
    rows, columns = (-(-length // size) for length, size in zip(mask.seq_lengths, mask.BLOCK_SIZE, strict=True))
    shape = mask.kv_num_blocks.shape
    if len(shape) != 3 or 1 < shape[0] < batch or 1 < shape[1] < heads or shape[2] != rows:
        return None
    kinds = np.full((*shape, columns), _LEFT_OUT, np.int8)
    for kind, counts, indices in lists:
        is_listed = np.arange(indices.size(-1)) < on_host(counts)[..., None]
        kinds[*is_listed.nonzero()[:3], on_host(indices)[is_listed]] = kind
    if mask.seq_lengths[1] % mask.BLOCK_SIZE[1]:  # The last block's padding needs a mask.
        kinds[..., -1] = np.maximum(kinds[..., -1], _PARTIAL)
    return kinds[:batch, :heads]


def _runs(kinds: Any, rows: int, length: int) -> Iterator[Part]:
    """Neighbouring blocks of queries that visit the same keys go together."""
    changes = np.diff(kinds == _LEFT_OUT, axis=2).any((0, 1, 3)).nonzero()[0] + 1
    for start, stop in itertools.pairwise([0, *changes.tolist(), kinds.shape[2]]):
        own = kinds[:, :, start:stop].max(2)
        if (own == own[:1, :1]).all():
            own = own[:1, :1]
        # Queries that see nothing get one block of filling, which keeps them on the tape.
        width = max((own != _LEFT_OUT).sum(2).max(), 1)
        order = own.argsort(2, kind="stable")[..., :width]
        blocks = np.where(np.take_along_axis(own, order, 2) == _LEFT_OUT, own.shape[2], order)
        yield Part(min(stop * rows, length) - start * rows, blocks, int((own == _FULL).sum(2).min()))
