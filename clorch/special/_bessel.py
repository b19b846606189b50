"""Bessel and Airy functions: power series near zero, and the envelopes beyond."""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Callable

import numpy as np

from clorch._operators.mathematics.bessel import modified_first_kind
from clorch._operators.mathematics.portable import in_double, polynomial
from clorch._operators.toolkit import Array, xp
from clorch._runtime.system.deferred import lax
from clorch.special._definition import unary
from clorch.special._envelopes import DECAYING_FROM, OSCILLATING_FROM, decaying, oscillating

_TERMS = 18
_EIGHTH_TURN = cmath.exp(0.25j * math.pi)

_without_gradient = functools.partial(unary, differentiable=False)


def _weights(order: int) -> list[float]:
    return [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_TERMS)]


def _regular_series(order: int, sign: int, x: Array) -> Array:
    """I if `sign` is 1, and J if it is -1."""
    return (x / 2) ** order * polynomial(_weights(order), sign * x * x / 4)


def _logarithmic_series(order: int, sign: int, x: Array) -> Array:
    """What K (`sign` 1) and Y (`sign` -1) are made of, besides their poles."""
    digammas = [sum(1 / j for j in range(1, k + 1)) - np.euler_gamma for k in range(_TERMS + order)]
    weights = [weight * (digammas[k] + digammas[k + order]) / 2 for k, weight in enumerate(_weights(order))]
    return xp.log(x / 2) * _regular_series(order, sign, x) - (x / 2) ** order * polynomial(weights, sign * x * x / 4)


def _hankel(order: int, x: Array) -> Array:
    """J - iY."""
    return 2 / math.pi * 1j**order * _EIGHTH_TURN * oscillating(order, x) * (1 / xp.sqrt(x))


def _first_kind(order: int, x: Array) -> Array:
    far = _hankel(order, xp.abs(x)).real * xp.sign(x) ** order
    return xp.where(xp.abs(x) < OSCILLATING_FROM, _regular_series(order, -1, x), far)


def _second_kind(order: int, x: Array) -> Array:
    near = 2 / math.pi * (_logarithmic_series(order, -1, x) - order / x)
    return xp.where(x == 0, -math.inf, xp.where(x < OSCILLATING_FROM, near, -_hankel(order, x).imag))


def _scaled_modified_second_kind(order: int, x: Array) -> Array:
    near = xp.exp(x) * (order / x - (-1) ** order * _logarithmic_series(order, 1, x))
    return xp.where(x == 0, math.inf, xp.where(x < DECAYING_FROM, near, decaying(order, x) / xp.sqrt(x)))


def _modified_second_kind(order: int, x: Array) -> Array:
    return xp.exp(-x) * _scaled_modified_second_kind(order, x)


def _airy_series(first_power: int, x: Array) -> Array:
    """The solution of y'' = x y that starts with x ** first_power."""
    steps = [(3 * k + first_power) * (3 * k + first_power - 1) for k in range(1, _TERMS)]
    return x**first_power * polynomial([1 / math.prod(steps[:k]) for k in range(_TERMS)], x * x * x)


def _airy(x: Array) -> Array:
    value, slope = 3 ** (-2 / 3) / math.gamma(2 / 3), -(3 ** (-1 / 3)) / math.gamma(1 / 3)
    near = value * _airy_series(0, x) + slope * _airy_series(1, x)
    root = xp.sqrt(xp.abs(x))
    phase = 2 * xp.abs(x) * root / 3
    right, left = xp.exp(-phase) * decaying(1 / 3, phase), 2 * (_EIGHTH_TURN * oscillating(1 / 3, phase)).real
    far = xp.where(x > 0, right, left) / (math.pi * xp.sqrt(2 * root))
    is_near = phase < xp.where(x > 0, DECAYING_FROM, OSCILLATING_FROM)
    return xp.where(xp.isinf(x), math.nan, xp.where(is_near, near, far))


@_without_gradient()
def airy_ai(input: Array) -> Array:
    return in_double(_airy, input)


@_without_gradient()
def bessel_j0(input: Array) -> Array:
    return in_double(functools.partial(_first_kind, 0), input)


@_without_gradient()
def bessel_j1(input: Array) -> Array:
    return in_double(functools.partial(_first_kind, 1), input)


@_without_gradient()
def bessel_y0(input: Array) -> Array:
    return in_double(functools.partial(_second_kind, 0), input)


@_without_gradient()
def bessel_y1(input: Array) -> Array:
    return in_double(functools.partial(_second_kind, 1), input)


@_without_gradient()
def modified_bessel_k0(input: Array) -> Array:
    return in_double(functools.partial(_modified_second_kind, 0), input)


@_without_gradient()
def modified_bessel_k1(input: Array) -> Array:
    return in_double(functools.partial(_modified_second_kind, 1), input)


@_without_gradient()
def scaled_modified_bessel_k0(input: Array) -> Array:
    return in_double(functools.partial(_scaled_modified_second_kind, 0), input)


@_without_gradient()
def scaled_modified_bessel_k1(input: Array) -> Array:
    return in_double(functools.partial(_scaled_modified_second_kind, 1), input)


@_without_gradient(portable=False)
def modified_bessel_i0(input: Array) -> Array:
    return modified_first_kind(0, input)


@_without_gradient(portable=False)
def modified_bessel_i1(input: Array) -> Array:
    return modified_first_kind(1, input)


@_without_gradient()
def spherical_bessel_j0(input: Array) -> Array:
    return xp.where(input == 0, 1, xp.where(xp.isinf(input), 0, xp.sin(input) / input))


@unary(portable=False, gradient=lambda grad, input, result: grad * (lax.bessel_i1e(input) - xp.sign(input) * result))
def i0e(input: Array) -> Array:
    return lax.bessel_i0e(input)


def _half_near_zero(input: Array, slope: Callable[[Array], Array]) -> Array:
    """The slopes of i1 and i1e divide by the input, and tend to a half."""
    is_clear = xp.abs(input) > np.finfo(input.dtype).eps
    return xp.where(is_clear, slope(xp.where(is_clear, input, 1)), 0.5)


def _i1_gradient(grad: Array, input: Array, result: Array) -> Array:
    return grad * _half_near_zero(input, lambda x: modified_first_kind(0, x) - result / x)


@unary(portable=False, gradient=_i1_gradient)
def i1(input: Array) -> Array:
    return modified_first_kind(1, input)


def _i1e_gradient(grad: Array, input: Array, result: Array) -> Array:
    return grad * _half_near_zero(input, lambda x: lax.bessel_i0e(x) - result * (xp.sign(x) + 1 / x))


@unary(portable=False, gradient=_i1e_gradient)
def i1e(input: Array) -> Array:
    return lax.bessel_i1e(input)
