"""How a sample moves with its distribution's parameters, at a fixed value of the cumulative distribution function F.

By the implicit function theorem that is `-(dF / dparameter) / density` (Figurnov et al., 2018).
"""

from __future__ import annotations

from clorch._operators.mathematics.portable import in_double
from clorch._operators.toolkit import Array
from clorch._runtime.system.deferred import jax, jnp, lax

_TOLERANCE = 1e-12
_MOST_TERMS = 10_000


def gamma_gradient(grad: Array, result: Array, concentration: Array) -> Array:
    return grad * in_double(lax.random_gamma_grad, concentration, result)


def dirichlet_gradient(grad: Array, result: Array, concentration: Array) -> Array:
    """Each component moves as its Beta marginal does, and the others make room in proportion to their sizes."""
    speed = in_double(_marginal_speed, result, concentration)
    return speed * (grad - (result * grad).sum(-1, keepdims=True))


def _marginal_speed(x: Array, a: Array) -> Array:
    """`(dx / da) / (1 - x)`, where x is a sample of Beta(a, b) and b is the sum of the other concentrations."""
    total = a.sum(-1, keepdims=True)
    b = total - a
    # The continued fraction converges quickly below the mean. Above it, F(x; a, b) = 1 - F(1 - x; b, a).
    below = x < (a + 1) / (total + 2)
    point = jnp.where(below, x, 1 - x)
    first, second = jnp.where(below, a, b), jnp.where(below, b, a)
    fraction, slope = _beta_fraction(point, (first, second), (below.astype(a.dtype), (~below).astype(a.dtype)))
    log_slope = jnp.log(x) + lax.digamma(total) - lax.digamma(a + below)
    speed = jnp.where(below, -x, x) / first * (fraction * log_slope + slope)
    return jnp.where(b == 0, 0, speed)


def _beta_fraction(x: Array, shapes: tuple[Array, Array], direction: tuple[Array, Array]) -> tuple[Array, Array]:
    """The incomplete beta function's continued fraction (DLMF 8.17.22) and its slope, by Lentz's method."""

    def extend(m: Array, a: Array, b: Array, state: Array) -> Array:
        value, upper, lower = state
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        for term in (odd, even):
            upper, lower = 1 + term / upper, 1 / (1 + term * lower)
            value = value / (upper * lower)
        return value, upper, lower

    def step(carry: Array) -> Array:
        m, _, state, slopes = carry
        new, new_slopes = jax.jvp(lambda *arguments: extend(m, *arguments), (*shapes, state), (*direction, slopes))
        change = abs(new[0] - state[0]) + abs(new_slopes[0] - slopes[0])
        return m + 1, (change > _TOLERANCE * abs(new[0])).any() & (m < _MOST_TERMS), new, new_slopes

    one, zero = jnp.ones_like(x), jnp.zeros_like(x)
    start = (jnp.zeros((), x.dtype), jnp.ones((), bool), (one, one, zero), (zero, zero, zero))
    _, _, state, slopes = lax.while_loop(lambda carry: carry[1], step, start)
    return state[0], slopes[0]
