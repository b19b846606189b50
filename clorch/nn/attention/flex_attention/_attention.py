"""The attention itself."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from clorch._core.tensor.base import Tensor
from clorch._operators.inspection import promote_types
from clorch._operators.neural.attention import with_heads_repeated
from clorch._operators.softmax import _safe_softmax
from clorch._runtime.ir import dtypes
from clorch.nn.attention.flex_attention._masks import BlockMask, Mod, at_every_position

__all__ = ["AuxOutput", "AuxRequest", "flex_attention"]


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
    kernel_options: dict[str, Any] | None = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """`kernel_options` are hints."""
    _require_operands(query, key, value, block_mask, enable_gqa)
    if return_lse and return_aux is not None:
        raise ValueError("Ask for the log-sum-exp through return_lse or return_aux, not both")
    if enable_gqa:
        key, value = (with_heads_repeated(each, query.size(1)) for each in (key, value))
    wide = promote_types(query.dtype, dtypes.float32)
    scores = query.to(wide) @ key.to(wide).mT * (1 / math.sqrt(query.size(3)) if scale is None else scale)
    if score_mod is not None:
        scores = at_every_position(score_mod, scores.shape, scores.device, scores).to(wide)
    if block_mask is not None:
        scores = scores.where(at_every_position(block_mask.mask_mod, scores.shape, scores.device), -math.inf)
    result = _safe_softmax(scores, -1).to(query.dtype) @ value.to(query.dtype)
    if return_aux is None:
        return (result, _log_sum_exp(scores)) if return_lse else result
    lse = _log_sum_exp(scores) if return_aux.lse else None
    return result, AuxOutput(lse, scores.detach().amax(-1) if return_aux.max_scores else None)


def _log_sum_exp(scores: Any) -> Any:
    """A row that sees nothing gets minus infinity, and no NaN in its gradient."""
    sees_nothing = scores.isneginf().all(-1)
    return scores.masked_fill(sees_nothing[..., None], 0).logsumexp(-1).masked_fill(sees_nothing, -math.inf)
