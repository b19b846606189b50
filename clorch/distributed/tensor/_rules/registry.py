"""A rule gets a `Call` and the op's arguments, with tensors on the meta device. It returns one of three things.

- `Dims`, if the op can run on parts.
- A function of the op's arguments, which computes the result with other ops on DTensors.
- None, if the op needs whole tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import arange
from clorch.distributed.tensor._parts import replicated

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)


class Call(NamedTuple):
    func: Function
    operands: Sequence[Any]
    results: Sequence[Any]

    @property
    def name(self) -> str:
        return self.func.__name__.strip("_")


class Rule(NamedTuple):
    function: Function
    # It sees the call on a contiguous tensor.
    is_view: bool


RULES: dict[str, Rule] = {}


def rule(names: str, is_view: bool = False) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        RULES.update(dict.fromkeys(names.split(), Rule(function, is_view)))
        return function

    return register


def broadcast_labels(shape: Sequence[int], result: Sequence[int]) -> list[Hashable]:
    """For a tensor that is broadcast to `result`, whose labels are its dimensions' numbers."""
    first = len(result) - len(shape)
    return [dim if dim >= 0 and size == result[dim] else None for dim, size in enumerate(shape, first)]


def labels_without(ndim: int, dims: Iterable[int]) -> list[Hashable]:
    needed_whole = {dim % max(ndim, 1) for dim in dims}
    return [None if dim in needed_whole else dim for dim in range(ndim)]


def listed_dims(dim: Any, ndim: int) -> list[int]:
    """None and an empty list stand for all."""
    dims = range(ndim) if dim is None else dim if isinstance(dim, Sequence) else [dim]
    return sorted({int(each) % ndim for each in dims} or range(ndim)) if ndim else []


def is_divided(operand: Any, dims: Iterable[int]) -> bool:
    return any(map(operand.placing.divides, dims))


def positions(like: Tensor, dim: int) -> Any:
    """The indices along a dimension of a DTensor, in a shape that broadcasts to it."""
    indices = arange(like.size(dim), device=like.device).view(-1, *[1] * (like.ndim - 1 - dim % like.ndim))
    return replicated(indices, like)
