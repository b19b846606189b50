"""Masks that a function of positions defines."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.support.refusals import refusal
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import value_of, wrap
from clorch._core.transforms.tangents import copied, linked, unchanged
from clorch._operators.factories import arange, zeros, zeros_like
from clorch._operators.joining import cat
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.devices import DeviceLike, gpu_count
from clorch._runtime.record.recomputation import fenced
from clorch.func import vmap
from clorch.nn import functional as F

__all__ = ["BlockMask", "and_masks", "create_block_mask", "create_mask", "noop_mask", "or_masks"]

Mod = Callable[..., Any]

_DEFAULT_SPARSE_BLOCK_SIZE = 128
_SCORES_ON_CPU, _SCORES_ON_ACCELERATOR = 1 << 21, 1 << 26


def scores_at_once(device: Any) -> int:
    """An accelerator needs more to keep it busy."""
    return _SCORES_ON_CPU if device.type == "cpu" else _SCORES_ON_ACCELERATOR


def at_positions(mod: Mod, batch: int, heads: int, queries: Any, keys: Any, *scores: Any) -> Any:
    """`mod(*score, batch, head, query, key)` as a 4-D array. `keys` is 1-D, or has a row for each batch and head."""
    keys = keys[None, None] if keys.ndim == 1 else keys
    key_dims = [None if size == 1 else 0 for size in keys.shape[:2]] + [None, 0]
    for axis in reversed(range(4)):
        mod = vmap(
            mod, in_dims=(*[0] * len(scores), *(0 if each == axis else None for each in range(3)), key_dims[axis])
        )
    return mod(
        *scores, arange(batch, device=keys.device), arange(heads, device=keys.device), queries, keys.squeeze((0, 1))
    )


def in_turn(*tensors: Any) -> list[Any]:
    """The same tensors, after the work recorded so far. XLA would otherwise hold every part's scores at once."""
    pairs = zip(fenced([*map(value_of, tensors)]), tensors, strict=True)
    return [linked(wrap(value), tensor, "AliasBackward0", unchanged, copied) for value, tensor in pairs]


def noop_mask(batch: Any, head: Any, token_q: Any, token_kv: Any) -> Any:
    return batch.new_ones((), dtype=dtypes.bool)


def _combined(combine: Mod, start: bool, mask_mods: Sequence[Mod]) -> Mod:
    if not all(map(callable, mask_mods)):
        raise RuntimeError(f"Only mask functions can be combined, but got {mask_mods}")

    def mask_mod(b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
        answers = (each(b, h, q_idx, kv_idx) for each in mask_mods)
        return functools.reduce(combine, answers, b.new_full((), start, dtype=dtypes.bool))

    return mask_mod


def and_masks(*mask_mods: Mod) -> Mod:
    return _combined(operator.and_, True, mask_mods)


def or_masks(*mask_mods: Mod) -> Mod:
    return _combined(operator.or_, False, mask_mods)


def create_mask(
    mod_fn: Mod, B: int | None, H: int | None, Q_LEN: int, KV_LEN: int, device: DeviceLike | None = None
) -> Any:
    """Where a mask function is true, or a score function is not minus infinity."""
    return _mask_at(mod_fn, *_positions(B, H, Q_LEN, KV_LEN, device))


def _positions(B: int | None, H: int | None, Q_LEN: int, KV_LEN: int, device: DeviceLike | None) -> tuple[Any, ...]:
    if device is None:
        device = "cuda" if gpu_count() else "cpu"
    return 1 if B is None else B, 1 if H is None else H, arange(Q_LEN, device=device), arange(KV_LEN, device=device)


def _mask_at(mod: Mod, batch: int, heads: int, queries: Any, keys: Any) -> Any:
    if sum(each.default is each.empty for each in inspect.signature(mod).parameters.values()) != 5:
        return at_positions(mod, batch, heads, queries, keys)
    scores = zeros((batch, heads, len(queries), len(keys)), device=keys.device)
    return ~at_positions(mod, batch, heads, queries, keys, scores).isneginf()


def _listed(blocks: Any) -> tuple[Any, Any]:
    """For each row, how many blocks it has, and its columns with those blocks first."""
    return blocks.sum(-1).int(), blocks.int().argsort(dim=-1, descending=True, stable=True).int()


def _marked(counts: Any, columns: Any) -> Any:
    """The inverse of `_listed`."""
    is_listed = arange(columns.size(-1), device=columns.device) < counts[..., None]
    return zeros_like(columns).scatter_add(-1, columns.long() * is_listed, is_listed.to(columns.dtype)) > 0


@dataclasses.dataclass(eq=False)
class BlockMask:
    """A mask function, its lengths, and the blocks that it touches. The blocks must agree with the function."""

    seq_lengths: tuple[int, int]
    kv_num_blocks: Any
    kv_indices: Any
    full_kv_num_blocks: Any
    full_kv_indices: Any
    q_num_blocks: Any
    q_indices: Any
    full_q_num_blocks: Any
    full_q_indices: Any
    BLOCK_SIZE: tuple[int, int] = (_DEFAULT_SPARSE_BLOCK_SIZE, _DEFAULT_SPARSE_BLOCK_SIZE)
    mask_mod: Mod = noop_mask

    from_kv_blocks = staticmethod(
        refusal("BlockMask.from_kv_blocks", "clorch needs a mask function. Use create_block_mask")
    )

    def __repr__(self) -> str:
        return f"BlockMask(shape={self.shape}, BLOCK_SIZE={self.BLOCK_SIZE})"

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.kv_indices.shape[:-2], *self.seq_lengths

    def numel(self) -> int:
        return math.prod(self.shape)

    def sparsity(self) -> float:
        """The percentage of the scores that lie in no block."""
        return 100 * (1 - int(self.to_dense().sum()) * math.prod(self.BLOCK_SIZE) / self.numel())

    def to_dense(self) -> Any:
        """One element for each block."""
        blocks = _marked(self.kv_num_blocks, self.kv_indices)
        if self.full_kv_num_blocks is not None:
            blocks = blocks | _marked(self.full_kv_num_blocks, self.full_kv_indices)
        return blocks.int()

    def to(self, device: DeviceLike) -> BlockMask:
        return BlockMask(**trees.mapped_where(Tensor, lambda tensor: tensor.to(device), vars(self)))


def create_block_mask(
    mask_mod: Mod,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: DeviceLike | None = None,
    BLOCK_SIZE: int | tuple[int, int] = _DEFAULT_SPARSE_BLOCK_SIZE,
    _compile: bool = False,
    separate_full_blocks: bool = True,
    compute_dq_write_order: bool = False,
    dq_kv_order: bool = True,
) -> BlockMask:
    """`_compile` and the last two arguments are hints for PyTorch's kernels."""
    rows, columns = (BLOCK_SIZE, BLOCK_SIZE) if isinstance(BLOCK_SIZE, int) else BLOCK_SIZE
    batch, heads, queries, keys = _positions(B, H, Q_LEN, KV_LEN, device)

    def counted(part: Any) -> Any:
        mask = F.pad(_mask_at(mask_mod, batch, heads, part, keys), (0, -KV_LEN % columns, 0, -len(part) % rows))
        return mask.unflatten(3, (-1, columns)).unflatten(2, (-1, rows)).sum((3, 5))

    step = rows * max(scores_at_once(keys.device) // max(batch * heads * rows * KV_LEN, 1), 1)
    counts = counted(queries) if step >= Q_LEN else cat([counted(*in_turn(part)) for part in queries.split(step)], 2)
    full = counts == rows * columns if separate_full_blocks else None
    partial = counts > 0 if full is None else (counts > 0) & ~full
    by_query = (*_listed(partial), *((None, None) if full is None else _listed(full)))
    by_key = (*_listed(partial.mT), *((None, None) if full is None else _listed(full.mT)))
    fields: list[Any] = [(Q_LEN, KV_LEN), *by_query, *by_key, (rows, columns), mask_mod]
    return BlockMask(*fields)
