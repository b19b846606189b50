"""Reductions over sliding windows, and their derivatives."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clorch._runtime.host.primitives.registry import Equation, Function, identity_of, rule, translate_elementwise
from clorch._runtime.host.primitives.shapes import padder

_REDUCERS: dict[str, np.ufunc] = {
    "reduce_window_max": np.maximum,
    "reduce_window_min": np.minimum,
    "reduce_window_sum": np.add,
}
# For each `select_prim`: the test that keeps the earlier of two elements, and the reduction that it stands for.
_SELECTORS: dict[str, tuple[np.ufunc, np.ufunc]] = {
    "ge": (np.greater_equal, np.maximum),
    "le": (np.less_equal, np.minimum),
}

# Above this many taps along an axis, one NumPy reduction beats a call for each tap.
_MOST_UNROLLED_TAPS = 16


class _Windows:
    """`pad` prepares an operand. `taps` has, for each axis, the slices of it that each tap of the window sees."""

    def __init__(self, params: dict[str, Any], shape: Sequence[int], result_shape: Sequence[int]) -> None:
        ones = (1,) * len(shape)
        spacings, dilations = params.get("base_dilation", ones), params.get("window_dilation", ones)
        self.config = [(low, high, step - 1) for (low, high), step in zip(params["padding"], spacings, strict=True)]
        self.pad = padder(shape, self.config)
        axes = zip(params["window_dimensions"], params["window_strides"], dilations, result_shape, strict=True)
        self.taps = [
            [slice(tap * dilation, tap * dilation + (count - 1) * stride + 1, stride) for tap in range(size)]
            for size, stride, dilation, count in axes
        ]

    def each_tap(self) -> list[tuple[Any, ...]]:
        return [(*index, ...) for index in itertools.product(*self.taps)]


@rule(*_REDUCERS)
def _reduce_window(equation: Equation) -> Function | None:
    ufunc, operand = _REDUCERS[equation.name], equation.inputs[0]
    windows = _Windows(equation.params, operand.shape, equation.outputs[0].shape)
    identity = identity_of(ufunc, operand.dtype)

    def reduce_window(x: Any) -> Any:
        x = windows.pad(x, identity)
        for axis, taps in enumerate(windows.taps):
            x = _reduce_along(ufunc, x, axis, taps)
        return x

    return reduce_window if all(windows.taps) else None


def _reduce_along(ufunc: np.ufunc, x: Any, axis: int, taps: Sequence[slice]) -> Any:
    before = (slice(None),) * axis
    if len(taps) > _MOST_UNROLLED_TAPS:
        windows = sliding_window_view(x, taps[-1].start + 1, axis)[(*before, taps[0])]
        return ufunc.reduce(windows[..., :: taps[1].start], -1, x.dtype)
    first, *others = (x[(*before, tap)] for tap in taps)
    if not others:
        return first
    result = ufunc(first, others[0])
    for other in others[1:]:
        ufunc(result, other, out=result)
    return result


@rule("reduce_window", widens=False)
def _reduce_window_by_jaxpr(equation: Equation) -> Function | None:
    combine = translate_elementwise(equation, equation.params["jaxpr"])
    if combine is None:
        return None
    count, shape = len(equation.outputs), equation.outputs[0].shape
    windows = _Windows(equation.params, equation.inputs[0].shape, shape)
    taps = windows.each_tap()

    def reduce_window(*arrays: Any) -> list[Any]:
        totals = arrays[count:]
        padded = list(map(windows.pad, arrays[:count], totals))
        for tap in taps:
            totals = combine(*totals, *(x[tap] for x in padded))
        return [np.broadcast_to(total, shape) for total in totals]

    return reduce_window


@rule("select_and_scatter_add")
def _select_and_scatter_add(equation: Equation) -> Function:
    source, operand = equation.inputs
    windows = _Windows(equation.params, operand.shape, source.shape)
    if 0 in source.shape:
        return lambda _, x: np.zeros_like(x)
    keeps, reducer = _SELECTORS[equation.params["select_prim"].name]
    identity, taps = identity_of(reducer, operand.dtype), windows.each_tap()
    padded_shape = [size + low + high for size, (low, high, _) in zip(operand.shape, windows.config, strict=True)]
    unpad = padder(padded_shape, [(-low, -high, 0) for low, high, _ in windows.config])

    def scatter(values: Any, x: Any) -> Any:
        winners = _winning_taps(windows.pad(x, identity), taps, keeps)
        result = np.zeros(padded_shape, values.dtype)
        for number, tap in enumerate(taps):
            result[tap] += np.where(winners == number, values, 0)
        return unpad(result, 0)

    return scatter


@rule("select_and_gather_add")
def _select_and_gather_add(equation: Equation) -> Function:
    operand = equation.inputs[1]
    windows = _Windows(equation.params, operand.shape, equation.outputs[0].shape)
    keeps, reducer = _SELECTORS[equation.params["select_prim"].name]
    identity, taps = identity_of(reducer, operand.dtype), windows.each_tap()

    def gather(values: Any, x: Any) -> Any:
        winners = _winning_taps(windows.pad(x, identity), taps, keeps)
        values = windows.pad(values, 0)
        result = np.zeros(winners.shape, values.dtype)
        for number, tap in enumerate(taps):
            np.copyto(result, values[tap], where=winners == number)
        return result

    return gather


def _winning_taps(x: Any, taps: Sequence[tuple[Any, ...]], keeps: np.ufunc) -> Any:
    best = x[taps[0]]
    winners = np.zeros(best.shape, np.min_scalar_type(len(taps)))
    for number, tap in enumerate(taps[1:], 1):
        replaced = ~keeps(best, x[tap])
        best = np.where(replaced, x[tap], best)
        winners = np.maximum(winners, replaced * winners.dtype.type(number))
    return winners
