"""Attention over sequences of different lengths that are packed end to end."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import arange
from clorch._operators.joining import cat
from clorch.nn.functional import scaled_dot_product_attention

__all__ = ["AuxRequest", "varlen_attn", "varlen_attn_out"]
__getattr__ = missing_names(__name__)


class AuxRequest(NamedTuple):
    """What to return beside the result."""

    lse: bool = False


def varlen_attn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seq_q: Tensor,
    cu_seq_k: Tensor | None,
    max_q: int,
    max_k: int,
    *,
    return_aux: AuxRequest | None = None,
    scale: float | None = None,
    window_size: tuple[int, int] = (-1, -1),
    enable_gqa: bool = False,
    seqused_k: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
) -> Any:
    """Each sequence of (tokens, heads, features) attends to its own keys. `cu_seq_*` say where the sequences start.

    A query sees `window_size` keys to its left and right, or all with -1, counting the last query as level with the
    last key. With `block_table`, keys and values lie in pages. `num_splits` is a hint: a sequence's result never
    depends on the others. The log-sum-exp has the shape (heads, tokens).
    """
    _require_shapes(query, key, value, enable_gqa, is_paged=block_table is not None)
    if len(window_size) != 2:
        raise ValueError(f"window_size takes two numbers, for the left and the right, not {window_size}")
    queries = query.split(_lengths(cu_seq_q, len(query), "cu_seq_q"))
    keys, values = (_sequences(each, cu_seq_k, seqused_k, block_table) for each in (key, value))
    if len(keys) != len(queries):
        raise RuntimeError(f"There are {len(queries)} sequences of queries, but {len(keys)} of keys")
    if max(map(len, queries)) > max_q or max(map(len, keys)) > max_k:
        raise RuntimeError(f"A sequence is longer than max_q={max_q} or max_k={max_k} allows")
    scale = 1 / math.sqrt(query.size(2)) if scale is None else scale
    results, totals = [], []
    for sequence in zip(queries, keys, values, strict=True):
        q, k, v = (each.transpose(0, 1)[None] for each in sequence)
        mask = _window(q, k, *window_size)
        attended = scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=enable_gqa)
        results.append(attended[0].transpose(0, 1))
        if return_aux is not None and return_aux.lse:
            totals.append(_log_sum_exp(q[0].detach(), k[0].detach(), mask, scale))
    return (cat(results), cat(totals, 1)) if totals else cat(results)


def varlen_attn_out(
    out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seq_q: Tensor,
    cu_seq_k: Tensor | None,
    max_q: int,
    max_k: int,
    *,
    return_aux: AuxRequest | None = None,
    scale: float | None = None,
    window_size: tuple[int, int] = (-1, -1),
    enable_gqa: bool = False,
    seqused_k: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
) -> Any:
    """As `varlen_attn`, with the result written to `out`."""
    found = varlen_attn(
        *(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k),
        return_aux=return_aux,
        scale=scale,
        window_size=window_size,
        enable_gqa=enable_gqa,
        seqused_k=seqused_k,
        block_table=block_table,
        num_splits=num_splits,
    )
    result = found[0] if isinstance(found, tuple) else found
    if (out.shape, out.dtype) != (result.shape, result.dtype):
        raise RuntimeError(
            f"out must be {result.dtype} of size {list(result.shape)}, not {out.dtype} {list(out.shape)}"
        )
    out.copy_(result)
    return (out, found[1]) if isinstance(found, tuple) else out


def _require_shapes(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool, is_paged: bool) -> None:
    if query.ndim != 3 or key.ndim != 3 + is_paged or key.shape[:-1] != value.shape[:-1]:
        raise RuntimeError(
            "query, key and value are (tokens, heads, features), with pages before the tokens of a paged key and "
            f"value, but their sizes are {list(query.shape)}, {list(key.shape)} and {list(value.shape)}"
        )
    heads, shared = query.size(1), key.size(-2)
    if heads % shared if enable_gqa else heads != shared:
        raise ValueError(f"{heads} heads of queries need as many of keys, or a divisor with enable_gqa, not {shared}")


def _lengths(starts: Tensor | None, total: int, name: str) -> list[int]:
    bounds = [] if starts is None or starts.ndim != 1 else starts.tolist()
    lengths = [stop - start for start, stop in itertools.pairwise(bounds)]
    if not lengths or bounds[0] != 0 or bounds[-1] != total or min(lengths) < 0:
        raise RuntimeError(f"{name} must be a vector that rises from 0 to the number of tokens, {total}")
    return lengths


def _sequences(packed: Tensor, starts: Tensor | None, used: Tensor | None, pages: Tensor | None) -> list[Tensor]:
    if pages is None:
        slots = list(packed.split(_lengths(starts, len(packed), "cu_seq_k")))
    elif used is None:
        raise RuntimeError("block_table needs seqused_k, which says how much of each sequence's pages is filled")
    else:
        # Entries past a sequence's end need not name a page.
        counts = (-(-count // packed.size(1)) for count in used.tolist())
        slots = [packed[row[:count]].flatten(0, 1) for row, count in zip(pages, counts, strict=False)]
    if used is None:
        return slots
    lengths = used.tolist()
    if len(lengths) != len(slots) or any(not 0 <= n <= len(slot) for n, slot in zip(lengths, slots, strict=True)):
        raise RuntimeError("seqused_k must hold a length for each sequence, which fits in the room that it has")
    return [slot[:length] for slot, length in zip(slots, lengths, strict=True)]


def _window(query: Tensor, key: Tensor, left: int, right: int) -> Tensor | None:
    if left < 0 and right < 0:
        return None
    rows, columns = query.size(-2), key.size(-2)
    ahead = arange(columns, device=query.device) - arange(columns - rows, columns, device=query.device)[:, None]
    mask: Tensor = (ahead >= -(rows + columns if left < 0 else left)) & (
        ahead <= (rows + columns if right < 0 else right)
    )
    return mask


def _log_sum_exp(query: Tensor, key: Tensor, mask: Tensor | None, scale: float) -> Any:
    scores = query.float() @ key.float().repeat_interleave(len(query) // len(key), 0).mT * scale
    return (scores if mask is None else scores.masked_fill(~mask, -math.inf)).logsumexp(-1)
