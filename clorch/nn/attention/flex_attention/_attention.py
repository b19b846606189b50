"""The attention itself."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch._operators.factories import arange
from clorch._operators.inspection import promote_types
from clorch._operators.joining import cat
from clorch._operators.neural.attention import with_heads_repeated
from clorch._operators.softmax import _safe_softmax
from clorch._runtime.ir import dtypes
from clorch._runtime.record.threads import this_thread
from clorch.nn import functional as F
from clorch.nn.attention.flex_attention._masks import BlockMask, Mod, at_positions, in_turn, scores_at_once
from clorch.nn.attention.flex_attention._options import FlexKernelOptions
from clorch.nn.attention.flex_attention._parts import Part, parts_of
from clorch.nn.attention.flex_attention._pinning import Pinned
from clorch.utils.checkpoint._functions import checkpoint

__all__ = ["AuxOutput", "AuxRequest", "flex_attention"]

# With under this share of the scores that may exist at once, dividing the work would cost more than it saves.
_SMALL_SHARE = 8


class AuxRequest(NamedTuple):
    lse: bool = False
    max_scores: bool = False


class AuxOutput(NamedTuple):
    lse: Tensor | None = None
    max_scores: Tensor | None = None


def _require_operands(query: Any, key: Any, value: Any, block_mask: BlockMask | None, enable_gqa: bool) -> None:
    shapes = [list(each.shape) for each in (query, key, value)]
    if any(len(shape) != 4 for shape in shapes):
        raise NotImplementedError(f"flex_attention takes tensors of shape (batch, heads, length, width), not {shapes}")
    if query.size(3) != key.size(3):
        raise ValueError(f"Queries and keys must be equally wide, but the shapes are {shapes}")
    if query.size(1) % key.size(1) if enable_gqa else query.size(1) != key.size(1):
        raise ValueError(f"With enable_gqa={enable_gqa}, {query.size(1)} heads cannot share {key.size(1)} of keys")
    lengths = (query.size(2), key.size(2))
    if block_mask is not None and tuple(block_mask.seq_lengths) != lengths:
        raise ValueError(f"The block_mask is for the lengths {block_mask.seq_lengths}, not {lengths}. Make a new one")


def flex_attention(
    query: Any,
    key: Any,
    value: Any,
    score_mod: Mod | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: FlexKernelOptions | None = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """Long inputs go a few queries at a time, past the blocks that `block_mask` leaves out, and save no scores.

    So `score_mod` and the mask function are called many times, in the backward pass too. `kernel_options` are hints.
    """
    _require_operands(query, key, value, block_mask, enable_gqa)
    if return_lse and return_aux is not None:
        raise ValueError("Ask for the log-sum-exp through return_lse or return_aux, not both")
    if enable_gqa:
        key, value = (with_heads_repeated(each, query.size(1)) for each in (key, value))
    wants = AuxRequest(lse=return_lse) if return_aux is None else return_aux
    attention = _Attention(query, key, value, score_mod, block_mask, scale, wants)
    batch = max(query.size(0), key.size(0))
    if batch * query.size(1) * query.size(2) * key.size(2) <= scores_at_once(query.device) // _SMALL_SHARE:
        result, lse, largest = attention.of(query, arange(query.size(2), device=query.device))
    else:
        result, lse, largest = attention.in_parts(query, parts_of(block_mask, batch, query, key))
    if return_aux is None:
        return (result, lse) if return_lse else result
    return result, AuxOutput(lse, largest)


class _Attention:
    """What all queries of one call share."""

    def __init__(
        self,
        query: Any,
        key: Any,
        value: Any,
        score_mod: Mod | None,
        block_mask: BlockMask | None,
        scale: float | None,
        wants: AuxRequest,
    ) -> None:
        self.key, self.value = key.to(promote_types(query.dtype, dtypes.float32)), value.to(query.dtype)
        self.score_mod, self.mask_mod = score_mod, None if block_mask is None else block_mask.mask_mod
        self.scale = 1 / math.sqrt(query.size(3)) if scale is None else scale
        self.length, self.wants = key.size(2), wants
        self.columns = 1 if block_mask is None else block_mask.BLOCK_SIZE[1]

    def in_parts(self, query: Any, parts: Sequence[Part]) -> list[Any]:
        """Each part is a checkpoint, so its scores are not saved."""
        # Copies cost nothing, and hide later writes from the second run.
        self.key, self.value = self.key.clone(), self.value.clone()
        if this_thread().grad:
            self.score_mod, self.mask_mod = (mod and Pinned(mod) for mod in (self.score_mod, self.mask_mod))
        if any(part.blocks is not None for part in parts):
            self.key_blocks, self.value_blocks = (
                F.pad(each, (0, 0, 0, -self.length % self.columns)).unflatten(2, (-1, self.columns))
                for each in (self.key, self.value)
            )
        sizes, results = [part.queries for part in parts], []
        positions = arange(query.size(2), device=query.device).split(sizes)
        for part, rows, queries in zip(parts, query.split(sizes, 2), positions, strict=True):
            blocks = () if part.blocks is None else (tensor(part.blocks, device=query.device),)
            operands = in_turn(rows, queries, *blocks)
            results.append(
                checkpoint(self.of, *operands, full=part.full, use_reentrant=False, preserve_rng_state=False)
            )
        return [None if each[0] is None else cat(each, 2) for each in zip(*results, strict=True)]

    def of(self, rows: Any, queries: Any, blocks: Any = None, full: int = 0) -> tuple[Any, Any, Any]:
        """The result, log-sum-exp and largest score of the query's `rows`. `blocks` and `full` are as in `Part`."""
        key, value, keys, exist = self.key, self.value, arange(self.length, device=rows.device), None
        if blocks is not None:
            key, value = _picked(self.key_blocks, blocks), _picked(self.value_blocks, blocks)
            keys = (blocks[..., None] * self.columns + arange(self.columns, device=rows.device)).flatten(2)
            keys, exist = keys.clamp(0, self.length - 1), keys < self.length
        scores = rows.to(key.dtype) @ key.mT * self.scale
        batch, heads, _, width = scores.shape
        if self.score_mod is not None:
            scores = at_positions(self.score_mod, batch, heads, queries, keys, scores).to(key.dtype)
        unmasked = full * self.columns
        if self.mask_mod is not None and unmasked < width:
            allowed = at_positions(self.mask_mod, batch, heads, queries, keys[..., unmasked:])
            if exist is not None:
                allowed = F.pad(allowed & exist[:, :, None, unmasked:], (unmasked, 0), value=True)
            scores = scores.where(allowed, -math.inf)
        return (
            _safe_softmax(scores, -1).to(value.dtype) @ value,
            _log_sum_exp(scores) if self.wants.lse else None,
            scores.detach().amax(-1) if self.wants.max_scores else None,
        )


def _picked(source: Any, blocks: Any) -> Any:
    """The rows of some blocks, from a tensor of shape (batch, heads, blocks, rows, width)."""
    blocks = blocks.clamp(0, source.size(2) - 1)
    if blocks.shape[:2] == (1, 1):
        return source.index_select(2, blocks[0, 0]).flatten(2, 3)
    batch, heads = (arange(size, device=blocks.device) for size in source.shape[:2])
    return source[batch[:, None, None], heads[:, None], blocks].flatten(2, 3)


def _log_sum_exp(scores: Any) -> Any:
    """A row that sees nothing gets minus infinity, and no NaN in its gradient."""
    sees_nothing = scores.isneginf().all(-1)
    return scores.masked_fill(sees_nothing[..., None], 0).logsumexp(-1).masked_fill(sees_nothing, -math.inf)
