"""The largest and smallest elements so far."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._operators.ordering.sorting import ordered_shapes, placed_gradient, selection
from clorch._operators.toolkit import METHOD, OUT, Array, checks, named_result
from clorch._runtime.system.deferred import jax, jnp

__all__ = ["cummax", "cummin"]


def _records(running: Callable[[Array, int], Array], input: Array, dim: int) -> tuple[Array, Array]:
    """The latest element that equals the running extreme holds the record. So does the latest NaN."""
    axis = checks.wrap_dim(dim, input.ndim)
    if input.size <= 1:
        return input, jnp.zeros(input.shape, np.int64)
    values = running(input.astype(np.uint8) if input.dtype == bool else input, axis).astype(input.dtype)
    positions = jax.lax.broadcasted_iota(np.int64, input.shape, axis)
    return values, jax.lax.cummax(jnp.where((input == values) | jnp.isnan(input), positions, 0), axis)


_RUNNING: dict[str, Any] = {
    "portable": False,
    "gradient": placed_gradient,
    "saves": ("input",),
    "shape": ordered_shapes,
}


@selection(METHOD | OUT | Form.EXACT_OUT, **_RUNNING, returns=named_result("cummax", "values indices"))
def cummax(input: Array, dim: int) -> tuple[Array, Array]:
    return _records(jax.lax.cummax, input, dim)


@selection(METHOD | OUT | Form.EXACT_OUT, **_RUNNING, returns=named_result("cummin", "values indices"))
def cummin(input: Array, dim: int) -> tuple[Array, Array]:
    return _records(jax.lax.cummin, input, dim)
