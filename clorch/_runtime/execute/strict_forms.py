"""The forms in which primitives are given to XLA. Each takes the plain primitive, the hidden zero and the operands."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._runtime.execute.spreading import is_traced_for_several
from clorch._runtime.ir.arrays import is_for_xla_cpu
from clorch._runtime.system.deferred import jnp, lax

Primitive = Callable[..., Any]

_LARGE = 1024
# (tanh(x) / x - 1) / x**2 in falling powers of x**2, fitted by least squares up to the limit, to 5e-9.
_TANH_LIMIT, _TANH_SERIES = 0.625, (-0.00571012309, 0.0206440398, -0.0537413691, 0.133314642, -0.333332829)
# The eighth root of erfc(x) over this span, fitted likewise. Beyond it erf(x) rounds to 1.
_ERFC_SPAN, _ERFC_ROOT = (3.4, 4.0), (0.047695819, -0.48921985, 1.2993554)


def fenced(array: Any, zero: Any) -> Any:
    """Subtracting 0.0 changes no number. Fused with a product it costs nothing, and leaves that product rounded."""
    return lax.sub(array, lax.convert_element_type(zero, array.dtype)) if _is_real(array) else array


def _is_real(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize > 1


def _rounded(plain: Primitive, zero: Any, *operands: Any) -> Any:
    """The choice, always of the fenced result, leaves XLA's fusions as they would be without the fence.

    YNNPACK cannot take it, so needs no array of zeros. And XLA, which repeats an op of one array in each of its
    readers, sees two arrays where the op had two.
    """
    result = plain(*operands)
    if not _is_real(result) or result.size < _LARGE:
        return fenced(result, zero)
    has_two = sum(operand.size == result.size for operand in operands) > 1
    return lax.select(zero == 0, fenced(result, zero), result if has_two else jnp.zeros_like(result))


def _quotient(plain: Primitive, zero: Any, dividend: Any, divisor: Any) -> Any:
    """XLA would multiply by the reciprocal of a constant or a broadcast, which puts 41 / 41 below 1."""
    if not jnp.issubdtype(dividend.dtype, jnp.inexact):
        return plain(dividend, divisor)
    dividend, divisor = jnp.broadcast_arrays(dividend, divisor)
    if not _is_real(divisor):
        return plain(dividend, lax.select(dividend != dividend, dividend, divisor))
    # A position times 0.0 is 0.0, but XLA sees a number that varies. Along two axes, it is no broadcast.
    axes = [axis for axis, size in enumerate(divisor.shape) if size > 1][-2:]
    zeros = [lax.broadcasted_iota(np.float32, divisor.shape, axis) * zero for axis in axes] or [zero]
    return fenced(plain(dividend, functools.reduce(fenced, zeros, divisor)), zero)


def _converted(plain: Primitive, zero: Any, array: Any) -> Any:
    """A product with a mask would become a selection, in which `inf * False` is 0."""
    return fenced(plain(array), zero) if array.dtype == bool else plain(array)


def _exp(plain: Primitive, zero: Any, x: Any) -> Any:
    """XLA's own gives 0 for a subnormal result."""
    if not (is_for_xla_cpu() and x.dtype in (np.float32, np.float64)):
        return fenced(plain(x), zero)
    low, shift = (-80, 64) if x.dtype == np.float32 else (-700, 512)
    is_low = x < low
    result = plain(jnp.where(is_low, x + shift, x))
    return jnp.where(is_low, result * x.dtype.type(math.exp(-shift)), result)


def _log(plain: Primitive, zero: Any, x: Any) -> Any:
    """XLA's own takes a subnormal for the least normal number."""
    if not (is_for_xla_cpu() and x.dtype in (np.float32, np.float64)):
        return plain(fenced(x, zero))
    is_low = x < np.finfo(x.dtype).tiny
    return plain(jnp.where(is_low, jnp.multiply(x, 2.0**64), x)) - jnp.where(is_low, x.dtype.type(64 * math.log(2)), 0)


def _log1p(plain: Primitive, zero: Any, x: Any) -> Any:
    """In float64 XLA's own is dozens of steps off near -0.4."""
    if not (is_for_xla_cpu() and x.dtype == np.float64):
        return plain(x)
    total = fenced(1 + x, zero)
    return jnp.where((abs(x) > 0.1) & (abs(x) < 0.5), lax.log(total) - (total - 1 - x) / total, plain(x))


def _tanh(plain: Primitive, zero: Any, x: Any) -> Any:
    """XLA's own is several steps off near 1, so in float32 it gets there at 8 instead of 9."""
    if x.dtype not in (np.float32, np.float64):
        return plain(x)
    near = x * (1 + x * x * _polynomial(_TANH_SERIES, x * x)) if x.dtype == np.float32 else plain(x)
    far = 1 - 2 / (lax.exp(2 * jnp.abs(x)) + 1)
    return jnp.where(jnp.abs(x) < _TANH_LIMIT, near, jnp.copysign(far, x))


def _erf(plain: Primitive, zero: Any, x: Any) -> Any:
    """XLA's own reaches 1 early too."""
    if x.dtype != np.float32:
        return plain(x)
    tail = _polynomial(_ERFC_ROOT, _lesser(jnp.abs(x), _ERFC_SPAN[1])) ** 8
    return jnp.where(jnp.abs(x) > _ERFC_SPAN[0], jnp.copysign(1 - tail, x), plain(x))


def _erfc(plain: Primitive, zero: Any, x: Any) -> Any:
    """XLA's own gives 0 for a subnormal result."""
    return plain(x.astype(np.float64)).astype(np.float32) if is_for_xla_cpu() and x.dtype == np.float32 else plain(x)


def _exp2(plain: Primitive, zero: Any, x: Any) -> Any:
    return fenced(lax.pow(jnp.full_like(x, 2), x) if _is_real(x) else plain(x), zero)


def _polynomial(coefficients: Sequence[float], x: Any) -> Any:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients)


def _logistic(plain: Primitive, zero: Any, x: Any) -> Any:
    return fenced(plain(fenced(x, zero)), zero)


def _rsqrt(plain: Primitive, zero: Any, x: Any) -> Any:
    """XLA's own refines the processor's estimate, so rsqrt(4) need not be 0.5."""
    if not (is_for_xla_cpu() and _is_real(x)):
        return fenced(plain(x), zero)
    return fenced(1 / fenced(lax.sqrt(x), zero), zero)


def _greater(left: Any, right: Any) -> Any:
    return _either((left > right) | (left != left), left, right)


def _lesser(left: Any, right: Any) -> Any:
    return _either((left < right) | (left != left), left, right)


def _either(is_left: Any, left: Any, right: Any) -> Any:
    """`jnp.where` is a call. With one in its body, a reduction that turns out to be unused crashes the compiler."""
    dtype = jnp.result_type(left, right)
    return lax.select(is_left, *(jnp.broadcast_to(jnp.asarray(each, dtype), is_left.shape) for each in (left, right)))


def _chosen(choose: Primitive, plain: Primitive, zero: Any, *operands: Any) -> Any:
    return choose(*operands) if _is_real(operands[-1]) else plain(*operands)


def _clamped(low: Any, x: Any, high: Any) -> Any:
    return _lesser(_greater(x, low), high)


def _extreme(choose: Primitive, start: float, plain: Any, zero: Any, x: Any) -> Any:
    if not _is_real(x):
        return plain(x)
    if is_traced_for_several():  # Between devices XLA has only its own reductions, which may drop NaN.
        return jnp.where(jnp.isnan(x).any(plain.keywords["axes"]), np.array(np.nan, x.dtype), plain(x))
    return lax.reduce(x, np.array(start, x.dtype), choose, plain.keywords["axes"])


FORMS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("mul", "square", "integer_pow", "pow", "sqrt"), _rounded),
    "convert_element_type": _converted,
    "div": _quotient,
    "erf": _erf,
    "erfc": _erfc,
    "exp": _exp,
    "exp2": _exp2,
    "log": _log,
    "log1p": _log1p,
    "logistic": _logistic,
    "rsqrt": _rsqrt,
    "tanh": _tanh,
}


# YNNPACK would take a maximum or a minimum, and drop NaN from it.
EXTREMES: dict[str, Callable[..., Any]] = {
    "clamp": functools.partial(_chosen, _clamped),
    "max": functools.partial(_chosen, _greater),
    "min": functools.partial(_chosen, _lesser),
    "reduce_max": functools.partial(_extreme, _greater, -math.inf),
    "reduce_min": functools.partial(_extreme, _lesser, math.inf),
}
