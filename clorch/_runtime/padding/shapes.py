"""Rules for the primitives that keep each element to itself: pointwise ones, and those that rearrange."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from clorch._runtime.ir import sizes
from clorch._runtime.ir.sizes import Size, capacities, capacity, is_symbolic
from clorch._runtime.padding.operands import Equation, Operand, chosen, fitted, fitted_along, positions, rule, taken
from clorch._runtime.system.deferred import jax, jnp, lax

_POINTWISE = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e bitcast_convert_type cbrt ceil
    clamp clz complex conj convert_element_type copy cos cosh digamma div eq eq_to erf erf_inv erfc exp exp2 expm1 floor
    ge gt igamma igamma_grad_a igammac imag integer_pow is_finite le le_to lgamma log log1p logistic lt lt_to max min
    mul ne neg nextafter not one_minus_square optimization_barrier or polygamma population_count pow real
    reduce_precision rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt
    square stop_gradient sub tan tanh xor zeta
"""


@rule(*_POINTWISE.split(), "squeeze", "stack", "transpose")
def _as_it_is(equation: Equation, *operands: Operand) -> Any:
    return equation.bind(*(operand.buffer for operand in operands))


@rule("unstack")
def _unstack(equation: Equation, operand: Operand) -> Any:
    return equation.bind(operand.buffer)


@rule("dim_as_value")
def _size(equation: Equation) -> Any:
    return jnp.asarray(equation.value(equation.params["dim"]), np.int64)


@rule("broadcast_in_dim", "iota")
def _spread(equation: Equation, *operands: Operand) -> Any:
    return equation.bind(*(operand.buffer for operand in operands), shape=capacities(equation.shapes[0]))


@rule("random_bits")
def _random_bits(equation: Equation, key: Operand) -> Any:
    """Such a generator's bits depend on their place in the flattened result, and not on its size."""
    shape = equation.shapes[0]
    if not jax.config.values["jax_threefry_partitionable"] or key.shape or any(map(is_symbolic, shape[1:])):
        raise NotImplementedError("These random bits depend on the size")
    return equation.bind(key.buffer, shape=capacities(shape))


@rule("reshape")
def _reshape(equation: Equation, operand: Operand) -> Any:
    if (order := equation.params["dimensions"]) is not None:
        operand = Operand(operand.buffer.transpose(order), tuple(operand.shape[axis] for axis in order))
    return reshaped(equation, operand, equation.shapes[0])


def reshaped(equation: Equation, operand: Operand, shape: Sequence[Size]) -> Any:
    if 0 in shape:
        return jnp.zeros(capacities(shape), operand.buffer.dtype)
    groups = list(_groups(operand.shape, shape))
    buffer = operand.buffer.reshape([math.prod(capacities(old)) for old, _ in groups])
    for axis, (old, new) in enumerate(groups):
        if any(map(is_symbolic, old[1:] + new[1:])):  # Padding lies between its real elements.
            buffer = taken(buffer, axis, _sources(equation, old, new))
        else:
            buffer = fitted_along(buffer, axis, math.prod(capacities(new)))
    return buffer.reshape(capacities(shape))


def _groups(old: Sequence[Size], new: Sequence[Size]) -> Iterator[tuple[list[Size], list[Size]]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    old, new = ([size for size in shape if size != 1] for shape in (old, new))
    while old:
        pairs = itertools.product(range(1, len(old) + 1), range(1, len(new) + 1))
        here, there = next((here, there) for here, there in pairs if math.prod(old[:here]) == math.prod(new[:there]))
        yield old[:here], new[:there]
        old, new = old[here:], new[there:]


def _sources(equation: Equation, old: list[Size], new: list[Size]) -> Any:
    """For each place in the new buffer, where its element is in the old one."""
    # A GPU divides 64-bit integers slowly.
    dtype = np.int32 if max(math.prod(capacities(shape)) for shape in (old, new)) < 2**31 else np.int64
    flat: Any = 0
    for axis, size in enumerate(new):
        flat = flat * jnp.asarray(equation.value(size), dtype) + positions(capacities(new), axis).astype(dtype)
    source: Any = 0
    flat, step = flat.reshape(-1), 1
    for size in reversed(old):
        true = jnp.asarray(equation.value(size), dtype)
        flat, source, step = lax.div(flat, true), source + lax.rem(flat, true) * step, step * capacity(size)
    return source


@rule("tile")
def _tile(equation: Equation, operand: Operand) -> Any:
    buffer = operand.buffer
    for axis, (size, wanted) in enumerate(zip(operand.shape, equation.shapes[0], strict=True)):
        if size != wanted:
            buffer = taken(buffer, axis, jnp.arange(capacity(wanted)) % equation.value(size))
    return buffer


@rule("rev")
def _reverse(equation: Equation, operand: Operand) -> Any:
    buffer = operand.buffer
    for axis in equation.params["dimensions"]:
        buffer = taken(buffer, axis, equation.value(operand.shape[axis]) - 1 - jnp.arange(buffer.shape[axis]))
    return buffer


@rule("slice")
def _slice(equation: Equation, operand: Operand) -> Any:
    buffer, shape = operand.buffer, equation.shapes[0]
    strides = equation.params["strides"] or [1] * len(shape)
    for axis, (start, stride) in enumerate(zip(equation.params["start_indices"], strides, strict=True)):
        buffer = _sliced(equation, buffer, axis, start, shape[axis], stride)
    return buffer


def _sliced(equation: Equation, buffer: Any, axis: int, start: Size, count: Size, stride: Size = 1) -> Any:
    if is_symbolic(start) or is_symbolic(stride):
        return taken(buffer, axis, equation.value(start) + equation.value(stride) * jnp.arange(capacity(count)))
    stop = min(start + capacity(count) * stride, buffer.shape[axis])
    return lax.slice_in_dim(buffer, min(start, stop), stop, stride, axis)


@rule("split")
def _split(equation: Equation, operand: Operand) -> Any:
    axis, counts = equation.params["axis"], equation.params["sizes"]
    starts = itertools.accumulate(counts, initial=0)
    return [_sliced(equation, operand.buffer, axis, *piece) for piece in zip(starts, counts, strict=False)]


@rule("concatenate")
def _concatenate(equation: Equation, *pieces: Operand) -> Any:
    axis, shape = equation.params["dimension"], equation.shapes[0]
    if not is_symbolic(shape[axis]) and not any(is_symbolic(piece.shape[axis]) for piece in pieces):
        return equation.bind(*(piece.buffer for piece in pieces))
    buffer, start = fitted(pieces[0].buffer, capacities(shape)), pieces[0].shape[axis]
    for piece in pieces[1:]:
        if is_symbolic(piece.shape[axis]):
            places = positions(buffer.shape, axis) - equation.value(start)
            buffer = chosen(places >= 0, taken(piece.buffer, axis, places.reshape(-1)), buffer)
        else:
            buffer = lax.dynamic_update_slice_in_dim(buffer, piece.buffer, equation.value(start), axis)
        start += piece.shape[axis]
    return buffer


@rule("pad")
def _pad(equation: Equation, operand: Operand, fill: Operand) -> Any:
    buffer, shape = operand.buffer, equation.shapes[0]
    for axis, (low, high, interior) in enumerate(equation.params["padding_config"]):
        size = operand.shape[axis]
        if (low, high, interior) == (0, 0, 0):
            continue
        if is_symbolic(low) or is_symbolic(interior):
            places = positions(capacities(shape), axis) - equation.value(low)
            sources, rest = jnp.divmod(places, equation.value(interior + 1))
            is_element = (places >= 0) & (rest == 0) & (sources < equation.value(size))
            buffer = chosen(is_element, taken(buffer, axis, sources.reshape(-1)), fill.buffer)
        else:
            if sizes.is_symbolic(size):
                buffer = chosen(positions(buffer.shape, axis) < equation.value(size), buffer, fill.buffer)
            filled = low + buffer.shape[axis] + max(buffer.shape[axis] - 1, 0) * interior
            edges = [(0, 0, 0)] * buffer.ndim
            edges[axis] = (low, capacity(shape[axis]) - filled, interior)
            buffer = lax.pad(buffer, fill.buffer, edges)
    return buffer
