"""How a sparse op joins the tape: with a backward function on tensors, of any layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape.graph import Grads, attach, edge_of, is_differentiable
from clorch._core.tape.node import Edge, Node, named
from clorch._core.tape.saved import overwritten_error, released_error
from clorch._core.tensor.making import detached, value_of
from clorch._core.transforms import batches, tangents
from clorch._operators.sparse.tensor import is_sparse, parts_of
from clorch._operators.toolkit import Tensor
from clorch._runtime.record.threads import this_thread

Backward = Callable[[Tensor], Any]
# An operand, and the function that gives its gradient from the result's.
Input = tuple[Any, Backward | None]


class _SparseNode(Node):
    takes_sparse_gradients = True

    def __init__(self, edges: Sequence[Edge | None], inputs: Sequence[Input], saved: Sequence[Tensor]) -> None:
        super().__init__(edges)
        self.specs = [tensor._layout.spec for tensor, _ in inputs]
        self.backwards: list[Any] | None = [backward for _, backward in inputs]
        self.versions = [(each._layout.spec, each._counter, each._version) for each in saved]

    def pull_back(self, grads: Any, wanted: tuple[bool, ...]) -> Grads:
        if self.backwards is None:
            raise released_error()
        for spec, counter, version in self.versions:
            if counter is not None and counter[0] != version:
                raise overwritten_error(spec, counter[0], version, self)
        return [
            backward(grads[0]).to(spec.device, spec.dtype) if is_wanted else None
            for backward, spec, is_wanted in zip(self.backwards, self.specs, wanted, strict=True)
        ]

    def release(self) -> None:
        if self.versions:
            self.backwards = None


def needs_gradient(*items: Any) -> bool:
    return this_thread().grad and any(isinstance(item, Tensor) and item.requires_grad for item in items)


def untaped(item: Any) -> Any:
    return item.detach() if isinstance(item, Tensor) else item


def renamed(result: Tensor, name: str) -> Tensor:
    """The result of a few ops, under the `grad_fn` of the one that they stand for."""
    if is_sparse(result):
        return taped(result.detach(), name, (result, tangents.unchanged))
    return tangents.linked(detached(result), result, name, tangents.unchanged, tangents.unchanged)


def taped(result: Tensor, name: str, *inputs: Input, saves: Sequence[Any] = ()) -> Tensor:
    """`result`, which is outside the graph, as a function of the inputs. `saves` are what the gradients read."""
    state, inputs = this_thread(), tuple([each for each in inputs if isinstance(each[0], Tensor)])
    tensors = [tensor for tensor, _ in inputs]
    if state.levels and any(map(tangents.is_dual, tensors)):
        raise NotImplementedError(f"Forward-mode differentiation cannot pass through a sparse op ({name})")
    if not is_differentiable(result.dtype) or not needs_gradient(*tensors):
        return result
    edges = [edge_of(tensor) for tensor in tensors]
    if state.levels:
        edges = batches.shared_edges(edges, [value_of(parts_of(t).values if is_sparse(t) else t) for t in tensors])
    attach(result, named(_SparseNode, name)(edges, inputs, [each for each in saves if isinstance(each, Tensor)]))
    return result
