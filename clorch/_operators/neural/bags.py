"""Sums, means and maxima over bags of a table's rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._operators.factories import arange
from clorch._operators.indexing import index_limit
from clorch._operators.neural.embedding import renormalize, table_rows
from clorch._operators.toolkit import COMPLEX, Array, Promote, Raw, Tensor, add_at, composite, dtypes, op, xp
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.layout import Spec
from clorch._runtime.ir.limit import Limit
from clorch._runtime.system.deferred import jnp

__all__ = ["embedding_bag"]

MODES = ("sum", "mean", "max")


def _check_offsets(input_spec: Spec, offsets: Array) -> None:
    if offsets.size and (offsets[0] != 0 or offsets[-1] > input_spec.size or (np.diff(offsets) < 0).any()):
        raise RuntimeError(f"offsets must rise from 0 to at most the input's length {input_spec.size}, not {offsets}")


@op(portable=True, differentiable=False, check=_check_offsets, sizes=("count",))
def _membership(input: Raw, offsets: Raw, count: int, padding_idx: int | None) -> tuple[Array, Array]:
    """Each index's bag, and each of the `count` bags' size. An index that is in none gets bag number `count`."""
    starts = add_at(xp.zeros(input.size + 1, np.int64), xp.clip(offsets, 0, input.size), 1)
    bags = xp.clip(xp.cumsum(starts)[:-1] - 1, 0, count)
    if padding_idx is not None:
        bags = xp.where(input == padding_idx, count, bags)
    return bags, add_at(xp.zeros(count + 1, np.int64), bags, 1)[:-1]


def _row_limits(weight_spec: Spec) -> dict[str, Limit]:
    return {"input": index_limit(weight_spec.shape[0], 0, lowest=0, error=RuntimeError)}


def _by_member(grad: Array, bags: Array) -> Array:
    return xp.concatenate([grad, xp.zeros((1, grad.shape[1]), grad.dtype)])[bags]


def _frequencies(rows: Array, weight: Spec) -> Array:
    counts = add_at(xp.zeros(weight.shape[0], np.int64), rows, 1)
    if weight.device is not CPU:
        return counts[rows]
    # PyTorch's CPU kernel gives the k-th distinct row the count of the k-th of all the sorted rows, and so do we.
    return counts[xp.sort(rows)[(xp.cumsum(counts > 0) - 1)[rows]]]


def _table_gradient(
    grad: Array, weight_spec: Spec, input: Array, bags: Array, factors: Array | None, by_frequency: bool
) -> Array:
    rows, shares = table_rows(input, weight_spec), _by_member(grad, bags)
    if factors is not None:
        shares = shares * factors[:, None]
    if by_frequency:
        shares = shares / _frequencies(rows, weight_spec).astype(grad.dtype)[:, None]
    return add_at(xp.zeros(weight_spec.shape, grad.dtype), rows, shares)


@op(
    promote=Promote.MATCH,
    portable=True,
    refuses=(COMPLEX,),
    gradient={
        "weight": _table_gradient,
        "factors": lambda grad, weight, input, bags: (_by_member(grad, bags) * weight[table_rows(input, weight)]).sum(
            1
        ),
    },
    limits=_row_limits,
    sizes=("count",),
)
def _embedding_bag(
    weight: Array, input: Raw, bags: Raw, factors: Array | None, count: int, by_frequency: bool
) -> Array:
    members = weight[table_rows(input, weight)]
    totals = xp.zeros((count + 1, weight.shape[1]), weight.dtype)
    return add_at(totals, bags, members if factors is None else members * factors[:, None])[:-1]


@op(portable=True, limits=_row_limits)
def _members(input: Raw, weight: Array) -> Array:
    return weight[table_rows(input, weight)]


@op(promote=Promote.MATCH, refuses=(COMPLEX,), differentiable=False, limits=_row_limits)
def _largest_rows(weight: Array, input: Raw, bags: Raw, count: int) -> Array:
    """For each bag and column, the first of its rows that has the largest value. Row 0 for an empty bag."""
    rows, shape, length = table_rows(input, weight), (count + 1, weight.shape[1]), input.size
    members = weight[rows]
    largest = jnp.full(shape, -jnp.inf, weight.dtype).at[bags].max(members)
    places = jnp.where((members == largest[bags]) | jnp.isnan(members), jnp.arange(length)[:, None], length)
    return jnp.append(rows, 0).astype(np.int64)[jnp.full(shape, length).at[bags].min(places)[:-1]]


def bags_of(input: Tensor, offsets: Tensor) -> Tensor:
    """The last offset at or before each index, whether or not that is padding."""
    return _membership(input, offsets, len(offsets), None)[0]


def pool_bags(
    weight: Tensor,
    input: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: str,
    sparse: bool,
    factors: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The pooled bags, their sizes, and for "max" the rows chosen (otherwise the sizes again)."""
    if (weight.ndim, input.ndim, offsets.ndim) != (2, 1, 1):
        raise RuntimeError(
            f"Expected a 2-D weight, 1-D indices and 1-D offsets, but got ranks {weight.ndim, input.ndim, offsets.ndim}"
        )
    if offsets.dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(f"Expected offsets to be torch.int64 or torch.int32, not {offsets.dtype}")
    if factors is not None and (mode != "sum" or factors.shape != input.shape):
        raise RuntimeError("per_sample_weights needs mode 'sum', and one weight for each index")
    if padding_idx is not None:
        if not -len(weight) <= padding_idx < len(weight):
            raise RuntimeError(f"padding_idx must be within the {len(weight)} embeddings, but got {padding_idx}")
        padding_idx %= len(weight)
    count = len(offsets) - bool(include_last_offset)
    if count < 0:
        raise RuntimeError("include_last_offset needs at least one offset")
    bags, sizes = _membership(input, offsets, count, padding_idx)
    if mode == "max":
        chosen = _largest_rows(weight, input, bags, count)
        return weight.gather(0, chosen).where(sizes[:, None] > 0, 0), sizes, chosen
    if sparse:
        from clorch._operators.sparse.lookups import looked_up

        counted = bags < count if padding_idx is not None or include_last_offset or not count else None
        weight = looked_up(_members, input, weight, counted, by_frequency)
        input, by_frequency = arange(len(input), device=input.device), False
    totals = _embedding_bag(weight, input, bags, factors, count, by_frequency)
    return totals if mode == "sum" else totals / sizes.clamp_min(1)[:, None], sizes, sizes


@composite()
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Any:
    factors = per_sample_weights
    if factors is not None and factors.shape != input.shape:
        raise ValueError(f"per_sample_weights has shape {factors.shape}, but the input has shape {input.shape}")
    if weight.ndim != 2:
        raise ValueError(f"weight must be 2-D, but its shape is {list(weight.shape)}")
    if input.ndim == 2 and offsets is None:
        offsets, include_last_offset = arange(len(input), device=input.device) * input.size(1), False
        input, factors = input.reshape(-1), None if factors is None else factors.reshape(-1)
    elif input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError("Expected either a 1-D input with 1-D offsets, or a 2-D input with offsets=None")
    if mode not in MODES:
        raise ValueError(f"mode takes 'sum', 'mean' or 'max', not {mode!r}")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError("mode 'max' supports neither scale_grad_by_freq nor sparse")
    if factors is not None and mode != "sum":
        raise NotImplementedError(f"per_sample_weights needs mode='sum', not {mode!r}")
    if max_norm is not None:
        renormalize(weight, input, max_norm, norm_type)
    return pool_bags(
        weight, input, offsets, scale_grad_by_freq, mode, sparse, factors, include_last_offset, padding_idx
    )[0]
