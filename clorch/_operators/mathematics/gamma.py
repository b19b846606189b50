"""The gamma function's logarithm, its derivatives and the incomplete gamma functions."""

from __future__ import annotations

import functools
import math
from typing import Any

from clorch._operators.mathematics.hurwitz import hurwitz_zeta, zeta_of_two
from clorch._operators.mathematics.portable import in_double
from clorch._operators.toolkit import (
    ALL,
    BOOLEAN,
    COMPLEX,
    FUNCTION,
    INPLACE,
    INTEGRAL,
    METHOD,
    OUT,
    Array,
    Promote,
    Rounding,
    Tensor,
    checks,
    composite,
    dtypes,
    formats,
    pointwise,
)
from clorch._runtime.system.deferred import jax, jnp, lax, made_at_first_call

__all__ = ["digamma", "igamma", "igammac", "lgamma", "mvlgamma", "polygamma"]

_real = functools.partial(pointwise, promote=Promote.FLOAT, refuses=(COMPLEX,), portable=False)
_incomplete = functools.partial(_real, promote=Promote.COMMON, refuses=(BOOLEAN, INTEGRAL, COMPLEX))


def _digamma_of_double(x: Array) -> Array:
    value = jnp.where((x < 0) & (x == jnp.floor(x)), math.nan, lax.digamma(x))
    return jnp.where(x == 0, jnp.copysign(math.inf, -x), jnp.where(x == math.inf, x, value))


def _trigamma(x: Array) -> Array:
    # The sine stays in the input's dtype: its rounding is what keeps PyTorch's result finite at the negative poles.
    sine = jnp.sin(math.pi * x)
    is_reflected = x < 0.5
    value = in_double(zeta_of_two, jnp.where(is_reflected, 1 - x, x))
    return jnp.where(is_reflected, math.pi**2 / (sine * sine) - value, value)


def _derivative_of_order(order: int, x: Array) -> Array:
    if order == 0:
        return in_double(lax.lgamma, x)
    if order == 1:
        return in_double(_digamma_of_double, x)
    if order == 2:
        return _trigamma(x)
    scale = (-1) ** order * jnp.exp(math.lgamma(order))
    return in_double(lambda q: scale * hurwitz_zeta(jnp.float64(order), q), x)


def _next_derivative(order: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _log_gamma_derivative(order, *primals), tangents[0] * _log_gamma_derivative(order + 1, *primals)


def _with_next_derivatives() -> Any:
    custom = jax.custom_jvp(_derivative_of_order, nondiff_argnums=(0,))
    custom.defjvp(_next_derivative)
    return custom


_log_gamma_derivative = made_at_first_call(_with_next_derivatives)


@_real()
def lgamma(input: Array) -> Array:
    return _log_gamma_derivative(0, input)


@_real()
def digamma(input: Array) -> Array:
    return _log_gamma_derivative(1, input)


@_real(forms=FUNCTION)
def _polygamma(input: Array, n: int) -> Array:
    return _log_gamma_derivative(n + 1, input)


@composite(OUT)
def polygamma(n: int, input: Tensor) -> Any:
    if checks.integer(n, "n") < 0:
        raise RuntimeError(f"polygamma(n, x) does not support negative n, but got {n}")
    return _polygamma(input, n)


@composite(METHOD | INPLACE, name="polygamma")
def _polygamma_method(input: Tensor, n: int) -> Any:
    return polygamma(n, input)


def _half_steps_down(input: Array, p: int) -> Array:
    return input[..., None] + jnp.arange(1 - p, 1, dtype=input.dtype) / 2


def _mvlgamma_gradient(grad: Array, input: Array, p: int, rounded: Rounding) -> Array:
    terms = rounded(_log_gamma_derivative(1, rounded(_half_steps_down(input, p))))
    return grad * rounded(terms.sum(-1))


@_real(forms=FUNCTION, strides=formats.contiguous, gradient=_mvlgamma_gradient)
def _mvlgamma(input: Array, p: int) -> Array:
    return _log_gamma_derivative(0, _half_steps_down(input, p)).sum(-1) + p * (p - 1) * math.log(math.pi) / 4


@composite(ALL)
def mvlgamma(input: Tensor, p: int) -> Any:
    if input.dtype is dtypes.bool:
        raise RuntimeError("mvlgamma: the input is bool. Convert it to a numeric dtype")
    if checks.integer(p, "p") < 1:
        raise RuntimeError(f"mvlgamma: p={p} is below the minimum of 1")
    return _mvlgamma(input, p)


def _density(a: Array, x: Array) -> Array:
    return jnp.exp((a - 1) * jnp.log(x) - x - _log_gamma_derivative(0, a))


def _with_limits(value: Array, a: Array, x: Array, at_infinity: int) -> Array:
    """An incomplete gamma function at the edges of its domain. It runs from `1 - at_infinity` to `at_infinity`."""
    value = jnp.where(x == math.inf, at_infinity, value)
    value = jnp.where(a == math.inf, jnp.where(x == math.inf, math.nan, 1 - at_infinity), value)
    value = jnp.where(x == 0, 1 - at_infinity, value)
    value = jnp.where(a == 0, jnp.where(x > 0, at_infinity, math.nan), value)
    return jnp.where((a < 0) | (x < 0), math.nan, value)


@_incomplete(gradient={"other": lambda grad, input, other: grad * _density(input, other)})
def igamma(input: Array, other: Array) -> Array:
    return _with_limits(in_double(lax.igamma, *jnp.broadcast_arrays(input, other)), input, other, 1)


@_incomplete(gradient={"other": lambda grad, input, other: -grad * _density(input, other)})
def igammac(input: Array, other: Array) -> Array:
    return _with_limits(in_double(lax.igammac, *jnp.broadcast_arrays(input, other)), input, other, 0)
