"""Rules for the primitives that combine elements. The padding is first replaced by what changes no result."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._runtime.ir.sizes import is_symbolic
from clorch._runtime.padding.operands import Equation, Operand, highest, lowest, rule
from clorch._runtime.system.deferred import jnp

_NEUTRAL: dict[str, Callable[[Any], Any]] = {
    "and": lambda dtype: np.invert(np.zeros((), dtype)),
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


@rule("fft")
def _transform(equation: Equation, operand: Operand) -> Any:
    lengths = equation.params["fft_lengths"]
    if any(map(is_symbolic, (*lengths, *operand.shape[-len(lengths) :]))):
        raise NotImplementedError("A longer transform is another transform")
    return equation.bind(operand.buffer)


@rule("top_k")
def _largest(equation: Equation, operand: Operand) -> Any:
    if is_symbolic(equation.params["k"]) or is_symbolic(operand.shape[equation.params.get("axis", -1)]):
        raise NotImplementedError("No number is below every NaN")
    return equation.bind(operand.buffer)


@rule("reduce_window_sum")
def _sum_windows(equation: Equation, operand: Operand) -> Any:
    params = equation.params
    fixed = (*params["window_dimensions"], *params["window_strides"], *itertools.chain(*params["padding"]))
    if any(map(is_symbolic, fixed)):
        raise NotImplementedError("The windows vary")
    return equation.bind(equation.masked(operand, range(len(operand.shape))))
