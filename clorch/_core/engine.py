"""The backward pass: visits the tape from its newest node to its oldest."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from typing import Any

from clorch._core.graph import Edge, Grads, Node, accumulate
from clorch._core.modes import modes
from clorch._core.tensor import Tensor
from clorch._runtime import segment


def run(
    roots: Sequence[tuple[Edge, Tensor]],
    *,
    retain_graph: bool,
    create_graph: bool,
    targets: Sequence[Edge] | None = None,
) -> dict[Edge, Tensor]:
    """Send gradients back from `roots`. With `targets`, return the gradients that reach them and touch no `.grad`."""
    previous = modes.grad, modes.autocast
    modes.grad, modes.autocast = create_graph, None
    try:
        found = _Pass(roots, targets).run(retain_graph)
    finally:
        modes.grad, modes.autocast = previous
    if targets is None:
        segment.end_backward_pass()
    return found


class _Pass:
    def __init__(self, roots: Sequence[tuple[Edge, Tensor]], targets: Sequence[Edge] | None) -> None:
        self.arrived: dict[Node, list[Any]] = {}
        self.queue: list[tuple[int, Node]] = []
        self.targets = None if targets is None else set(targets)
        self.useful = None if targets is None else _leading_to(set(targets), [edge[0] for edge, _ in roots])
        for edge, grad in roots:
            self.send(edge, grad)

    def send(self, edge: Edge, grad: Tensor) -> None:
        node, index = edge
        grads = self.arrived.get(node)
        if grads is None:
            grads = self.arrived[node] = [None] * node.output_count
            heapq.heappush(self.queue, (-node.sequence_number, node))
        grads[index] = grad if grads[index] is None else grads[index] + grad

    def run(self, retain_graph: bool) -> dict[Edge, Tensor]:
        found: dict[Edge, Tensor] = {}
        targets, useful = self.targets, self.useful
        while self.queue:
            node = heapq.heappop(self.queue)[1]
            grads = self.arrived.pop(node)
            if node.tensor_hooks or node.retained:
                _show_to_tensors(node, grads)
            if targets is None or useful is None:
                wanted = tuple([edge is not None for edge in node.edges])
            else:
                found.update(((node, i), g) for i, g in enumerate(grads) if g is not None and (node, i) in targets)
                if node not in useful:
                    continue
                wanted = tuple([edge is not None and (edge in targets or edge[0] in useful) for edge in node.edges])
            results = (
                _visit(node, grads, wanted) if node.pre_hooks or node.post_hooks else node.pull_back(grads, wanted)
            )
            if not retain_graph:
                node.release()
            for edge, grad, is_wanted in zip(node.edges, results, wanted, strict=True):
                if is_wanted and edge is not None and grad is not None:
                    self.send(edge, grad)
        return found


def _show_to_tensors(node: Node, grads: list[Any]) -> None:
    for index, hooks in list((node.tensor_hooks or {}).items()):
        for hook in list(hooks.values()) if grads[index] is not None else ():
            grads[index] = _replacement(hook(grads[index]), grads[index])
    for index, reference in (node.retained or {}).items():
        tensor = reference()
        if tensor is not None and grads[index] is not None:
            accumulate(tensor, grads[index])


def _visit(node: Node, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
    for hook in list((node.pre_hooks or {}).values()):
        grads = _replacements(hook(tuple(grads)), grads)
    results = node.pull_back(grads, wanted) if any(grad is not None for grad in grads) else [None] * len(wanted)
    for hook in list((node.post_hooks or {}).values()):
        results = _replacements(hook(tuple(results), tuple(grads)), results)
    return results


def _replacements(returned: Grads | None, originals: Grads) -> Grads:
    if returned is None:
        return originals
    if len(returned) != len(originals):
        raise RuntimeError(f"hook returned {len(returned)} gradients, but {len(originals)} were expected")
    return [
        new if new is None or old is None else _replacement(new, old)
        for new, old in zip(returned, originals, strict=True)
    ]


def _replacement(returned: Any, original: Tensor) -> Tensor:
    if returned is None:
        return original
    if not isinstance(returned, Tensor):
        raise TypeError(f"expected Variable, but hook returned '{type(returned).__name__}'")
    if returned._layout.spec is not original._layout.spec:
        raise RuntimeError("hook has changed the size, type or device of the gradient")
    return returned


def _leading_to(targets: set[Edge], roots: Iterable[Node]) -> set[Node]:
    """The nodes through which a gradient can flow to a target."""
    reachable, stack = set(roots), list(roots)
    while stack:
        for edge in stack.pop().edges:
            if edge is not None and edge[0] not in reachable:
                reachable.add(edge[0])
                stack.append(edge[0])
    useful: set[Node] = set()
    for node in sorted(reachable, key=lambda node: node.sequence_number):
        if any(edge is not None and (edge in targets or edge[0] in useful) for edge in node.edges):
            useful.add(node)
    return useful
