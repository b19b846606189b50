"""The error function and its relatives."""

from __future__ import annotations

import functools
import math

from clorch._operators.mathematics.portable import in_double
from clorch._operators.toolkit import COMPLEX, Array, Promote, in_place, pointwise, xp
from clorch._runtime.ir import arrays
from clorch._runtime.system.deferred import lax

__all__ = ["erf", "erf_", "erfc", "erfc_", "erfinv"]

_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)

_real = functools.partial(pointwise, promote=Promote.FLOAT, refuses=(COMPLEX,))


@_real(gradient=lambda grad, input: _SLOPE_AT_ZERO * xp.exp(-(input * input)) * grad)
def erf(input: Array) -> Array:
    return arrays.erf(input)


@_real(portable=False, gradient=lambda grad, input: -_SLOPE_AT_ZERO * xp.exp(-(input * input)) * grad)
def erfc(input: Array) -> Array:
    return lax.erfc(input)


@_real(portable=False, saves=("input",), gradient=lambda grad, result: xp.exp(result * result) / _SLOPE_AT_ZERO * grad)
def erfinv(input: Array) -> Array:
    return in_double(lax.erf_inv, input)  # In float32, XLA loses digits near both ends.


erf_, erfc_ = map(in_place, (erf, erfc))
