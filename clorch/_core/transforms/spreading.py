"""How a tensor and its gradient are divided over local devices."""

from __future__ import annotations

import functools
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, value_of, wrap
from clorch._core.transforms.tangents import linked
from clorch._runtime.memory.spread_values import constrained


def divided(tensor: Tensor, sharding: Any, grad_sharding: Any = None) -> Tensor:
    """A copy that is divided as `sharding` says. So is its gradient, unless that has a sharding of its own."""
    result = wrap(constrained(value_of(tensor), sharding), dense_layout(tensor))
    backward = functools.partial(divided, sharding=grad_sharding or sharding)
    return linked(result, tensor, "ShardingBackward", backward, functools.partial(divided, sharding=sharding))
