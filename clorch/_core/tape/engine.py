"""The backward pass: visits the tape from its newest node to its oldest."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from clorch._core.tape import anomalies
from clorch._core.tape.graph import Grads, accumulate
from clorch._core.tape.node import Edge, Node
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.formats import strided
from clorch._core.tensor.making import is_hollow
from clorch._runtime.record import segment
from clorch._runtime.record.threads import this_thread

Roots = Sequence[tuple[Edge, Tensor | None]]
Deliver = Callable[[Edge, Tensor], None]


class _Passes(threading.local):
    # The innermost pass that is running. A custom Function or a hook may start one inside another.
    current: Pass | None = None

    def __init__(self) -> None:
        # An ordered set of what to call when the outermost pass has succeeded.
        self.afterwards: dict[Callable[[], None], None] = {}


passes = _Passes()
_next_number = itertools.count().__next__
# While a profiler records, `observer(node, run)` runs each node.
observer: Callable[[Node, Callable[[], Grads]], Grads] | None = None


def run(
    roots: Roots,
    *,
    retain_graph: bool,
    create_graph: bool,
    targets: Sequence[Edge] | None = None,
    deliver: Deliver | None = None,
) -> None:
    """Send gradients back from `roots`, to every leaf or only to `targets`.

    `deliver` gets the gradients that reach the targets. Without it, the targets' own nodes run.
    """
    state, outer = this_thread(), passes.current
    previous = state.grad, state.autocast, state.pack
    state.grad, state.autocast = create_graph, None
    try:
        state.backward_passes += 1
        if targets is None and outer is None:
            segment.begin_backward_pass()
        passes.current = Pass(roots, targets, deliver is None, outer)
        passes.current.run(retain_graph, deliver)
    finally:
        (state.grad, state.autocast, state.pack), passes.current = previous, outer
        due = _take_callbacks() if passes.afterwards and outer is None else ()
    for callback in due:
        callback()
    if targets is None and outer is None:
        segment.end_backward_pass()


def _take_callbacks() -> Iterable[Callable[[], None]]:
    due, passes.afterwards = passes.afterwards, {}
    return due


class Pass:
    def __init__(self, roots: Roots, targets: Sequence[Edge] | None, runs_targets: bool, outer: Pass | None) -> None:
        self.number = _next_number()
        self.depth: int = 0 if outer is None else outer.depth + 1
        self.node: Node | None = None
        # What to call once every node has run. A callback may add others.
        self.callbacks: list[Callable[[], Any]] = []
        self.arrived: dict[Node, list[Any]] = {}
        self.targets = None if targets is None else set(targets)
        self.reachable = _order_from([edge[0] for edge, _ in roots])
        self.useful = None if targets is None else _leading_to(set(targets), self.reachable, runs_targets)
        for edge, grad in roots:
            self.send(edge, grad)

    def will_reach(self, edge: Edge) -> bool:
        if self.targets is not None and self.useful is not None and edge not in self.targets:
            return edge[0] in self.useful
        return edge[0] in self.reachable

    def send(self, edge: Edge, grad: Tensor | None) -> None:
        node, index = edge
        grads = self.arrived.get(node)
        if grads is None:
            grads = self.arrived[node] = [None] * node.output_count
        if node.grad_dtype and grad is not None:
            grad = grad.to(node.grad_dtype)
        if is_hollow(grad) or is_hollow(grads[index]):
            grads[index] = _hollow_sum(node, grads[index], grad)
        elif grads[index] is None:
            grads[index] = grad
        elif grad is not None:
            grads[index] = grads[index] + grad

    def run(self, retain_graph: bool, deliver: Any) -> None:
        targets, useful, arrived = self.targets, self.useful, self.arrived
        watch = anomalies.watch if anomalies.enabled else observer
        for node in sorted(self.reachable, key=self.reachable.__getitem__):
            grads, edges = arrived.pop(node, None), node.edges
            if grads is None:
                continue
            self.node = node
            if node.hooks_of_tensors() or node.retained:
                _show_to_tensors(node, grads)
            if targets is None or useful is None:
                wanted = node.needs or tuple([edge is not None for edge in edges])
            else:
                for index, grad in enumerate(grads):
                    if deliver is not None and grad is not None and (node, index) in targets:
                        deliver((node, index), grad)
                if node not in useful:
                    continue
                wanted = _leads_somewhere(node, targets, useful)
            if len(grads) > 1:
                wanted = node.connected(grads, wanted)
            if watch is not None:
                results = watch(node, functools.partial(visit, node, grads, wanted))
            elif node.pre_hooks or node.post_hooks or grads[0] is None:
                results = visit(node, grads, wanted)
            else:
                results = node.pull_back(grads, wanted)
                if node.post_hooks:  # An unpack hook has added one, too late for it to be shown the gradients.
                    results = _after_hooks(node, results, [None] * len(grads))
            if not retain_graph:
                node.release()
            for index, edge in enumerate(edges):
                if edge is not None and wanted[index]:
                    self.send(edge, results[index])
        self.node = None
        for callback in self.callbacks:
            callback()


def _hollow_sum(node: Node, earlier: Any, grad: Any) -> Any:
    if grad is None:
        return earlier
    if grad.layout is not strided and not node.takes_sparse_gradients:
        grad = grad.to_dense()
    if earlier is None:
        return grad
    return grad + earlier if earlier.layout is not strided and grad.layout is strided else earlier + grad


def _order_from(starts: list[Node]) -> dict[Node, float]:
    """When each reachable node runs: the newest first, and a leaf right after the oldest node that leads to it."""
    order: dict[Node, float] = {start: -float(start.sequence_number) for start in starts}
    stack = list(order)
    while stack:
        node = stack.pop()
        for index, edge in enumerate(node.edges):
            if edge is None:
                continue
            receiver = edge[0]
            if receiver.sequence_number < 0:
                turn = 1 - node.sequence_number - 1 / (node.turn_of(index) + 2)
                order[receiver] = max(turn, order.get(receiver, turn))
            elif receiver not in order:
                order[receiver] = -float(receiver.sequence_number)
                stack.append(receiver)
    return order


def _leads_somewhere(node: Node, targets: set[Edge], useful: set[Node]) -> tuple[bool, ...]:
    return tuple([edge is not None and (edge in targets or edge[0] in useful) for edge in node.edges])


def _show_to_tensors(node: Node, grads: list[Any]) -> None:
    for index, hooks in list((node.hooks_of_tensors() or {}).items()):
        for hook in list(hooks.values()):
            grads[index] = _replacement(hook(grads[index]), grads[index])
    for index, reference in (node.retained or {}).items():
        tensor = reference()
        if tensor is not None and grads[index] is not None:
            accumulate(tensor, grads[index])


def visit(node: Node, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
    """Run a node between its hooks."""
    for hook in list((node.pre_hooks or {}).values()):
        grads = _replacements(hook(tuple(grads)), grads)
    runs = node.runs_without_gradients or any(grad is not None for grad in grads)
    return _after_hooks(node, node.pull_back(grads, wanted) if runs else [None] * len(wanted), grads)


def _after_hooks(node: Node, results: Grads, grads: Grads) -> Grads:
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


def _replacement(returned: Any, original: Tensor | None) -> Tensor | None:
    if returned is None:
        return original
    if original is None:
        raise RuntimeError("A hook was called for a gradient that is None, and can't replace that with a tensor")
    if not isinstance(returned, Tensor):
        raise TypeError(f"expected Variable, but hook returned '{type(returned).__name__}'")
    if returned._layout.spec is not original._layout.spec:
        raise RuntimeError("hook has changed the size, type or device of the gradient")
    return returned


def _leading_to(targets: set[Edge], reachable: dict[Node, float], with_their_own: bool) -> set[Node]:
    """The nodes through which a gradient can flow to a target."""
    useful = {edge[0] for edge in targets if with_their_own and edge[0] in reachable}
    for node in sorted(reachable, key=lambda node: node.sequence_number):
        if any(_leads_somewhere(node, targets, useful)):
            useful.add(node)
    return useful
