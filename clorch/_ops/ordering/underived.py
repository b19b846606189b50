"""Results that require grad in PyTorch, though it has no derivative for them."""

from __future__ import annotations

from clorch._core.graph import Closure, attach, edge_of, named
from clorch._core.modes import modes
from clorch._core.tensor import Tensor


def without_derivative(name: str, result: Tensor, *sources: Tensor | None) -> Tensor:
    """`result`, made to raise if a backward pass reaches it on the way to one of `sources`."""

    def refuse(grad: Tensor) -> Tensor:
        raise NotImplementedError(f"the derivative for '{name}' is not implemented. Detach its input")

    edges = [edge_of(source) for source in sources if source is not None and source.requires_grad]
    if edges and modes.grad and result.is_floating_point():
        node = named(Closure, "NotImplemented")(edges[0], refuse)
        node.edges = tuple(edges)
        attach(result, node)
    return result
