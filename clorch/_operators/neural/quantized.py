"""Layers whose weights are int8 or float16. With int8, each input is rounded to integers over its own range.

The integers are multiplied as float32, which is exact while a sum stays below 2**24.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.neural import recurrence_loops
from clorch._operators.neural.recurrence import _advance, _liveness, _scan
from clorch._operators.products import product
from clorch._operators.toolkit import Array, Raw, loops, on_numpy, op, xp
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.loops import arrays as looped

# PyTorch spreads an input's range over only half of a byte's levels.
_STEPS, _HIGHEST_LEVEL = 127, 255
_SMALLEST_STEP = float(np.float32(6.1e-5))
# So much of a weight is widened at a time, and is still in the cache when it is multiplied.
_BLOCK_ELEMENTS = 1 << 16


def _rounded(input: Array) -> tuple[Array, Array]:
    """The input as whole multiples of a step, and that step."""
    low, high = (each(input, initial=0).astype(np.float64) for each in (xp.min, xp.max))
    exact = (high - low) / _STEPS
    zero = xp.rint(-low / xp.where(exact == 0, 1, exact)).astype(np.float32)
    step = xp.maximum(exact, _SMALLEST_STEP).astype(np.float32)
    return xp.clip(xp.rint(_multiply_add(input, 1 / step, zero)), 0, _HIGHEST_LEVEL) - zero, step


def _multiply_add(left: Array, right: Array, addend: Array) -> Array:
    """With one rounding, as in PyTorch. A last bit can move the next layer's input by a whole step."""
    wide = left.astype(np.float64)
    wide *= right.astype(np.float64)
    wide += addend.astype(np.float64)
    return wide.astype(np.float32)


def _widened(weight: Array) -> Array:
    if not on_numpy() or weight.dtype != np.float16:
        return weight.astype(np.float32, copy=False)
    # NumPy converts halves one at a time. These are finite, so their bits can be moved and the exponent corrected.
    bits = weight.view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~0x70000000
    wide = bits.view(np.float32)
    wide *= np.float32(2.0**112)
    return wide


def _times_transpose(input: Array, weight: Array) -> Array:
    if on_numpy() and loops is not None:
        return _in_blocks(input, weight)
    wide = _widened(weight)
    if input.size == input.shape[-1] > 0:  # For a single row XLA's other form is several times slower.
        return product(wide, input.reshape(-1)).reshape(*input.shape[:-1], weight.shape[0])
    return product(input, wide.T)


def _in_blocks(input: Array, weight: Array) -> Array:
    # With many rows the blocks are larger, since each reads the whole input.
    height = max(_BLOCK_ELEMENTS // max(weight.shape[1], 1), math.prod(input.shape[:-1]) * 4, 64) // 64 * 64
    if weight.dtype == np.float32 or len(weight) <= height:
        return looped.product(input, _widened(weight).T)
    blocks = (_widened(weight[start : start + height]) for start in range(0, len(weight), height))
    return np.concatenate([looped.product(input, block.T) for block in blocks], -1)


def _affine(input: Array, weight: Array, scale: Array | None, bias: Array | None) -> Array:
    if scale is None:
        totals = _times_transpose(input, weight)
        return totals if bias is None else totals + bias
    levels, step = _rounded(input)
    totals = _times_transpose(levels, weight)
    return totals * (step * scale) if bias is None else _multiply_add(totals, step * scale, bias)


@op(
    portable=True,
    differentiable=False,
    shape=lambda input_spec, weight_spec: (*input_spec.shape[:-1], weight_spec.shape[0]),
    depth=lambda input_spec: input_spec.shape[-1],
)
def quantized_linear(input: Raw, weight: Raw, scale: Raw | None, bias: Raw | None) -> Array:
    """`scale` is one number or one for each row of an int8 weight, and None for float16. The caller checks shapes."""
    return _affine(input, weight, scale, bias)


def _recurred_shapes(projected_spec: Spec, states_spec: Sequence[Spec]) -> list[Shape]:
    return [(projected_spec.shape[0], *states_spec[0].shape), *(state.shape for state in states_spec)]


@op(
    portable=loops is not None,
    differentiable=False,
    shape=_recurred_shapes,
    depth=lambda weight_spec: weight_spec.shape[0],
)
def quantized_recurrence(
    projected: Raw,
    states: Sequence[Raw],
    weight: Raw,
    scale: Raw | None,
    bias: Raw | None,
    lengths: Raw | None,
    cell: str,
    reverse: bool,
) -> tuple[Array, ...]:
    """The outputs and the last states of one direction of an LSTM or GRU layer."""
    wide, liveness = _widened(weight), _liveness(projected.shape[0], lengths)

    def from_hidden(hidden: Array, live: Array | None) -> Array:
        # A sequence that has ended, or not yet begun, has no part in the range.
        return _affine(hidden if live is None else xp.where(live, hidden, 0), wide, scale, bias)

    def step(states: list[Array], inputs: Any) -> tuple[Any, Any]:
        from_input, live = inputs
        return _advance(cell, live, from_input, from_hidden(states[0], live), states, None)

    if not on_numpy():
        last, outputs = _scan(step, list(states), (projected, liveness), reverse)
        return outputs, *last
    outputs = looped.empty((len(projected), *states[0].shape))
    for time in range(len(projected))[:: -1 if reverse else 1]:
        live = None if liveness is None else liveness[time]
        new = recurrence_loops._step(projected[time], from_hidden(states[0], live), states)
        outputs[time] = new[0] if live is None else np.where(live, new[0], 0)
        states = new if live is None else [np.where(live, *pair) for pair in zip(new, states, strict=True)]
    return outputs, *states
