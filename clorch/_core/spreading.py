"""How a tensor and its gradient are divided over local devices."""

from __future__ import annotations

from typing import Any

from clorch._core.graph import Closure, attach, edge_of, named
from clorch._core.modes import modes
from clorch._core.tensor import Tensor, dense_layout, value_of, wrap
from clorch._runtime.spread_storage import constrained


def divided(tensor: Tensor, sharding: Any, grad_sharding: Any = None) -> Tensor:
    """A copy that is divided as `sharding` says. So is its gradient, unless that has a sharding of its own."""
    result = wrap(constrained(value_of(tensor), sharding), dense_layout(tensor))
    if modes.grad and (edge := edge_of(tensor)):
        attach(result, named(Closure, "ShardingBackward")(edge, lambda grad: divided(grad, grad_sharding or sharding)))
    return result
