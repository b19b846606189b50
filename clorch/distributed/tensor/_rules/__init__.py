"""For each op, which of its dimensions can be divided together. Ranks and local devices share these rules."""

from __future__ import annotations

from clorch._core.dispatch.define import entry_of
from clorch.distributed.tensor._rules import elementwise, indexing, losses, neural, products, reductions, views
from clorch.distributed.tensor._rules.elementwise import is_elementwise
from clorch.distributed.tensor._rules.registry import RULES, Function, Rule

__all__ = [
    "elementwise",
    "indexing",
    "losses",
    "neural",
    "products",
    "reductions",
    "rule_of",
    "views",
]


def rule_of(func: Function) -> Rule | None:
    """An op's in-place form has the op's rule. A library's function that shares a name with an op has none."""
    if entry_of(func) is None:
        return None
    if is_elementwise(func):
        return Rule(elementwise.elementwise, is_view=False)
    return RULES.get(func.__name__) or RULES.get(func.__name__.removesuffix("_"))
