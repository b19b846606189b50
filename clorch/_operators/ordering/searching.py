"""Finding where values lie, or belong, among others."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._operators.arguments import require_tensors
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    METHOD,
    OUT,
    Array,
    Operand,
    Promote,
    Raw,
    Tensor,
    bounds,
    cast,
    checks,
    composite,
    dtypes,
    on_numpy,
    op,
    set_at,
    xp,
)
from clorch._runtime.ir.sizes import capacity
from clorch._runtime.system.deferred import jax

__all__ = ["bucketize", "isin", "nonzero_static", "searchsorted"]

# Up to this many test elements, comparing with each is quicker than sorting them.
_MOST_COMPARED_DIRECTLY = 32


def bisect(rows: Array, values: Array, right: bool) -> Array:
    """Where `values` belong in the sorted last dimension of `rows`. One row serves values of any shape.

    The probes are those of the textbook search, so the result is PyTorch's even for a NaN or a row that is not sorted.
    """
    size = rows.shape[-1]

    def halve(_: Any, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        start, end = bounds
        middle = (start + end) >> 1
        probe = xp.minimum(middle, size - 1)
        met = rows[probe] if rows.ndim == 1 else xp.take_along_axis(rows, probe, -1)
        stops = (met > values if right else met >= values) | (start == end)
        return xp.where(stops, start, middle + 1), xp.where(stops, middle, end)

    bounds = xp.zeros(values.shape, np.int64), xp.full(values.shape, size, np.int64)
    if size and not on_numpy():
        return jax.lax.fori_loop(0, capacity(size).bit_length(), halve, bounds)[0]
    for step in range(size.bit_length()):
        bounds = halve(step, bounds)
    return bounds[0]


def _check_sorter(sorter: Array | None) -> None:
    if sorter is not None and ((sorter < 0) | (sorter >= sorter.shape[-1])).any():
        raise RuntimeError("searchsorted(): sorter holds a position outside the sequence")


def _insertion_points(rows: Array, values: Operand, sorter: Raw | None, right: bool, out_int32: bool) -> Array:
    if sorter is not None:
        rows = xp.take_along_axis(rows, xp.clip(sorter, 0, rows.shape[-1] - 1), -1)
    return cast(bisect(rows, values, right), dtypes.int32 if out_int32 else dtypes.int64)


_SEARCH: dict[str, Any] = {
    "promote": Promote.EXACT,
    "portable": True,
    "refuses": (BOOLEAN, COMPLEX),
    "differentiable": False,
    "bounds": lambda rows_spec: bounds.below(rows_spec.shape[-1] + 1),
}
_search = op(name="searchsorted", **_SEARCH)(_insertion_points)
_search_with_sorter = op(name="searchsorted", check=_check_sorter, **_SEARCH)(_insertion_points)


@composite(OUT | Form.EXACT_OUT)
def searchsorted(
    sorted_sequence: Tensor,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Any:
    if side not in (None, "left", "right"):
        raise RuntimeError(f"searchsorted(): side takes 'left' or 'right', not {side}")
    if right and side == "left":
        raise RuntimeError("searchsorted(): side='left' contradicts right=True. Give only one of them")
    rows, shape = sorted_sequence.shape, input.shape if isinstance(input, Tensor) else ()
    if not rows:
        raise RuntimeError("searchsorted(): the sorted sequence must have at least one dimension")
    if len(rows) > 1 and (len(shape) != len(rows) or shape[:-1] != rows[:-1]):
        raise RuntimeError(
            "searchsorted(): the sorted sequence must have one dimension, or match the input in all but the last, "
            f"but their shapes are {list(rows)} and {list(shape)}"
        )
    if sorter is None:
        return _search(sorted_sequence, input, None, right or side == "right", out_int32)
    require_tensors("searchsorted", sorter=sorter)
    if sorter.shape != rows or sorter.dtype is not dtypes.int64:
        raise RuntimeError(
            f"searchsorted(): sorter must be an int64 tensor of shape {list(rows)}, "
            f"but it is {sorter.dtype} of shape {list(sorter.shape)}"
        )
    return _search_with_sorter(sorted_sequence, input, sorter, right or side == "right", out_int32)


@composite(OUT | Form.EXACT_OUT)
def bucketize(input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Any:
    require_tensors("bucketize", boundaries=boundaries)
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize(): boundaries is {boundaries.ndim}D, not a vector")
    return _search(boundaries, input, None, right, out_int32)


@op(promote=Promote.EXACT, portable=True, differentiable=False)
def _isin(elements: Operand, test_elements: Operand, invert: bool) -> Array:
    wide = dtypes.widened(dtypes.of(elements))
    elements, tests = cast(elements, wide), cast(test_elements, wide).reshape(-1)
    if tests.size <= _MOST_COMPARED_DIRECTLY:
        return (elements[..., None] == tests).any(-1) ^ invert
    tests = xp.sort(tests)
    return (tests[xp.minimum(xp.searchsorted(tests, elements), tests.size - 1)] == elements) ^ invert


@composite(OUT | Form.EXACT_OUT)
def isin(elements: Any, test_elements: Any, *, assume_unique: bool = False, invert: bool = False) -> Any:
    """`assume_unique` is a speed hint, which this method has no use for."""
    if not isinstance(elements, Tensor):
        require_tensors("isin", test_elements=test_elements)
    for given in (elements, test_elements):
        if isinstance(given, bool | complex) or (
            isinstance(given, Tensor) and given.dtype._category in (BOOLEAN, COMPLEX)
        ):
            raise RuntimeError(f"isin() cannot search values of {getattr(given, 'dtype', type(given))}")
    return _isin(elements, test_elements, bool(invert))


@op(METHOD | OUT | Form.EXACT_OUT, portable=True, differentiable=False)
def nonzero_static(input: Array, *, size: int, fill_value: int = -1) -> Array:
    if checks.integer(size, "size") < 0:
        raise RuntimeError(f"nonzero_static: size={size} is negative")
    if not input.ndim or not input.size:
        return xp.full((size, input.ndim), fill_value, np.int64)
    chosen = (input != 0).reshape(-1)
    # Zeros, and whatever does not fit, go to a spare last slot.
    slots = xp.where(chosen, xp.minimum(chosen.cumsum() - 1, size), size)
    flat = set_at(xp.full(size + 1, -1, np.int64), slots, xp.arange(input.size))[:size, None]
    steps = np.array([math.prod(input.shape[axis + 1 :]) for axis in range(input.ndim)])
    return xp.where(flat < 0, checks.integer(fill_value, "fill_value"), flat // steps % np.array(input.shape))
