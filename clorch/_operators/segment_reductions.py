"""Reductions over consecutive runs of elements."""

from __future__ import annotations

import math
from typing import Any

from clorch._operators.addressing import ELEMENTS, INDEX_DTYPES, require_index
from clorch._operators.ordering.searching import bisect
from clorch._operators.scattering import scatter_reduce
from clorch._operators.toolkit import Array, Raw, Tensor, add_at, checks, composite, dtypes, op, xp

__all__ = ["_segment_reduce", "segment_reduce"]

_IDENTITIES = {"sum": 0, "mean": 0, "prod": 1, "amax": -math.inf, "amin": math.inf}


def _check_lengths(bounds: Array, size: int, checks_lengths: bool) -> None:
    if checks_lengths and (bounds < 0).any():
        raise RuntimeError("segment_reduce(): lengths contains a negative value")
    if checks_lengths and (bounds.sum(-1) != size).any():
        raise RuntimeError(f"segment_reduce(): each row of lengths must sum to the size of the axis, which is {size}")


@op(portable=True, differentiable=False, check=_check_lengths)
def _membership(bounds: Array, size: int, are_lengths: bool, checks_lengths: bool) -> tuple[Array, Array]:
    """Each element's segment, counted from 1, and each segment's length. The elements at either side are in none."""
    offsets = xp.pad(bounds.cumsum(-1), [(0, 0)] * (bounds.ndim - 1) + [(1, 0)]) if are_lengths else bounds
    positions = xp.broadcast_to(xp.arange(size), (*bounds.shape[:-1], size))
    return bisect(offsets, positions, right=True), offsets[..., 1:] - offsets[..., :-1]


@op(portable=True, linear=True, node="SegmentReduceBackward0")
def _running_sums(start: Array, axis: int, segments: Raw, data: Array) -> Array:
    """Half types are rounded after each addition, as in PyTorch."""
    return add_at(start, ELEMENTS.key(start.shape, axis, segments), data)


@composite()
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Any:
    bounds = lengths if offsets is None else offsets
    if indices is not None or bounds is None:
        raise RuntimeError("segment_reduce(): give either lengths or offsets. Segments by indices are not supported")
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    if reduce not in _IDENTITIES:
        raise RuntimeError(f"segment_reduce(): reduce={reduce} is not among {', '.join(_IDENTITIES)}")
    if not data.is_floating_point():
        raise NotImplementedError(f'"segment_reduce" not implemented for {data.dtype}')
    require_index("segment_reduce", bounds, INDEX_DTYPES)
    axis = checks.wrap_dim(axis, data.ndim)
    if not data.ndim or axis != bounds.ndim - 1 or bounds.shape[:axis] != data.shape[:axis]:
        raise RuntimeError(
            f"segment_reduce(): axis {axis} must be the last dimension of the lengths or offsets, and the earlier ones "
            f"must match the data's, but the shapes are {list(bounds.shape)} and {list(data.shape)}"
        )
    membership = _membership(bounds, data.shape[axis], offsets is None, offsets is None and not unsafe)
    segments, counts = (each[(..., *[None] * (data.ndim - bounds.ndim))] for each in membership)
    count = counts.shape[axis]
    shape, segments = (*data.shape[:axis], count + 2, *data.shape[axis + 1 :]), segments.expand(data.shape)
    if reduce in ("sum", "mean"):
        result = _running_sums(data.new_full(shape, initial or 0), axis, segments, data).narrow(axis, 1, count).clone()
    else:
        terms = data.to(dtypes.widened(data.dtype))
        totals = scatter_reduce(terms.new_full(shape, _IDENTITIES[reduce]), axis, segments, terms, reduce)
        result = _with_initial(totals.narrow(axis, 1, count), reduce, initial)
    if reduce == "mean":
        result = result / (counts if initial is None else counts.clamp(min=1))
    return result.to(data.dtype).contiguous()


def _with_initial(totals: Tensor, reduce: str, initial: float | None) -> Any:
    if initial is None:
        return totals.clone()
    if reduce in ("amax", "amin"):
        return totals.clamp(min=initial) if reduce == "amax" else totals.clamp(max=initial)
    return totals * initial


_segment_reduce = segment_reduce
