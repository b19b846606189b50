"""Whether a rank holds of a DTensor what it would in PyTorch, which keeps many results divided that clorch gathers.

The whole is the same either way. What a rank reads of its own part is refused where it might not be.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

from clorch import linalg
from clorch.distributed.tensor._placing import Placing


class Likeness(enum.IntEnum):
    SAME = 0
    # In PyTorch each rank may hold a term of a reduction, and otherwise holds the whole.
    TERM = 1
    # In PyTorch each rank may hold a slice.
    SLICE = 2


# The ranks' own results of these are the terms that PyTorch holds. The second kind needs parts of one size.
_REDUCTIONS = frozenset(("all", "any", "count_nonzero", "infinity_norm", "sum", "vector_norm"))
_EVEN_REDUCTIONS = frozenset(("amax", "amin", "max", "mean", "min"))
# No result of these can be put together from their results for terms, so PyTorch completes the reduction first.
_NEED_THE_SUM = frozenset(
    ("eq", "ge", "gt", "isfinite", "isinf", "isnan", "le", "lt", "ne", "pow", "square", "vector_norm")
)
# Nor can these be from their results for slices.
_NEED_THE_WHOLE = frozenset(("argmax", "argmin", "getitem", "std", "var"))


def kind_of(func: Callable[..., Any], settings: Sequence[Any]) -> str:
    """An op's name, or for a norm which one its arguments ask for."""
    name = func.__name__.strip("_")
    if name not in ("norm", "vector_norm"):
        return name
    orders = [each for each in settings if isinstance(each, str | int | float) and not isinstance(each, bool)]
    if "nuc" in orders or (func is linalg.norm and orders):
        return "matrix_norm"
    return "infinity_norm" if math.inf in orders or -math.inf in orders else "vector_norm"


def of_result(name: str, operands: Sequence[tuple[Likeness, Placing]], result: Placing) -> Likeness:
    inherited = max(likeness for likeness, _ in operands)
    if result.splits:
        return Likeness.SAME if inherited is Likeness.SAME else Likeness.SLICE
    if inherited is not Likeness.SLICE and not any(placing.splits for _, placing in operands):
        return Likeness.SAME if name in _NEED_THE_SUM else inherited
    if result.shape:
        return Likeness.SLICE
    return Likeness.SAME if name in _NEED_THE_WHOLE and inherited is Likeness.SAME else Likeness.TERM


def has_plain_term(name: str, operand: Placing) -> bool:
    """For an op that made one number of a sharded tensor: whether this rank's term is the same op on its part."""
    is_even = all(not operand.shape[dim] % operand.mesh.size(mesh_dim) for mesh_dim, dim in operand.splits)
    return name in _REDUCTIONS or (name in _EVEN_REDUCTIONS and is_even)
