"""What op definitions are written with."""

from __future__ import annotations

import functools
from collections.abc import Callable

from clorch._core.dispatch.define import alias, by_layout, composite, in_place, method, op, tensor_property
from clorch._core.dispatch.destinations import Form
from clorch._core.dispatch.promotion import Promote
from clorch._core.dispatch.remembering import Delegation
from clorch._core.dispatch.results import named_result
from clorch._core.dispatch.signature import Array, Operand, Raw, Scalar
from clorch._core.dispatch.traits import Loops
from clorch._core.tensor import checks, formats
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import bounds, dtypes
from clorch._runtime.ir.arrays import add_at, cast, constant, on_numpy, set_at, xp
from clorch._runtime.ir.dtypes import BOOLEAN, COMPLEX, FLOATING, INTEGRAL
from clorch._runtime.loops.library import loops

__all__ = [
    "ALL",
    "BOOLEAN",
    "COMPLEX",
    "FLOATING",
    "FUNCTION",
    "INPLACE",
    "INTEGRAL",
    "METHOD",
    "OUT",
    "Array",
    "Delegation",
    "Loops",
    "Operand",
    "Promote",
    "Raw",
    "Rounding",
    "Scalar",
    "Tensor",
    "add_at",
    "alias",
    "bounds",
    "by_layout",
    "cast",
    "checks",
    "composite",
    "constant",
    "dtypes",
    "formats",
    "formula_loops",
    "in_place",
    "input_bounds",
    "loops",
    "method",
    "named_result",
    "on_numpy",
    "op",
    "pointwise",
    "set_at",
    "tensor_property",
    "xp",
    "zero_gradient",
]

FUNCTION, METHOD, INPLACE, OUT, ALL = Form.FUNCTION, Form.METHOD, Form.INPLACE, Form.OUT, Form.ALL

Rounding = Callable[[Array], Array]
"""The type of the `rounded` that gradient rules and update rules take."""

pointwise = functools.partial(op, forms=ALL, pointwise=True, portable=True)
"""An elementwise op written on `xp`, with every form."""


formula_loops = functools.partial(Loops, takes_bfloat16=True)
"""The `loops` of a pointwise op that rounds once."""


def input_bounds(input: bounds.Bounds) -> bounds.Bounds:
    """The `bounds` of an op that only picks or moves its input's elements."""
    return input


def zero_gradient(grad: Array) -> Array:
    """The rule for an argument that is on the tape, though the result is flat in it."""
    return xp.zeros_like(grad)
