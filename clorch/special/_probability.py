"""The normal distribution's functions, and entropy."""

from __future__ import annotations

import math

from clorch._operators.mathematics.portable import in_double, polynomial, unfused_product, weighted
from clorch._operators.toolkit import Array, Operand, Rounding, xp
from clorch._runtime.ir.arrays import erf
from clorch._runtime.system.deferred import import_jax, jnp, lax
from clorch.special._definition import binary, unary

_ROOT_PI, _ROOT_TWO_PI, _ROOT_HALF = math.sqrt(math.pi), math.sqrt(2 * math.pi), math.sqrt(0.5)

# From here on, 12 terms of the asymptotic series of erfcx reach double precision.
_ASYMPTOTIC_FROM = 12
_ASYMPTOTIC_SERIES = [math.prod(0.5 - j for j in range(1, k + 1)) for k in range(12)]


def _scaled_erfc(x: Array) -> Array:
    far = polynomial(_ASYMPTOTIC_SERIES, 1 / (x * x)) / _ROOT_PI / x
    return jnp.where(x < _ASYMPTOTIC_FROM, jnp.exp(x * x) * lax.erfc(x), far)


@unary(portable=False, gradient=lambda grad, input, result: (2 * input * result - 2 / _ROOT_PI) * grad)
def erfcx(input: Array) -> Array:
    return in_double(_scaled_erfc, input)


@unary(gradient=lambda grad, input: grad * xp.exp(-(input * input) / 2) / _ROOT_TWO_PI)
def ndtr(input: Array) -> Array:
    return (1 + erf(input * _ROOT_HALF)) / 2


def _log_ndtr_gradient(grad: Array, input: Array, result: Array) -> Array:
    return grad / _ROOT_TWO_PI * xp.exp(-(result + unfused_product(input, input) / 2))


@unary(portable=False, gradient=_log_ndtr_gradient)
def log_ndtr(input: Array) -> Array:
    scaled = input * _ROOT_HALF
    tail = in_double(lambda x: jnp.log(_scaled_erfc(-x) / 2), scaled) - unfused_product(scaled, scaled)
    return jnp.where(input < -1, tail, in_double(lambda x: jnp.log1p(-lax.erfc(x) / 2), scaled))


@unary(portable=False, gradient=lambda grad, result: grad * _ROOT_TWO_PI * xp.exp(result * result / 2))
def ndtri(input: Array) -> Array:
    import_jax()
    import jax.scipy.special

    return jnp.where((input >= 0) & (input <= 1), jax.scipy.special.ndtri(input), math.nan)


@unary(gradient=lambda grad, input: grad * -(1 + xp.log(input)))
def entr(input: Array) -> Array:
    return xp.where(input < 0, -math.inf, xp.where(input == 0, 0, -input * xp.log(input)))


def _weight_gradient(grad: Array, input: Array, other: Array, rounded: Rounding) -> Array:
    return xp.where((input == 0) & (other <= -1), 0, weighted(grad, lambda x: rounded(xp.log1p(x)), other))


@binary(
    gradient={
        "input": _weight_gradient,
        "other": lambda grad, input, other, rounded: rounded(grad * input) / rounded(other + 1),
    },
    rounds_operands=True,
)
def xlog1py(input: Operand, other: Operand) -> Array:
    return weighted(input, xp.log1p, other)
