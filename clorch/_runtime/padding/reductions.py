"""Rules for the primitives that combine elements. The padding is first replaced by what changes no result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._runtime.ir.sizes import Size, capacities, capacity, is_symbolic
from clorch._runtime.padding.operands import Equation, Operand, fitted, highest, lowest, rule
from clorch._runtime.system.deferred import jnp, lax

_NEUTRAL = {
    "and": lambda dtype: ~np.zeros((), dtype),
    "logsumexp": lowest,
    "max": lowest,
    "min": highest,
    "or": lambda dtype: 0,
    "prod": lambda dtype: 1,
    "sum": lambda dtype: 0,
    "xor": lambda dtype: 0,
}


def _neutral(equation: Equation, operand: Operand) -> Any:
    (kind,) = [kind for kind in _NEUTRAL if equation.primitive.name.endswith(kind if kind != "or" else "_or")]
    if operand.buffer.dtype.kind == "c" and kind != "sum":  # Infinity times 1 + 0j is NaN.
        raise NotImplementedError("No complex number is neutral")
    return _NEUTRAL[kind](operand.buffer.dtype)


@rule("reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_prod", "reduce_sum", "reduce_xor")
@rule("argmax", "argmin")  # The first of equal elements wins, and that is a real one.
def _reduce(equation: Equation, operand: Operand) -> Any:
    return equation.bind(equation.masked(operand, equation.params["axes"], _neutral(equation, operand)))


@rule("cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum")
def _accumulate(equation: Equation, operand: Operand) -> Any:
    return equation.bind(equation.masked(operand, [equation.params["axis"]], _neutral(equation, operand)))


@rule("dot_general")
def _product(equation: Equation, left: Operand, right: Operand) -> Any:
    (left_axes, right_axes), _ = equation.params["dimension_numbers"]
    return equation.bind(equation.masked(left, left_axes), equation.masked(right, right_axes))


@rule("sort")
def _sort(equation: Equation, *operands: Operand) -> Any:
    buffers, is_real = (
        [each.buffer for each in operands],
        equation.is_real(operands[0].shape, [equation.params["dimension"]]),
    )
    if is_real is None:
        return equation.bind(*buffers)
    return equation.bind(
        jnp.broadcast_to(~is_real, buffers[0].shape), *buffers, num_keys=equation.params["num_keys"] + 1
    )[1:]


@rule("top_k")
def _largest(equation: Equation, operand: Operand) -> Any:
    if is_symbolic(equation.params["k"]) or is_symbolic(operand.shape[equation.params.get("axis", -1)]):
        raise NotImplementedError("No number is below every NaN")
    return equation.bind(operand.buffer)


def _edges(
    given: Sequence[tuple[Size, Size]],
    extents: Sequence[int],
    windows: Sequence[int],
    steps: Sequence[int],
    counts: Sequence[Size],
) -> tuple[tuple[int, int], ...]:
    """The padding under which a buffer has as many windows as the result's has elements."""
    if any(is_symbolic(low) for low, _ in given):
        raise NotImplementedError("The first window starts at a place that varies")
    return tuple(
        (low, (capacity(count) - 1) * step + window - extent - low)
        for (low, _), extent, window, step, count in zip(given, extents, windows, steps, counts, strict=True)
    )


def _dilated(shape: Sequence[int], dilations: Sequence[int]) -> list[int]:
    return [(size - 1) * dilation + 1 for size, dilation in zip(shape, dilations, strict=True)]


@rule("conv_general_dilated")
def _convolve(equation: Equation, data: Operand, filters: Operand) -> Any:
    params = equation.params
    data_axes, filter_axes, result_axes = params["dimension_numbers"]
    grouped = [data.shape[data_axes[1]]] * (params["feature_group_count"] != 1)
    grouped += [data.shape[data_axes[0]]] * (params["batch_group_count"] != 1)
    if grouped and any(map(is_symbolic, [*grouped, filters.shape[filter_axes[0]]])):
        raise NotImplementedError("The groups' sizes vary")
    edges = _edges(
        params["padding"],
        _dilated([data.buffer.shape[axis] for axis in data_axes[2:]], params["lhs_dilation"]),
        _dilated([filters.buffer.shape[axis] for axis in filter_axes[2:]], params["rhs_dilation"]),
        params["window_strides"],
        [equation.shapes[0][axis] for axis in result_axes[2:]],
    )
    return equation.bind(equation.masked(data, data_axes[1:]), equation.masked(filters, filter_axes[1:]), padding=edges)


def _for_windows(equation: Equation, operand: Operand, counts: Sequence[Size], fill: Any) -> tuple[Any, Any]:
    """The buffer and the padding."""
    params, ones = equation.params, [1] * len(counts)
    if any(map(is_symbolic, (*params["window_dimensions"], *params["window_strides"]))):
        raise NotImplementedError("The windows' sizes vary")
    windows = _dilated(params["window_dimensions"], params.get("window_dilation", ones))
    extents = _dilated(operand.buffer.shape, params.get("base_dilation", ones))
    edges = _edges(params["padding"], extents, windows, params["window_strides"], counts)
    return equation.masked(operand, range(len(counts)), fill), edges


@rule("reduce_window_max", "reduce_window_min", "reduce_window_sum")
def _reduce_windows(equation: Equation, operand: Operand) -> Any:
    buffer, edges = _for_windows(equation, operand, equation.shapes[0], _neutral(equation, operand))
    return equation.bind(buffer, padding=tuple((low, max(high, 0)) for low, high in edges))


@rule("select_and_scatter_add")
def _scatter_to_extremes(equation: Equation, grads: Operand, operand: Operand) -> Any:
    fill = lowest if equation.params["select_prim"].name == "ge" else highest
    buffer, edges = _for_windows(equation, operand, grads.shape, fill(operand.buffer.dtype))
    buffer = lax.pad(buffer, np.asarray(fill(buffer.dtype), buffer.dtype), [(0, min(high, 0), 0) for _, high in edges])
    edges = tuple((low, max(high, 0)) for low, high in edges)
    scattered = equation.bind(equation.masked(grads, range(buffer.ndim)), buffer, padding=edges)
    return fitted(scattered, capacities(operand.shape))
