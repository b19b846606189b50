"""Array functions that `xp` lacks, or computes less exactly than PyTorch does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._operators.toolkit import Array, on_numpy, xp
from clorch._runtime.system.deferred import jax


def from_parts(real: Array, imaginary: Array) -> Array:
    """A complex array. Unlike `real + 1j * imaginary`, it keeps infinities and the signs of zeros."""
    if not on_numpy():
        return jax.lax.complex(*jax.numpy.broadcast_arrays(real, imaginary))
    result: Any = np.empty(np.broadcast(real, imaginary).shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def power_of_two(exponent: Array) -> Array:
    """JAX's `exp2` goes through `exp`, so it is inexact at integers."""
    return xp.exp2(exponent) if on_numpy() or exponent.dtype.kind == "c" else xp.power(2, exponent)


def log_of_one_plus(array: Array) -> Array:
    """NumPy's `log1p` loses the real part of a small complex number."""
    if not on_numpy() or array.dtype.kind != "c":
        return xp.log1p(array)
    x, y = array.real, array.imag
    near_zero = from_parts(np.log1p(x * (2 + x) + y * y) / 2, np.arctan2(y, 1 + x))
    return np.where(np.abs(array) < 0.5, near_zero, np.log1p(array))


def weighted(weight: Array, logarithm: Callable[[Array], Array], array: Array) -> Array:
    """`weight * logarithm(array)`, where a weight of zero outweighs everything but a NaN in `array`."""
    value = logarithm(array)
    return weight * xp.where((weight == 0) & ~xp.isfinite(value) & ~xp.isnan(array), 0, value)


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Horner's rule, with the constant term first."""
    total: Array = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def in_double(function: Callable[..., Array], *arrays: Array) -> Array:
    """Compute in float64 and round once, for a formula that loses digits on the way."""
    return function(*(array.astype(np.float64) for array in arrays)).astype(arrays[0].dtype)


def unfused_product(left: Array, right: Array) -> Array:
    """A product that is rounded before anything is added to it. XLA would fuse the two, which shows if they cancel."""
    product = left * right
    return product if on_numpy() else xp.where(xp.isnan(product), np.nan, product)


def squared_magnitude(array: Array) -> Array:
    return array.real * array.real + array.imag * array.imag if array.dtype.kind == "c" else array * array


def ratio_or_zero(numerator: Array, denominator: Array) -> Array:
    """The quotient, or zero where the denominator is zero. Its own derivatives stay finite there."""
    vanishes = denominator == 0
    return xp.where(vanishes, 0, numerator / xp.where(vanishes, 1, denominator))
