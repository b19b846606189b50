"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from clorch._operators.joining import cat
from clorch._operators.neural.attention_blocks import Attention
from clorch._operators.neural.attention_loops import ATTENTION
from clorch._operators.neural.fused_attention import _attend_fused, suits
from clorch._operators.shapes import broadcast_shape, fits, product_shape
from clorch._operators.toolkit import (
    Array,
    Promote,
    Raw,
    Tensor,
    checks,
    composite,
    dtypes,
    formats,
    op,
    xp,
)
from clorch._runtime.ir.layout import Layout, Shape, Spec, layout_of
from clorch._runtime.record import segment

__all__ = ["scaled_dot_product_attention"]


_TRIALS_AT_ONCE = 1 << 22


def _gradients(
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    mask: Any,
    keep: Any,
    kept_scale: float,
    causal: bool,
    scale: float,
    sharers: int,
) -> list[Any]:
    return Attention(query, key, value, mask, keep, kept_scale, causal, scale, sharers).gradients(grad)


def _like_query(result: Spec, operands: Sequence[Layout]) -> Layout:
    """As PyTorch's fused kernels have it. What they cannot take gives a contiguous result."""
    fused = result.ndim == 4 and all(operand.strides[-1] == 1 for operand in operands[:3])
    return formats.like_input(result, operands) if fused else layout_of(result)


def _batch_of_keys(shape: Shape, sharers: int) -> Shape:
    return shape[:-2] if sharers == 1 else (*shape[:-3], shape[-3] * sharers)


def _attended_shape(
    query_spec: Spec, key_spec: Spec, value_spec: Spec, mask_spec: Spec | None, sharers: int
) -> Shape | None:
    batch = broadcast_shape(query_spec.shape[:-2], _batch_of_keys(key_spec.shape, sharers))
    if batch is None or not (query_spec.size and key_spec.size):
        return None
    scores = (*batch, query_spec.shape[-2], key_spec.shape[-2])
    result = product_shape(scores, _batch_of_keys(value_spec.shape, sharers) + value_spec.shape[-2:])
    return result if fits(mask_spec, scores) else None


@op(
    promote=Promote.MATMUL,
    portable=True,
    gradient={("query", "key", "value", "mask"): _gradients},
    loops=ATTENTION,
    depth=lambda key_spec: 2 * key_spec.shape[-2],
    strides=_like_query,
    saves=("query", "key", "value"),
    node="ScaledDotProductFlashAttentionForCpuBackward0",
    shape=_attended_shape,
)
def _attend(
    query: Array,
    key: Array,
    value: Array,
    mask: Raw | None,
    keep: Raw | None,
    kept_scale: float,
    causal: bool,
    scale: float,
    sharers: int,
) -> Array:
    return Attention(query, key, value, mask, keep, kept_scale, causal, scale, sharers).forward()[0]


@op(
    portable=True, differentiable=False, shape=lambda trials_spec: (trials_spec.shape[0], -(-trials_spec.shape[1] // 8))
)
def _as_bits(trials: Raw) -> Array:
    return xp.packbits(trials, -1, bitorder="little")


def _kept_scores(query: Tensor, key: Tensor, dropout_p: float, sharers: int) -> Tensor:
    """Drawn as PyTorch draws them, but a few rows at a time. An accelerator's kernels draw their own from a seed."""
    if not query.is_cpu:
        seed: Tensor = query.new_empty((), dtype=dtypes.int64).random_()
        return seed
    shape, keys = (
        (*checks.broadcast(query.shape[:-2], _batch_of_keys(key.shape, sharers)), query.size(-2)),
        key.size(-2),
    )
    rows = math.prod(shape)
    step, parts = max(_TRIALS_AT_ONCE // max(keys, 1), 1), []
    with segment.eagerly():
        for start in range(0, max(rows, 1), step):
            trials = query.new_zeros((min(step, rows - start), keys), dtype=dtypes.bool)
            parts.append(_as_bits(trials.bernoulli_(1 - dropout_p) if dropout_p < 1 else trials))
        bits: Tensor = (cat(parts) if len(parts) > 1 else parts[0]).view(*shape, parts[0].size(1))
    return bits


def _sharers(shared: Tensor, heads: int) -> int:
    own = shared.size(-3)
    if not own or heads % own:
        raise RuntimeError(f"The query's {heads} heads do not split evenly among the {own} heads of key and value")
    return heads // own


def with_heads_repeated(shared: Tensor, heads: int) -> Any:
    *batch, own, length, width = shared.shape
    return shared.unsqueeze(-3).expand(*batch, own, _sharers(shared, heads), length, width).flatten(-4, -3)


@composite()
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if min(query.ndim, key.ndim, value.ndim) < 2 or query.size(-1) != key.size(-1) or key.size(-2) != value.size(-2):
        shapes = ", ".join(str(list(each.shape)) for each in (query, key, value))
        raise RuntimeError(
            f"Expected query, key and value of shapes (*, L, E), (*, S, E) and (*, S, Ev), but got {shapes}"
        )
    if attn_mask is not None and attn_mask.dtype not in (dtypes.bool, dtypes.float32, query.dtype):
        raise RuntimeError(f"attn_mask is {attn_mask.dtype}. Make it bool, float32 or the query's dtype")
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"dropout_p={dropout_p} is not a probability between 0 and 1")
    sharers = _sharers(key, query.size(-3)) if enable_gqa else 1
    if enable_gqa and (_sharers(value, query.size(-3)) != sharers or not sharers):
        key, value = (with_heads_repeated(each, query.size(-3)) for each in (key, value))
        sharers = 1
    keep = _kept_scores(query, key, dropout_p, sharers) if dropout_p > 0 else None
    scale = 1 / math.sqrt(max(query.size(-1), 1)) if scale is None else scale
    if keep is None and suits(query, key, value, attn_mask, is_causal, sharers):
        return _attend_fused(query, key, value, attn_mask, is_causal, scale)
    result = _attend(
        query, key, value, attn_mask, keep, 1 / (1 - dropout_p) if dropout_p < 1 else 0.0, is_causal, scale, sharers
    )
    return result.contiguous() if keep is not None and query.device.type == "cpu" else result
