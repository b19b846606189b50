"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._operators.joining import cat
from clorch._operators.neural.attention_loops import ATTENTION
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
from clorch._runtime.ir.arrays import is_for_accelerator, matmul, summed_to
from clorch._runtime.ir.layout import Layout, Shape, Spec, layout_of
from clorch._runtime.record import segment
from clorch._runtime.system.deferred import jax

__all__ = ["scaled_dot_product_attention"]


# Only this many scores exist at a time. An accelerator needs more to keep it busy.
_SCORES_ON_CPU, _SCORES_ON_ACCELERATOR, _FEWEST_QUERIES = 1 << 21, 1 << 26, 16
_TRIALS_AT_ONCE = 1 << 22

# Takes the rows of some queries from an array that has a row for each, or one for all.
Rows = Callable[[Any], Any]
Block = tuple[list[Array], list[Array]]


def _by_queries(block: Callable[[Rows, Array], Block], query: Array, key: Array) -> Block:
    """`block` takes `Rows` and the queries' positions. Its first results are joined, and its others are added up."""
    length, others = query.shape[-2], math.prod(checks.broadcast(query.shape[:-2], key.shape[:-2])) * key.shape[-2]
    size = max(_FEWEST_QUERIES, (_SCORES_ON_ACCELERATOR if is_for_accelerator() else _SCORES_ON_CPU) // max(others, 1))
    if length <= size:
        return block(lambda array: array, xp.arange(length))

    def at(start: Any, count: int) -> Block:
        def rows(array: Any) -> Any:
            if array is None or array.ndim < 2 or array.shape[-2] == 1:
                return array
            return (
                array[..., start : start + count, :]
                if on_numpy()
                else jax.lax.dynamic_slice_in_dim(array, start, count, -2)
            )

        return block(rows, start + xp.arange(count))

    def add_block(totals: list[Array], start: Any) -> Block:
        own, terms = at(start, size)
        return [total + term for total, term in zip(totals, terms, strict=True)], own

    first, totals = at(0, length % size or size)
    starts, parts = range(length % size or size, length, size), [first]
    if on_numpy():
        for start in starts:
            totals, own = add_block(totals, start)
            parts.append(own)
    else:
        totals, stacks = jax.lax.scan(add_block, totals, np.array(starts))
        parts.append(
            [xp.moveaxis(each, 0, -3).reshape(*each.shape[1:-2], len(starts) * size, each.shape[-1]) for each in stacks]
        )
    return [xp.concatenate(pieces, -2) for pieces in zip(*parts, strict=True)], totals


def _wide_product(left: Array, right: Array) -> Array:
    """`left @ right.mT`, not rounded to a half type, in which a score may overflow."""
    if on_numpy():
        wide = dtypes.widened(dtypes.of(left))
        return matmul(cast(left, wide), cast(right, wide).mT)
    # Given `right.mT` and a batch dimension of size one, XLA makes a transposed copy.
    return xp.einsum("...le,...se->...ls", left, right, preferred_element_type=dtypes.widened(dtypes.of(left))._numpy)


def _weights(query: Array, key: Array, mask: Array | None, positions: Array, causal: bool, scale: float) -> Array:
    scores = _wide_product(query, key) * scale
    if causal:
        scores = xp.where(positions[:, None] >= xp.arange(key.shape[-2]), scores, -xp.inf)
    if mask is not None:
        scores = xp.where(mask, scores, -xp.inf) if mask.dtype == bool else scores + cast(mask, scores.dtype)
    largest = constant(scores).max(-1, keepdims=True, initial=-xp.inf)
    sees_nothing = largest == -xp.inf  # Such a row gets weights of zero, not NaN.
    weights = xp.exp(scores - xp.where(sees_nothing, 0, largest))
    return weights * (1 / xp.where(sees_nothing, 1, weights.sum(-1, keepdims=True)))


def _repeated(shared: Array, sharers: int) -> Array:
    return shared if sharers == 1 else xp.repeat(shared, sharers, -3)


def _after_dropout(array: Array, keep: Array | None, kept_scale: float) -> Array:
    if keep is None:
        return array
    return xp.where(xp.unpackbits(keep, -1, count=array.shape[-1], bitorder="little"), array, 0) * kept_scale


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
) -> tuple[Array, ...]:
    key, value = _repeated(key, sharers), _repeated(value, sharers)
    is_biased = mask is not None and mask.dtype != bool
    has_own_rows = is_biased and mask.ndim > 1 and mask.shape[-2] > 1

    def block(rows: Rows, positions: Array) -> Block:
        weights = _weights(rows(query), key, rows(mask), positions, causal, scale)
        for_weights = _after_dropout(_wide_product(rows(grad), value), rows(keep), kept_scale)
        for_scores = softmax_gradient(for_weights, weights, -1)
        scaled = cast(for_scores * scale, query.dtype)
        kept = cast(_after_dropout(weights, rows(keep), kept_scale), query.dtype)
        joined = [matmul(scaled, key)]
        added = [_wide_product(scaled.mT, rows(query).mT), _wide_product(kept.mT, rows(grad).mT)]
        if is_biased:
            (joined if has_own_rows else added).append(summed_to(for_scores, rows(mask).shape))
        return joined, added

    (for_query, *joined), (for_key, for_value, *added) = _by_queries(block, query, key)
    return for_query, _shared(for_key, sharers), _shared(for_value, sharers), *(joined or added or [None])


def _shared(grad: Array, sharers: int) -> Array:
    if sharers == 1:
        return grad
    return grad.reshape(*grad.shape[:-3], grad.shape[-3] // sharers, sharers, *grad.shape[-2:]).sum(-3)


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
    """`keep` has a bit for each score. Each head of key and value serves `sharers` of the query's.

    The gradient computes the weights again, so nothing of their size is saved.
    """
    key, value = _repeated(key, sharers), _repeated(value, sharers)
    if mask is not None:
        batch = checks.broadcast(query.shape[:-2], key.shape[:-2])
        checks.require_broadcastable_to(mask.shape, (*batch, query.shape[-2], key.shape[-2]))

    def block(rows: Rows, positions: Array) -> Block:
        weights = _weights(rows(query), key, rows(mask), positions, causal, scale)
        return [matmul(cast(_after_dropout(weights, rows(keep), kept_scale), query.dtype), value)], []

    return _by_queries(block, query, key)[0][0]


@op(
    portable=True, differentiable=False, shape=lambda trials_spec: (trials_spec.shape[0], -(-trials_spec.shape[1] // 8))
)
def _as_bits(trials: Raw) -> Array:
    return xp.packbits(trials, -1, bitorder="little")


def _kept_scores(query: Tensor, key: Tensor, dropout_p: float, sharers: int) -> Tensor:
    """Drawn as PyTorch draws them, but a few rows at a time."""
    shape, keys = (
        (*checks.broadcast(query.shape[:-2], _batch_of_keys(key.shape, sharers)), query.size(-2)),
        key.size(-2),
    )
    rows = math.prod(shape)
    step, parts = max(_TRIALS_AT_ONCE // max(keys, 1) if query.is_cpu else rows, 1), []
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
    if enable_gqa and (_sharers(value, query.size(-3)) != sharers or not query.is_cpu or not sharers):
        key, value = (with_heads_repeated(each, query.size(-3)) for each in (key, value))
        sharers = 1
    keep = _kept_scores(query, key, dropout_p, sharers) if dropout_p > 0 else None
    scale = 1 / math.sqrt(max(query.size(-1), 1)) if scale is None else scale
    if attn_mask is None and keep is None and suits(query, key, value):
        return _attend_fused(query, key, value, is_causal, scale)
    result = _attend(
        query, key, value, attn_mask, keep, 1 / (1 - dropout_p) if dropout_p < 1 else 0.0, is_causal, scale, sharers
    )
    return result.contiguous() if keep is not None and query.device.type == "cpu" else result
