"""Counting the elements that fall in each bin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._core.tensor.making import on_host
from clorch._operators.arguments import require_tensors
from clorch._operators.factories import linspace
from clorch._operators.ordering.searching import bisect
from clorch._operators.toolkit import (
    INTEGRAL,
    METHOD,
    OUT,
    Array,
    Raw,
    Tensor,
    add_at,
    cast,
    checks,
    composite,
    dtypes,
    named_result,
    on_numpy,
    op,
    xp,
)
from clorch._operators.underived import without_derivative
from clorch._runtime.system.deferred import jax

__all__ = ["bincount", "histc", "histogram", "histogramdd"]

_Histogram = named_result("histogram", "hist bin_edges")
_HistogramDD = named_result("histogramdd", "hist bin_edges")
_NO_DERIVATIVE = "histogram has no derivative. Detach its input"


@op(portable=True, differentiable=False, sizes=("length",))
def _bincount(input: Array, weights: Array | None, length: int) -> Array:
    if weights is None:
        return add_at(xp.zeros(length, np.int64), input.astype(np.int64), 1)
    weights = weights if weights.dtype == np.float32 else cast(weights, dtypes.float64)
    return add_at(xp.zeros(length, weights.dtype), input.astype(np.int64), weights)


@composite(METHOD)
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Any:
    if checks.integer(minlength, "minlength") < 0:
        raise RuntimeError(f"bincount(): minlength should be >= 0, but got {minlength}")
    if input.dtype._category != INTEGRAL:
        raise NotImplementedError(f'"bincount" not implemented for {input.dtype}')
    if input.is_meta:
        raise NotImplementedError("bincount(): the result's shape depends on the data, and a meta tensor has none")
    if input.shape == (0,):
        return input.new_zeros(minlength, dtype=dtypes.int64)
    labels = on_host(input)
    if input.ndim != 1 or labels.min() < 0:
        raise RuntimeError("bincount: the input must be a vector of integers, none of them negative.")
    if weights is not None:
        require_tensors("bincount", weights=weights)
        if weights.shape != input.shape:
            raise RuntimeError(f"bincount(): weights must have shape {list(input.shape)}, not {list(weights.shape)}")
    counts = _bincount(input, weights, max(int(labels.max()) + 1, minlength))
    return without_derivative([counts], [weights], "bincount has no derivative. Detach its weights")[0]


def _check_range(low: Array, high: Array) -> None:
    low, high = cast(low, dtypes.float64), cast(high, dtypes.float64)
    if not (np.isfinite(low) and np.isfinite(high)):
        raise RuntimeError(f"the histogram's range of [{low}, {high}] is not finite")
    if low > high:
        raise RuntimeError(f"the histogram's min should not exceed its max, but got min {low} and max {high}")


@op(portable=True, differentiable=False, check=_check_range)
def _outer_edges(low: Raw, high: Raw, margin: float) -> tuple[Array, Array]:
    """The range in double precision. An empty one is widened by `margin` at each end."""
    low, high = cast(low, dtypes.float64), cast(high, dtypes.float64)
    return xp.where(low == high, low - margin, low), xp.where(low == high, high + margin, high)


def _require_bins(name: str, bins: Any) -> int:
    count = checks.integer(bins, "bins")
    if count <= 0:
        raise RuntimeError(f"{name}(): bins must be > 0, but got {count}")
    return count


@op(portable=True, differentiable=False)
def _histc(input: Array, low: Array, high: Array, bins: int) -> Array:
    exact = dtypes.of(input) if dtypes.of(input).is_floating_point else dtypes.float64

    def rounded(array: Array) -> Array:
        return cast(cast(array, exact), dtypes.widened(exact))

    values, low, high = rounded(input.reshape(-1)), rounded(low), rounded(high)
    width = rounded(high - low)
    if not on_numpy():
        # XLA would multiply by the reciprocal, whose rounding moves a value on an edge to another bin.
        width = jax.lax.optimization_barrier(xp.broadcast_to(width, values.shape))
    places = rounded(rounded(rounded(values - low) * bins) / width)
    slots = xp.where((values >= low) & (values <= high), xp.clip(places.astype(np.int64), 0, bins - 1), bins)
    return cast(add_at(xp.zeros(bins + 1, np.int64), slots, 1)[:bins], input.dtype)


@composite(METHOD | OUT | Form.EXACT_OUT)
def histc(input: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Any:
    if not input.is_floating_point() and (input.is_cpu or input.dtype._category != INTEGRAL):
        raise NotImplementedError(f'"histc" not implemented for {input.dtype}')
    bins, input = _require_bins("histc", bins), input.detach()
    low, high = input.aminmax() if min == max and input.numel() else (min, max)
    return _histc(input, *_outer_edges(low, high, 1), bins)


@op(portable=True, differentiable=False)
def _binned(points: Array, edges: Sequence[Array], weight: Array | None, density: bool) -> Array:
    shape = [len(bounds) - 1 for bounds in edges]
    slots, inside = xp.zeros(len(points), np.int64), xp.ones(len(points), bool)
    for values, bounds, count in zip(points.T, edges, shape, strict=True):
        # The last bin includes its right edge.
        slots = slots * count + xp.clip(bisect(bounds, values, right=True) - 1, 0, count - 1)
        inside &= (values >= bounds[0]) & (values <= bounds[-1])
    amounts = xp.where(inside, 1 if weight is None else weight.reshape(-1), 0).astype(np.float64)
    hist = add_at(xp.zeros(math.prod(shape), np.float64), slots, amounts).reshape(shape)
    if density:
        hist = hist / hist.sum()
        for axis, bounds in enumerate(edges):
            hist = hist / xp.diff(bounds).reshape(-1, *[1] * (len(shape) - axis - 1))
    return cast(hist, points.dtype)


def _even_edges(values: Tensor, bins: Any, limits: Sequence[float] | None) -> Any:
    if limits is None:
        limits = values.aminmax() if values.numel() else (0, 1)
    low, high = _outer_edges(limits[0], limits[1], 0.5)
    return linspace(low, high, _require_bins("histogram", bins) + 1, dtype=values.dtype, device=values.device)


def _given_edges(values: Tensor, bins: Tensor) -> Any:
    require_tensors("histogram", bins=bins)
    if bins.dtype is not values.dtype or bins.ndim != 1 or len(bins) < 2:
        raise RuntimeError(
            f"histogram(): bins must be a vector of at least two edges with the input's dtype {values.dtype}, "
            f"but got {bins.dtype} of shape {list(bins.shape)}"
        )
    return bins


@composite()
def histogramdd(
    input: Tensor, bins: Any, range: Sequence[float] | None = None, weight: Tensor | None = None, density: bool = False
) -> Any:
    if input.ndim < 2:
        raise RuntimeError(f"histogramdd(): the input must be 2D or more, but it is {input.ndim}D")
    if input.dtype not in (dtypes.float32, dtypes.float64):
        raise NotImplementedError(f'"histogramdd" not implemented for {input.dtype}')
    rank = input.shape[-1]
    bins = bins if isinstance(bins, tuple | list) else [bins] * rank
    if len(bins) != rank:
        raise RuntimeError(f"histogramdd(): points with {rank} coordinates need as many bins, but got {len(bins)}")
    if range is not None and len(range) != 2 * rank:
        raise RuntimeError(f"histogramdd(): range should have {2 * rank} elements, but got {len(range)}")
    if weight is not None:
        require_tensors("histogramdd", weight=weight)
        if weight.dtype is not input.dtype or (weight.shape or (1,)) != input.shape[:-1]:
            raise RuntimeError(
                f"histogram(): weight must be {input.dtype} with one element for each point, "
                f"but got {weight.dtype} of shape {list(weight.shape)} for points of shape {list(input.shape[:-1])}"
            )
    points = input.detach().flatten(0, -2)
    edges = [
        _given_edges(points, given)
        if isinstance(given, Tensor) and (given.ndim or given.is_floating_point())
        else _even_edges(points[:, axis], given, None if range is None else range[2 * axis : 2 * axis + 2])
        for axis, given in enumerate(bins)
    ]
    sources = [input, weight, *(given for given in bins if isinstance(given, Tensor))]
    (hist,) = without_derivative([_binned(points, edges, weight, density)], sources, _NO_DERIVATIVE)
    return _HistogramDD((hist, tuple(edges)))


@composite(METHOD | OUT | Form.EXACT_OUT)
def histogram(
    input: Tensor,
    bins: Any = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Any:
    if isinstance(bins, Tensor) and range is not None:
        raise TypeError("histogram() takes a range only with a number of bins, not with their edges")
    if weight is not None:
        require_tensors("histogram", weight=weight)
        weight = weight.reshape(-1)
    hist, (edges,) = histogramdd(input.reshape(-1, 1), [bins], range, weight, density)
    return _Histogram((hist, *without_derivative([edges.detach().clone()], [input, weight, edges], _NO_DERIVATIVE)))
