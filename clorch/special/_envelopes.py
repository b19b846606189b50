"""Bessel functions of large arguments, from the envelope E(z) = sqrt(z) exp(z) K(z).

On the real axis E gives K itself, and on the imaginary axis J and Y. Along either it is a smooth function of 1 / z,
so a short Chebyshev series holds it. The series is fitted to a quadrature when it is first needed.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from clorch._operators.mathematics.portable import from_parts
from clorch._operators.toolkit import Array, xp

# Where the envelopes take over from the power series, which lose digits to cancellation further out.
DECAYING_FROM, OSCILLATING_FROM = 2, 4

_DEGREE = 26
_STEP, _NODES = 0.125, 56


def _by_quadrature(order: float, reciprocal: Any) -> Any:
    """K(z) is the integral of exp(-z cosh t) cosh(order t). With s = sqrt(2 z) sinh(t / 2) it has a Gaussian weight."""
    s = _STEP * np.arange(-_NODES, _NODES + 1)
    half_sinh = s * np.sqrt(reciprocal[:, None] / 2)
    integrand = np.exp(-s * s) * np.cosh(2 * order * np.arcsinh(half_sinh)) / np.sqrt(2 + 2 * half_sinh**2)
    return _STEP * integrand.sum(-1)


@functools.cache
def _fit(order: float, start: complex) -> Any:
    from numpy.polynomial.chebyshev import chebinterpolate

    return chebinterpolate(lambda t: _by_quadrature(order, (t + 1) / (2 * start)), _DEGREE)


def _clenshaw(coefficients: Any, t: Array) -> Array:
    first, *rest = coefficients.tolist()
    twice, current, previous = 2 * t, 0.0, 0.0
    for coefficient in reversed(rest):
        current, previous = twice * current - previous + coefficient, current
    return t * current - previous + first


def decaying(order: float, x: Array) -> Array:
    """E(x)."""
    return _clenshaw(_fit(order, DECAYING_FROM), 2 * DECAYING_FROM / x - 1)


def oscillating(order: float, x: Array) -> Array:
    """exp(-ix) E(ix)."""
    coefficients, t = _fit(order, OSCILLATING_FROM * 1j), 2 * OSCILLATING_FROM / x - 1
    envelope = from_parts(_clenshaw(coefficients.real, t), _clenshaw(coefficients.imag, t))
    return from_parts(xp.cos(x), -xp.sin(x)) * envelope
