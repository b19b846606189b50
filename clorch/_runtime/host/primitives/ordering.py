"""Sorting, and the other primitives that depend on where NaN stands in an order."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._runtime.host.primitives.registry import Equation, Function, rule

_TOTAL_COMPARISONS = {"eq_to": np.equal, "le_to": np.less_equal, "lt_to": np.less}


def _total_order(x: Any) -> Any:
    """Keys under which -NaN < -inf < -0.0 < 0.0 < inf < NaN."""
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"i{x.dtype.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


@rule(*_TOTAL_COMPARISONS, elementwise=True)
def _compare_totally(equation: Equation) -> Function:
    compare = _TOTAL_COMPARISONS[equation.name]
    return lambda x, y: compare(_total_order(x), _total_order(y))


@rule("argmax", "argmin")
def _position_of_extreme(equation: Equation) -> Function:
    (axis,) = equation.params["axes"]
    find = np.argmax if equation.name == "argmax" else np.argmin
    return lambda x: find(x, axis)


@rule("sort")
def _sort(equation: Equation) -> Function:
    axis, key_count = equation.params["dimension"], equation.params["num_keys"]

    def sort(*arrays: Any) -> list[Any]:
        keys = [part for x in arrays[:key_count] for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
        order = np.argsort(keys[0], axis, kind="stable") if len(keys) == 1 else np.lexsort(keys[::-1], axis)
        return [np.take_along_axis(x, order, axis) for x in arrays]

    return sort


@rule("top_k")
def _top_k(equation: Equation) -> Function:
    axis = equation.params["axis"]
    first_k = (*[slice(None)] * axis, slice(equation.params["k"]))

    def top_k(x: Any) -> list[Any]:
        order = np.argsort(~_total_order(x), axis, kind="stable")[first_k]
        return [np.take_along_axis(x, order, axis), order]

    return top_k
