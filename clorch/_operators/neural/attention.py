"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from clorch._operators.neural.fused_attention import _attend_fused, suits
from clorch._operators.shapes import broadcast_shape, fits, product_shape
from clorch._operators.softmax import softmax_gradient
from clorch._operators.toolkit import (
    Array,
    Promote,
    Raw,
    Tensor,
    cast,
    checks,
    composite,
    constant,
    dtypes,
    formats,
    on_numpy,
    op,
    xp,
)
from clorch._runtime.ir.arrays import matmul
from clorch._runtime.ir.layout import Layout, Shape, Spec, layout_of

__all__ = ["scaled_dot_product_attention"]


def _after_dropout(array: Array, keep: Array | None, dropout_p: float) -> Array:
    return array if keep is None else xp.where(keep, array, 0) * (1 / (1 - dropout_p) if dropout_p < 1 else 0)


def _gradients(
    grad: Array,
    residuals: Sequence[Array],
    query: Array,
    key: Array,
    value: Array,
    keep: Array | None,
    dropout_p: float,
    scale: float,
) -> tuple[Array, ...]:
    (weights,) = residuals
    for_scores = softmax_gradient(_after_dropout(matmul(grad, value.mT), keep, dropout_p), weights, -1)
    for_value = matmul(_after_dropout(weights, keep, dropout_p).mT, grad)
    return matmul(for_scores, key) * scale, matmul(for_scores.mT, query) * scale, for_value, for_scores


def _like_query(result: Spec, operands: Sequence[Layout]) -> Layout:
    """As PyTorch's fused kernels have it. What they cannot take gives a contiguous result."""
    fused = result.ndim == 4 and all(operand.strides[-1] == 1 for operand in operands[:3])
    return formats.like_input(result, operands) if fused else layout_of(result)


def _attended_shapes(query_spec: Spec, key_spec: Spec, value_spec: Spec, mask_spec: Spec | None) -> list[Shape] | None:
    batch = broadcast_shape(query_spec.shape[:-2], key_spec.shape[:-2])
    if batch is None or not (query_spec.size and key_spec.size):
        return None
    scores = (*batch, query_spec.shape[-2], key_spec.shape[-2])
    result = product_shape(scores, value_spec.shape)
    return [result, scores] if result is not None and fits(mask_spec, scores) else None


@op(
    promote=Promote.MATMUL,
    portable=True,
    gradient={("query", "key", "value", "mask"): _gradients},
    residuals=1,
    strides=_like_query,
    saves=("query", "key", "value"),
    node="ScaledDotProductFlashAttentionForCpuBackward0",
    shape=_attended_shapes,
)
def _attend(
    query: Array,
    key: Array,
    value: Array,
    mask: Raw | None,
    keep: Raw | None,
    dropout_p: float,
    causal: bool,
    scale: float,
) -> tuple[Array, Array]:
    # Given `key.mT` and a batch dimension of size one, XLA makes a transposed copy of the keys.
    products = matmul(query, key.mT) if on_numpy() else xp.einsum("...le,...se->...ls", query, key)
    scores = cast(products, dtypes.widened(dtypes.of(query))) * scale
    if causal:
        scores = xp.where(xp.arange(query.shape[-2])[:, None] >= xp.arange(key.shape[-2]), scores, -xp.inf)
    if mask is not None:
        checks.require_broadcastable_to(mask.shape, scores.shape)
        scores = xp.where(mask, scores, -xp.inf) if mask.dtype == bool else scores + cast(mask, scores.dtype)
    largest = constant(scores).max(-1, keepdims=True, initial=-xp.inf)
    sees_nothing = largest == -xp.inf  # Such a row gets weights of zero, not NaN.
    weights = xp.exp(scores - xp.where(sees_nothing, 0, largest))
    weights = cast(weights * (1 / xp.where(sees_nothing, 1, weights.sum(-1, keepdims=True))), query.dtype)
    return matmul(_after_dropout(weights, keep, dropout_p), value), weights


def _with_heads_repeated(shared: Tensor, heads: int) -> Any:
    *batch, own, length, width = shared.shape
    if heads % own:
        raise RuntimeError(f"The query's {heads} heads do not split evenly among the {own} heads of key and value")
    return shared.unsqueeze(-3).expand(*batch, own, heads // own, length, width).flatten(-4, -3)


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
    if enable_gqa:
        key, value = (_with_heads_repeated(each, query.size(-3)) for each in (key, value))
    keep = None
    if dropout_p > 0:
        shape = (*checks.broadcast(query.shape[:-2], key.shape[:-2]), query.size(-2), key.size(-2))
        keep = query.new_zeros(shape, dtype=dtypes.bool)
        if dropout_p < 1:
            keep.bernoulli_(1 - dropout_p)
    scale = 1 / math.sqrt(max(query.size(-1), 1)) if scale is None else scale
    if attn_mask is None and keep is None and suits(query, key, value):
        return _attend_fused(query, key, value, is_causal, scale)
    result = _attend(query, key, value, attn_mask, keep, dropout_p, is_causal, scale)
    return result.contiguous() if keep is not None and query.device.type == "cpu" else result
