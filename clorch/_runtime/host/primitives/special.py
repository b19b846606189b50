"""Special functions, on SciPy."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from clorch._runtime.host.primitives.registry import Equation, Function, rule

_SCIPY_NAMES = {
    "bessel_i0e": "i0e",
    "bessel_i1e": "i1e",
    "digamma": "digamma",
    "erf": "erf",
    "erf_inv": "erfinv",
    "erfc": "erfc",
    "igamma": "gammainc",
    "igammac": "gammaincc",
    "regularized_incomplete_beta": "betainc",
    "zeta": "zeta",
}


@functools.cache
def _special() -> Any:
    import scipy.special

    return scipy.special


@rule(*_SCIPY_NAMES, elementwise=True)
def _same_in_scipy(equation: Equation) -> Function:
    return getattr(_special(), _SCIPY_NAMES[equation.name])


@rule("lgamma", elementwise=True)
def _lgamma(equation: Equation) -> Function:
    return lambda x: np.where(np.isinf(x), np.inf, _special().gammaln(x))


@rule("polygamma", elementwise=True)
def _polygamma(equation: Equation) -> Function:
    def polygamma(order: Any, x: Any) -> Any:
        value = _special().polygamma(order.astype(np.float64), x.astype(np.float64))
        return np.where((order < 0) | (order != np.floor(order)), np.nan, value)

    return polygamma


@rule("sinpi", "cospi", "tanpi", elementwise=True)
def _of_half_turns(equation: Equation) -> Function:
    def sine(x: Any) -> Any:
        # Reducing before multiplying by pi keeps the zeros exact.
        nearest = np.rint(x)
        value = np.sin(np.pi * (x - nearest))
        return np.where(x == nearest, x * 0, np.where(np.fmod(nearest, 2) == 0, value, -value))

    def cosine(x: Any) -> Any:
        return sine(0.5 - np.abs(x - 2 * np.rint(x / 2)))

    return {"sinpi": sine, "cospi": cosine, "tanpi": lambda x: sine(x) / cosine(x)}[equation.name]


@rule("fft")
def _fourier_transform(equation: Equation) -> Function | None:
    import scipy.fft

    lengths = tuple(equation.params["fft_lengths"])
    if not lengths or 0 in lengths or 0 in equation.inputs[0].shape:
        return None
    transform = getattr(scipy.fft, f"{equation.params['fft_type'].name.lower()}n")
    return functools.partial(transform, s=lengths, axes=tuple(range(-len(lengths), 0)))
