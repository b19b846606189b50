"""Orthogonal polynomials. The degree is an operand, so each element runs its own length of recurrence."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from clorch._operators.mathematics.portable import in_double, unfused_product
from clorch._operators.toolkit import Array, Operand
from clorch._runtime.system.deferred import jnp, lax
from clorch.special._definition import binary

_polynomial = binary(portable=False, differentiable=False)

# Beyond this degree a Chebyshev polynomial is computed from its angle, where it has one.
_LONGEST_CHEBYSHEV_RECURRENCE = 8
# PyTorch gives NaN for Hermite polynomials beyond these degrees, by the size of the dtype.
_HIGHEST_HERMITE_DEGREE = {4: 128, 8: 512}


def _degree(n: Array) -> Array:
    return jnp.where(jnp.abs(n) < 2.0**63, n, -1).astype(jnp.int64)


def _recur(degree: Array, linear: Array, step: Callable[[Array, Array, Array], Array]) -> Array:
    """P(degree), where P(0) is 1, P(1) is `linear`, and P(k + 1) is `step(k, P(k), P(k - 1))`."""
    degree, linear = jnp.broadcast_arrays(degree, linear)

    def is_running(state: Any) -> Array:
        k, current, _ = state
        return (k < degree) & ~jnp.isnan(current)

    def advance(state: Any) -> Any:
        k, current, previous = state
        return k + 1, jnp.where(is_running(state), step(k.astype(linear.dtype), current, previous), current), current

    start = (jnp.int64(1), linear, jnp.ones_like(linear))
    _, value, _ = lax.while_loop(lambda state: is_running(state).any(), advance, start)
    return jnp.where(degree < 0, 0, jnp.where(degree == 0, 1, value))


# For each kind: the polynomial of degree 1, and that of degree n at the cosine of an angle.
_CHEBYSHEV: dict[str, tuple[Callable[..., Array], Callable[..., Array]]] = {
    "t": (lambda x: x, lambda n, angle: jnp.cos(n * angle)),
    "u": (lambda x: 2 * x, lambda n, angle: jnp.sin((n + 1) * angle) / jnp.sin(angle)),
    "v": (lambda x: 2 * x - 1, lambda n, angle: jnp.cos((n + 0.5) * angle) / jnp.cos(angle / 2)),
    "w": (lambda x: 2 * x + 1, lambda n, angle: jnp.sin((n + 0.5) * angle) / jnp.sin(angle / 2)),
}


def _chebyshev(kind: str, x: Array, n: Array) -> Array:
    linear, from_angle = _CHEBYSHEV[kind]
    degree, n = _degree(n), jnp.trunc(n)
    has_closed_form = (jnp.abs(x) <= 1) & (degree > _LONGEST_CHEBYSHEV_RECURRENCE)
    at_ends = jnp.where(degree % 2 == 0, 1, x) * (1 + n * (x * linear(x) - 1))
    closed = jnp.where(jnp.abs(x) == 1, at_ends, from_angle(n, jnp.arccos(x)))
    steps = jnp.where(has_closed_form, 0, degree)
    return jnp.where(has_closed_form, closed, _recur(steps, linear(x), lambda k, p, q: 2 * x * p - q))


def _hermite(scale: int, x: Array, n: Array) -> Array:
    degree = _degree(n)
    is_too_high = degree > _HIGHEST_HERMITE_DEGREE[x.dtype.itemsize]

    def step(k: Array, current: Array, previous: Array) -> Array:
        """A fused multiply-add, as in PyTorch. The recurrence cancels, so where it rounds shows in the result."""
        return in_double(lambda a, b, c: a * b - c, scale * x, current, unfused_product(scale * k, previous))

    value = _recur(jnp.where(is_too_high, 0, degree), scale * x, step)
    return jnp.where(is_too_high, math.nan, value)


@_polynomial
def chebyshev_polynomial_t(x: Operand, n: Operand) -> Array:
    return _chebyshev("t", x, n)


@_polynomial
def chebyshev_polynomial_u(x: Operand, n: Operand) -> Array:
    return _chebyshev("u", x, n)


@_polynomial
def chebyshev_polynomial_v(x: Operand, n: Operand) -> Array:
    return _chebyshev("v", x, n)


@_polynomial
def chebyshev_polynomial_w(x: Operand, n: Operand) -> Array:
    return _chebyshev("w", x, n)


@_polynomial
def shifted_chebyshev_polynomial_t(x: Operand, n: Operand) -> Array:
    return _chebyshev("t", 2 * x - 1, n)


@_polynomial
def shifted_chebyshev_polynomial_u(x: Operand, n: Operand) -> Array:
    return _chebyshev("u", 2 * x - 1, n)


@_polynomial
def shifted_chebyshev_polynomial_v(x: Operand, n: Operand) -> Array:
    return _chebyshev("v", 2 * x - 1, n)


@_polynomial
def shifted_chebyshev_polynomial_w(x: Operand, n: Operand) -> Array:
    return _chebyshev("w", 2 * x - 1, n)


@_polynomial
def hermite_polynomial_h(x: Operand, n: Operand) -> Array:
    return _hermite(2, x, n)


@_polynomial
def hermite_polynomial_he(x: Operand, n: Operand) -> Array:
    return _hermite(1, x, n)


@_polynomial
def laguerre_polynomial_l(x: Operand, n: Operand) -> Array:
    return _recur(_degree(n), 1 - x, lambda k, p, q: ((2 * k + (1 - x)) * p - k * q) / (k + 1))


@_polynomial
def legendre_polynomial_p(x: Operand, n: Operand) -> Array:
    return _recur(_degree(n), x, lambda k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1))
