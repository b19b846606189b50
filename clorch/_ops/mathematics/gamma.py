"""The gamma function's logarithm, its derivatives and the incomplete gamma functions."""

from __future__ import annotations

import functools

from jax import lax

from clorch._ops.toolkit import COMPLEX, Array, Promote, pointwise

__all__ = ["digamma", "lgamma"]

_real = functools.partial(pointwise, promote=Promote.FLOAT, refuses=(COMPLEX,), portable=False)


@_real()
def lgamma(input: Array) -> Array:
    return lax.lgamma(input)


@_real()
def digamma(input: Array) -> Array:
    return lax.digamma(input)
