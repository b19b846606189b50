"""Softmax, norms and attention."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from clorch.distributed.tensor._choosing import Dims
from clorch.distributed.tensor._parts import completed, redistributed
from clorch.distributed.tensor._placing import REPLICATE
from clorch.distributed.tensor._rules.indexing import along
from clorch.distributed.tensor._rules.reductions import log_of_total, shifted, widened
from clorch.distributed.tensor._rules.registry import Call, Function, broadcast_labels, is_divided, labels_without, rule

_parallel_losses = 0


@contextlib.contextmanager
def loss_parallel() -> Iterator[None]:
    """During the block, `log_softmax` along a divided dimension stays divided. `cross_entropy` always does."""
    global _parallel_losses
    _parallel_losses += 1
    try:
        yield
    finally:
        _parallel_losses -= 1


def log_probabilities(logits: Any, dim: int) -> Any:
    """Only two numbers for each row travel."""
    exponents = shifted(completed(logits), [dim])[0]
    return exponents - log_of_total(exponents, [dim])


@rule("log_softmax softmax softmin")
def _softmax(call: Call, input: Any, dim: Any, *args: Any, **kwargs: Any) -> Dims | Function | None:
    if dim is None or not input.ndim:
        return None
    axis = dim % input.ndim
    if call.name != "log_softmax" or not is_divided(input, [axis]):
        return along(call, [axis])
    dtype = kwargs.get("dtype") or next((each for each in args if not isinstance(each, int)), None)

    def log_softmax(input: Any, *args: Any, **kwargs: Any) -> Any:
        if _parallel_losses:
            return log_probabilities(widened(input.to(dtype or input.dtype)), axis).to(dtype or input.dtype)
        placing = input._placing
        whole_rows = [REPLICATE if (at, axis) in placing.splits else each for at, each in enumerate(placing.placements)]
        return call.func(redistributed(input, placing.with_placements(whole_rows)), *args, **kwargs)

    return log_softmax


@rule("layer_norm rms_norm")
def _normalized(call: Call, input: Any, normalized_shape: int | Sequence[int], *args: Any, **kwargs: Any) -> Dims:
    count = 1 if isinstance(normalized_shape, int) else len(normalized_shape)
    labels = labels_without(input.ndim, range(-count, 0))
    return Dims([(input, labels)], tuple(labels))


@rule("adaptive_avg_pool2d avg_pool2d group_norm max_pool2d")
def _by_examples(call: Call, input: Any, *args: Any, **kwargs: Any) -> Dims:
    labels = labels_without(input.ndim, range(1, input.ndim))
    return Dims([(input, labels)], tuple(labels), needs_every_part=True)


@rule("scaled_dot_product_attention")
def _attention(
    call: Call,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Dims:
    batch, queries = call.results[0].shape[:-2], None if is_causal else "queries"

    def leading(tensor: Any) -> list[Any]:
        labels = broadcast_labels(tensor.shape[:-2], batch)
        if enable_gqa and labels and tensor.size(-3) > 1:  # Each rank then gets whole groups.
            labels[-1] = len(batch) - 1
        return labels

    operands = [(query, [*leading(query), queries, None]), *[(x, [*leading(x), None, None]) for x in (key, value)]]
    if attn_mask is not None and attn_mask.ndim > 1:
        operands.append((attn_mask, [*leading(attn_mask), queries if attn_mask.size(-2) > 1 else None, None]))
    return Dims(operands, (*range(len(batch)), queries, None), needs_every_part=True)
