"""Results that require grad in PyTorch, though it has no derivative for them."""

from __future__ import annotations

from collections.abc import Sequence

from clorch._core.tape.graph import Grads, attach, edge_of, is_differentiable
from clorch._core.tape.node import Node, named
from clorch._core.tensor.base import Tensor
from clorch._core.transforms.tangents import is_dual
from clorch._runtime.record.threads import this_thread


class _Refusal(Node):
    message: str

    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        raise NotImplementedError(self.message)


def without_derivative(results: Sequence[Tensor], inputs: Sequence[Tensor | None], message: str) -> Sequence[Tensor]:
    """Join results of detached inputs to the tape, so that a backward pass through them raises."""
    if this_thread().levels and any(map(is_dual, inputs)):
        raise NotImplementedError(message)
    edges = [edge_of(tensor) for tensor in inputs if tensor is not None]
    if this_thread().grad and any(edges):
        node = named(_Refusal, "NotImplemented")(edges)
        node.message, node.output_count = message, len(results)
        for index, result in enumerate(results):
            if is_differentiable(result.dtype):
                attach(result, node, index)
    return results
