"""How tensors and their gradients cross the border of a `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from clorch._core.tape.graph import Grads
from clorch._core.tape.node import Edge, Node
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import value_of, wrap
from clorch._core.transforms.tangents import is_dual, linked
from clorch._runtime.ir.layout import Layout, layout_of, spec_of
from clorch._runtime.memory.value import levels_of
from clorch._runtime.record import batching, segment
from clorch._runtime.record.batching import Level
from clorch._runtime.record.threads import this_thread


def running_levels() -> list[Level]:
    return [level for level in this_thread().levels if isinstance(level, Level)]


def enter(tensor: Tensor, level: Level) -> Tensor:
    """One example of `tensor`, whose first dimension is the batch."""
    example = wrap(batching.enter(segment.record, value_of(tensor), level))
    return linked(example, tensor, "VmapInputBackward", partial(leave, level=level), partial(enter, level=level))


def leave(example: Tensor, level: Level) -> Any:
    """Every example's result, along a new first dimension."""
    value = value_of(example)
    is_batched = level in levels_of(value)
    if not is_batched and not is_dual(example):
        return example.expand(level.size, *example.shape)
    tensor = wrap(batching.leave(segment.record, value, level))
    if not is_batched:  # Only its tangents may vary.
        return linked(tensor, example, "ExpandBackward0", lambda grad: grad.sum(0), partial(_left_copy, level=level))
    return linked(tensor, example, "VmapOutputBackward", partial(enter, level=level), partial(_left_copy, level=level))


def _left_copy(example: Tensor, level: Level) -> Any:
    return leave(example, level).contiguous()


def shared_edges(edges: Sequence[Edge | None], values: Sequence[Any]) -> list[Edge | None]:
    """The edges of an op's operands, allowing for those operands that all examples share."""
    levels = dict.fromkeys(level for value in values for level in levels_of(value))
    adjusted = []
    for edge, value in zip(edges, values, strict=True):
        for level in levels:
            if edge is not None and level not in levels_of(value):
                edge = VmapSharedBackward(edge, level), 0
        adjusted.append(edge)
    return adjusted


class VmapSharedBackward(Node):
    """A gradient taken inside the vmapped function belongs to its example. One taken outside is that of them all."""

    def __init__(self, edge: Edge, level: Level) -> None:
        super().__init__((edge,))
        self.level = level

    def pull_back(self, grads: Any, wanted: tuple[bool, ...]) -> Grads:
        return grads if self.level.running else (leave(grads[0], self.level).sum(0),)


def own_edge(edge: Edge | None) -> Edge | None:
    """The edge that an operand had before `shared_edges`."""
    while edge is not None and type(edge[0]) is VmapSharedBackward:
        edge = edge[0].edges[0]
    return edge


def varies(tensor: Tensor, level: Level) -> bool:
    return level in levels_of(value_of(tensor))


def drawn(draw: Callable[[Layout], Tensor], layout: Layout) -> Tensor:
    """Random numbers under the `randomness` of each running `vmap`."""
    if any(level.randomness == "error" for level in running_levels()):
        raise RuntimeError(
            "vmap: the function draws random numbers, which randomness='error' forbids. Pass 'same' or 'different'"
        )
    levels = [level for level in running_levels() if level.randomness == "different"]
    if not levels:
        return draw(layout)
    shape = (*(level.size for level in levels), *layout.shape)
    return reduce(enter, levels, draw(layout_of(spec_of(shape, layout.dtype, layout.device))))
