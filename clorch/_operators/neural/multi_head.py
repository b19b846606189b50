"""Multi-head attention, with its projections. Heads are laid out as (batch, head, position, width)."""

from __future__ import annotations

import math
from typing import Any

from clorch._operators.joining import cat
from clorch._operators.neural.attention import scaled_dot_product_attention
from clorch._operators.neural.dropout import dropout
from clorch._operators.neural.linear import linear
from clorch._operators.toolkit import Tensor, composite, dtypes
from clorch._runtime.observe import callsite

__all__ = ["multi_head_attention_forward"]


def _require_shape(tensor: Tensor, name: str, shape: tuple[int, ...], error: type[Exception] = AssertionError) -> None:
    if tensor.shape != shape:
        raise error(f"Expected {name} of shape {list(shape)}, but got {list(tensor.shape)}")


def _require_ranks(query: Tensor, key: Tensor, value: Tensor, padding: Tensor | None, mask: Tensor | None) -> None:
    if query.ndim not in (2, 3):
        raise AssertionError(f"Expected a 2-D (unbatched) or 3-D (batched) query, but got a {query.ndim}-D one")
    for name, tensor, ranks in (
        ("key", key, (query.ndim,)),
        ("value", value, (query.ndim,)),
        ("key_padding_mask", padding, (query.ndim - 1,)),
        ("attn_mask", mask, (2, 3)),
    ):
        if tensor is not None and tensor.ndim not in ranks:
            expected = " or ".join(f"{rank}-D" for rank in ranks)
            raise AssertionError(f"For a {query.ndim}-D query, {name} must be {expected}, not {tensor.ndim}-D")


def additive_mask(mask: Tensor, name: str, dtype: dtypes.dtype) -> Any:
    if mask.is_floating_point():
        return mask
    if mask.dtype is not dtypes.bool:
        raise AssertionError(f"{name} must be of a bool or floating point dtype, not {mask.dtype}")
    return mask.new_zeros(mask.shape, dtype=dtype).masked_fill(mask, -math.inf)


def _merged_masks(mask: Tensor | None, padding: Tensor | None, scores: tuple[int, ...], dtype: dtypes.dtype) -> Any:
    """What to add to attention scores of the given shape, or None."""
    batch, heads, queries, keys = scores
    if mask is not None and padding is not None and mask.dtype is not padding.dtype:
        callsite.warn("Giving key_padding_mask and attn_mask different dtypes is deprecated.")
    merged = None
    if mask is not None:
        merged = additive_mask(mask, "attn_mask", dtype)
        _require_shape(merged, "attn_mask", (batch * heads, queries, keys)[-mask.ndim :], RuntimeError)
        merged = merged.reshape(scores) if mask.ndim == 3 else merged
    if padding is not None:
        _require_shape(padding, "key_padding_mask", (batch, keys))
        hidden = additive_mask(padding, "key_padding_mask", dtype)[:, None, None]
        merged = hidden if merged is None else merged + hidden
    return merged


def _projected(inputs: tuple[Tensor, ...], weights: Any, bias: Tensor | None) -> Any:
    """Queries, keys and values. `weights` is either one tensor for the three or a tensor for each."""
    query, key, value = inputs
    width = query.size(-1)
    if isinstance(weights, Tensor):
        if query is key is value:
            return linear(query, weights, bias).chunk(3, -1)
        _require_shape(value, "value", key.shape)
        weights = weights.chunk(3)
    else:
        _require_shape(value, "value", (*key.shape[:-1], value.size(-1)))
        for name, weight, input in zip("qkv", weights, inputs, strict=True):
            if weight is None:
                raise AssertionError(f"use_separate_proj_weight is True, but {name}_proj_weight is None")
            _require_shape(weight, f"{name}_proj_weight", (width, input.size(-1)))
    return [linear(*each) for each in zip(inputs, weights, [None] * 3 if bias is None else bias.chunk(3), strict=True)]


def _split_heads(sequence: Tensor, heads: int) -> Any:
    length, batch, width = sequence.shape
    return sequence.reshape(length, batch, heads, width // heads).permute(1, 2, 0, 3)


def _memory(projected: Tensor, name: str, heads: int, bias: Tensor | None, static: Tensor | None, zero: bool) -> Any:
    """The keys or the values by head, with any learned and zero positions appended."""
    _, batch, width = projected.shape
    if bias is not None:
        if static is not None:
            raise AssertionError(f"bias_{name} cannot be added to static_{name}")
        projected = cat([projected, bias.expand(1, batch, width)])
    if static is None:
        memory = _split_heads(projected, heads)
    else:
        _require_shape(static, f"static_{name}", (batch * heads, static.size(1), width // heads))
        memory = static.unflatten(0, (batch, heads))
    return cat([memory, memory.new_zeros(batch, heads, 1, width // heads)], 2) if zero else memory


@composite()
def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    _require_ranks(query, key, value, key_padding_mask, attn_mask)
    width, batched = query.size(-1), query.ndim == 3
    if is_causal and attn_mask is None:
        raise RuntimeError("is_causal is only a hint about attn_mask, which must be given too")
    if width != embed_dim_to_check or width % num_heads:
        raise AssertionError(
            f"Expected an embedding dimension of {embed_dim_to_check}, divisible by {num_heads} heads, but got {width}"
        )
    if in_proj_weight is None and not use_separate_proj_weight:
        raise AssertionError("Pass in_proj_weight, or set use_separate_proj_weight=True")
    if (bias_k is None) != (bias_v is None):
        raise AssertionError("Give both bias_k and bias_v, or neither")
    if not batched and attn_mask is not None and attn_mask.ndim == 3:
        _require_shape(attn_mask, "attn_mask", (num_heads, len(query), len(key)))

    projections = (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else in_proj_weight
    queries, keys, values = _projected((query, key, value), projections, in_proj_bias)
    if not batched:
        queries, keys, values = (each.unsqueeze(1) for each in (queries, keys, values))
        key_padding_mask = None if key_padding_mask is None else key_padding_mask.unsqueeze(0)
    length, batch, _ = queries.shape
    if keys.size(1) != batch:
        raise RuntimeError(f"Expected key and value with the query's batch size {batch}, but got {keys.size(1)}")
    queries = _split_heads(queries, num_heads)
    keys = _memory(keys, "k", num_heads, bias_k, static_k, add_zero_attn)
    values = _memory(values, "v", num_heads, bias_v, static_v, add_zero_attn)

    causal = is_causal and key_padding_mask is None and not need_weights
    appended = (bias_k is not None) + bool(add_zero_attn)
    masked = (batch, num_heads, length, keys.size(2) - appended)
    mask = None if causal else _merged_masks(attn_mask, key_padding_mask, masked, query.dtype)
    if mask is not None and appended:
        mask = cat([mask, mask.new_zeros(*mask.shape[:-1], appended)], -1)

    dropout_p, weights = dropout_p if training else 0.0, None
    if need_weights:
        scores = (queries * math.sqrt(num_heads / width)) @ keys.mT
        weights = dropout((scores if mask is None else scores + mask.to(scores.dtype)).softmax(-1), dropout_p)
        attended = weights @ values
        weights = weights.mean(1) if average_attn_weights else weights
    else:
        attended = scaled_dot_product_attention(queries, keys, values, mask, dropout_p, causal)
    output = linear(attended.permute(2, 0, 1, 3).reshape(length, batch, width), out_proj_weight, out_proj_bias)
    if batched:
        return output, weights
    return output.squeeze(1), None if weights is None else weights.squeeze(0)
