"""Greatest common divisors and least common multiples."""

from __future__ import annotations

from clorch._operators.toolkit import BOOLEAN, COMPLEX, FLOATING, Array, Promote, in_place, pointwise, xp

__all__ = ["gcd", "gcd_", "lcm", "lcm_"]

_on_integers = pointwise(promote=Promote.EXACT, refuses=(BOOLEAN, FLOATING, COMPLEX))


def _common_divisor(first: Array, second: Array) -> Array:
    # A signed dtype cannot hold the magnitude of its lowest value.
    unsigned = f"uint{8 * first.dtype.itemsize}"
    return xp.gcd(xp.abs(first).astype(unsigned), xp.abs(second).astype(unsigned)).astype(first.dtype)


@_on_integers
def gcd(input: Array, other: Array) -> Array:
    return _common_divisor(input, other)


@_on_integers
def lcm(input: Array, other: Array) -> Array:
    divisor = _common_divisor(input, other)
    # PyTorch multiplies small integers in 32 bits, so the sign goes before the product wraps.
    wide = xp.promote_types(input.dtype, "int32") if input.dtype.itemsize < 4 else input.dtype
    return xp.abs((input // xp.where(divisor == 0, 1, divisor)).astype(wide) * other).astype(input.dtype)


gcd_, lcm_ = map(in_place, (gcd, lcm))
