"""Places in the graph, which stand for a tensor in `backward` and `grad` without keeping it alive."""

from __future__ import annotations

from typing import Any, NamedTuple

from clorch._core.tape.graph import edge_of
from clorch._core.tape.node import Edge, Node
from clorch._core.tensor.base import Tensor
from clorch._runtime.ir.layout import Spec


class GradientEdge(NamedTuple):
    """Where a gradient enters `node`."""

    node: Node
    output_nr: int
    # `get_gradient_edge` puts the tensor's spec here, which not every node knows.
    ownership_token: Any = None


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """Where the gradient of `tensor` goes now, whatever is written to the tensor later."""
    edge = edge_of(tensor)
    if edge is None:
        raise RuntimeError("A tensor that does not require grad has no gradient edge")
    return GradientEdge(*edge, tensor._layout.spec)


def located(item: Any, role: str) -> tuple[Edge | None, Spec | None]:
    """The edge of a tensor or a GradientEdge, and the spec of its gradient if that is known."""
    if isinstance(item, Tensor):
        return edge_of(item), item._layout.spec
    if not isinstance(item, GradientEdge):
        raise TypeError(f"{role} takes tensors and GradientEdges, not {type(item).__name__}")
    if not isinstance(item.node, Node):
        raise RuntimeError(f"A GradientEdge needs a node of the graph, not {type(item.node).__name__}")
    if not 0 <= item.output_nr < item.node.output_count:
        raise RuntimeError(f"{item.node.name()} has no output {item.output_nr}")
    noted = item.ownership_token if isinstance(item.ownership_token, Spec) else None
    return (item.node, item.output_nr), noted or item.node.output_spec(item.output_nr)
