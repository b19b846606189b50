"""Order statistics: the element of a given rank, medians, modes and quantiles."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._core.dispatch.signature import as_number
from clorch._operators.extrema import nonempty_axes, picked_gradient, selection_bounds, shared_gradient
from clorch._operators.ordering.sorting import selection, stable_order
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    METHOD,
    OUT,
    Array,
    Operand,
    Promote,
    Tensor,
    cast,
    checks,
    composite,
    constant,
    dtypes,
    named_result,
    op,
    xp,
)
from clorch._runtime.system.deferred import jax

__all__ = ["kthvalue", "median", "mode", "nanmedian", "nanquantile", "quantile"]

_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")
_LARGEST_EXACT_FLOAT32 = 2**24

_ranking = functools.partial(selection, refuses=(BOOLEAN, COMPLEX), gradient=picked_gradient)


def _ranked(name: str, input: Array, dim: int, keepdim: bool, rank_of: Callable[[Array], Array]) -> tuple[Array, Array]:
    """One element along `dim`, and its index. `rank_of` finds its place in each sorted row."""
    axes = nonempty_axes(input, checks.integer(dim, "dim"), name)
    rows = xp.moveaxis(input, axes[0], -1) if axes else input[None]
    order = stable_order(rows, rows.ndim - 1)
    rank = xp.broadcast_to(rank_of(xp.take_along_axis(rows, order, -1)), rows.shape[:-1])
    index = xp.take_along_axis(order, rank[..., None], -1)
    found = xp.take_along_axis(rows, index, -1)[..., 0], index[..., 0]
    return (xp.expand_dims(found[0], axes), xp.expand_dims(found[1], axes)) if keepdim else found


@_ranking(
    METHOD | OUT | Form.EXACT_OUT | Form.SEPARATE_OUT,
    bounds=selection_bounds,
    returns=named_result("kthvalue", "values indices"),
)
def kthvalue(input: Array, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Array, Array]:
    def rank_of(rows: Array) -> Array:
        if not 1 <= checks.integer(k, "k") <= rows.shape[-1]:
            raise RuntimeError(f"kthvalue(): k={k} is not between 1 and the size, {rows.shape[-1]}")
        return xp.asarray(k - 1)

    return _ranked("kthvalue", input, dim, keepdim, rank_of)


def _middle_or_first_nan(rows: Array) -> Array:
    count = (rows == rows).sum(-1)
    return xp.where(count < rows.shape[-1], count, (count - 1) // 2)


def _middle_of_numbers(rows: Array) -> Array:
    return xp.maximum((rows == rows).sum(-1) - 1, 0) // 2


@_ranking(bounds=selection_bounds, returns=named_result("median", "values indices"))
def _median(input: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    return _ranked("median", input, dim, keepdim, _middle_or_first_nan)


@_ranking(returns=named_result("nanmedian", "values indices"))
def _nanmedian(input: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    return _ranked("nanmedian", input, dim, keepdim, _middle_of_numbers)


@_ranking(
    gradient=lambda grad, input, result: shared_gradient(grad, input, result, None), saves=None, node="MedianBackward0"
)
def _overall_median(input: Array, skips_nan: bool) -> Array:
    if not input.size:
        # What NaN converts to on x86: the lowest value of the wider integers, whose low bytes are zero.
        empty = math.nan if input.dtype.kind == "f" else np.iinfo(input.dtype).min * (input.dtype.itemsize >= 4)
        return xp.full((), empty, input.dtype)
    return _ranked("median", input.reshape(-1), 0, False, _middle_of_numbers if skips_nan else _middle_or_first_nan)[0]


def _require_dim_to_keep(name: str, dim: int | None, keepdim: bool) -> None:
    if dim is None and keepdim:
        raise TypeError(f"{name}() takes keepdim only together with dim")


@composite(METHOD | OUT | Form.EXACT_OUT)
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    _require_dim_to_keep("median", dim, keepdim)
    return _overall_median(input, False) if dim is None else _median(input, dim, keepdim)


@composite(METHOD | OUT | Form.EXACT_OUT)
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    _require_dim_to_keep("nanmedian", dim, keepdim)
    return _overall_median(input, True) if dim is None else _nanmedian(input, dim, keepdim)


def _end_of_first_longest_run(rows: Array) -> Array:
    positions = xp.arange(rows.shape[-1])
    starts = xp.where(rows != xp.roll(rows, 1, -1), positions, 0)
    return (positions - jax.lax.cummax(starts, rows.ndim - 1)).argmax(-1)


@_ranking(
    METHOD | OUT | Form.EXACT_OUT, portable=False, refuses=(COMPLEX,), returns=named_result("mode", "values indices")
)
def mode(input: Array, dim: int = -1, keepdim: bool = False) -> tuple[Array, Array]:
    return _ranked("mode", input, dim, keepdim, _end_of_first_longest_run)


def _check_fractions(q: Array) -> None:
    if not ((q >= 0) & (q <= 1)).all():
        raise RuntimeError(f"quantile(): q={q} lies outside [0, 1]")


@op(promote=Promote.COMMON, portable=True, check=_check_fractions, saves=())
def _quantile(
    input: Array, q: Operand, axes: tuple[int, ...], keepdim: bool, interpolation: str, skips_nan: bool
) -> Array:
    kept = [size for axis, size in enumerate(input.shape) if axis not in axes]
    rows = xp.moveaxis(input, axes, range(-len(axes), 0)).reshape(*kept, -1)
    rows = xp.take_along_axis(rows, stable_order(rows, len(kept)), -1)
    last = rows.shape[-1] - 1
    count = (rows == rows).sum(-1, keepdims=True)
    fractions = cast(q.reshape(-1), dtypes.float64 if last > _LARGEST_EXACT_FLOAT32 else input.dtype)
    ranks = fractions * cast(xp.maximum(count - 1, 0), fractions.dtype)
    if not skips_nan:
        ranks = xp.where(count <= last, last, ranks)

    def at(rounding: Callable[[Array], Array]) -> Array:
        return xp.take_along_axis(rows, xp.clip(rounding(constant(ranks)).astype(np.int64), 0, last), -1)

    if interpolation in ("linear", "midpoint"):
        below, above = at(xp.floor), at(xp.ceil)
        weight = cast(ranks - xp.floor(ranks), input.dtype) if interpolation == "linear" else 0.5
        found = xp.where(weight < 0.5, below + weight * (above - below), above - (above - below) * (1 - weight))
    else:
        found = at({"lower": xp.floor, "higher": xp.ceil, "nearest": xp.round}[interpolation])
    shape = [1 if axis in axes else size for axis, size in enumerate(input.shape)] if keepdim else kept
    return found.reshape((*shape, *q.shape))


def _quantiles(name: str, input: Tensor, q: Any, dim: int | None, keepdim: bool, interpolation: str) -> Any:
    if interpolation not in _INTERPOLATIONS:
        raise RuntimeError(f"{name}() interpolation must be one of {', '.join(_INTERPOLATIONS)}, not {interpolation}")
    if not input.numel():
        raise RuntimeError(f"{name}(): the input is empty")
    if input.dtype not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(f"{name}(): the input must be float32 or float64, not {input.dtype}")
    if isinstance(q, Tensor):
        if q.ndim > 1:
            raise RuntimeError(f"{name}(): q can be at most 1D, but it has shape {list(q.shape)}")
        if q.dtype is not input.dtype:
            raise RuntimeError(f"{name}() q tensor must have the input's dtype {input.dtype}, not {q.dtype}")
        q = q if interpolation == "linear" else q.detach()
    elif not isinstance(as_number(q), int | float):
        raise TypeError(f"{name}(): argument 'q' must be float or Tensor, not {type(q).__name__}")
    axes = checks.reduced_axes(None if dim is None else checks.integer(dim, "dim"), input.ndim)
    found = _quantile(input, q, axes, keepdim, interpolation, name == "nanquantile")
    return found.movedim(-1, 0) if isinstance(q, Tensor) and q.ndim else found


@composite(METHOD | OUT | Form.EXACT_OUT)
def quantile(
    input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Any:
    return _quantiles("quantile", input, q, dim, keepdim, interpolation)


@composite(METHOD | OUT | Form.EXACT_OUT)
def nanquantile(
    input: Tensor, q: Any, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Any:
    return _quantiles("nanquantile", input, q, dim, keepdim, interpolation)
