"""The Hurwitz zeta function as an op."""

from __future__ import annotations

from clorch._operators.mathematics.hurwitz import hurwitz_zeta
from clorch._operators.mathematics.portable import in_double
from clorch._operators.toolkit import Array, Operand
from clorch.special._definition import binary


@binary(gradient={"other": lambda grad, input, other: grad * -input * in_double(hurwitz_zeta, input + 1, other)})
def zeta(input: Operand, other: Operand) -> Array:
    return in_double(hurwitz_zeta, input, other)
