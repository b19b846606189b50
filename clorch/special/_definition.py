"""What the special functions have in common: real arguments, `out=`, and no method."""

from __future__ import annotations

import functools
from typing import Any

from clorch._operators.operands import either_number
from clorch._operators.toolkit import COMPLEX, OUT, Promote, pointwise

_TRAITS: dict[str, Any] = {"forms": OUT, "promote": Promote.FLOAT, "refuses": (COMPLEX,)}

unary = functools.partial(pointwise, **_TRAITS)
binary = functools.partial(either_number, **_TRAITS)
