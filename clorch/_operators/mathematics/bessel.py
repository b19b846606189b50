"""The one Bessel function that is also a method of tensors. The rest are in `clorch.special`."""

from __future__ import annotations

from clorch._operators.toolkit import COMPLEX, Array, Promote, in_place, pointwise
from clorch._runtime.system.deferred import jnp, lax

__all__ = ["i0", "i0_"]


@pointwise(
    promote=Promote.FLOAT,
    refuses=(COMPLEX,),
    portable=False,
    gradient=lambda grad, input: grad * modified_first_kind(1, input),
)
def i0(input: Array) -> Array:
    return modified_first_kind(0, input)


def modified_first_kind(order: int, x: Array) -> Array:
    return jnp.exp(jnp.abs(x)) * (lax.bessel_i1e(x) if order else lax.bessel_i0e(x))


i0_ = in_place(i0)
