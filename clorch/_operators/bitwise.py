"""Elementwise logic on bits and on truth values."""

from __future__ import annotations

import functools

from clorch._core.dispatch.destinations import Form
from clorch._operators.operands import either_number
from clorch._operators.toolkit import ALL, BOOLEAN, COMPLEX, FLOATING, Array, Operand, Promote, pointwise, xp

__all__ = [
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
]

_on_bits = functools.partial(either_number, promote=Promote.EXACT, refuses=(FLOATING, COMPLEX))


@pointwise(forms=ALL | Form.EXACT_OUT, promote=Promote.EXACT, refuses=(FLOATING, COMPLEX))
def bitwise_not(input: Array) -> Array:
    return ~input


@_on_bits()
def bitwise_and(input: Operand, other: Operand) -> Array:
    return input & other


@_on_bits()
def bitwise_or(input: Operand, other: Operand) -> Array:
    return input | other


@_on_bits()
def bitwise_xor(input: Operand, other: Operand) -> Array:
    return input ^ other


@_on_bits(refuses=(BOOLEAN, FLOATING, COMPLEX))
def bitwise_left_shift(input: Operand, other: Operand) -> Array:
    return xp.left_shift(input, other)


@_on_bits(refuses=(BOOLEAN, FLOATING, COMPLEX))
def bitwise_right_shift(input: Operand, other: Operand) -> Array:
    return xp.right_shift(input, other)


@pointwise()
def logical_not(input: Array) -> Array:
    return input == 0


@pointwise()
def logical_and(input: Array, other: Array) -> Array:
    return (input != 0) & (other != 0)


@pointwise()
def logical_or(input: Array, other: Array) -> Array:
    return (input != 0) | (other != 0)


@pointwise()
def logical_xor(input: Array, other: Array) -> Array:
    return (input != 0) ^ (other != 0)
