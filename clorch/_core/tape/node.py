"""A node: one step of the tape."""

from __future__ import annotations

import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape.hooks import RemovableHandle, add_hook
from clorch._runtime.ir.layout import Spec

Edge = tuple["Node", int]

_made = 0
_find_origin: Callable[[], Any] | None = None


def next_sequence_number() -> int:
    global _made
    _made = number = _made + 1  # No call comes between the read and the write, so no other thread does.
    return number


def note_origins(find_origin: Callable[[], Any] | None) -> None:
    """Have each new node keep what this gives."""
    global _find_origin
    _find_origin = find_origin


class Node:
    """It is always newer than the nodes that its edges lead to. Its gradients are tensors, or None."""

    # Whether `pull_back` is called even if every gradient that arrives is None.
    runs_without_gradients = False
    # Whether a sparse gradient reaches it as it is. Otherwise that is made dense.
    takes_sparse_gradients = False

    def __init__(self, edges: Sequence[Edge | None]) -> None:
        self._begin(edges)

    def _begin(self, edges: Sequence[Edge | None]) -> None:
        self.edges, self.output_count = edges, 1
        self.sequence_number = next_sequence_number()
        # Which edges are not None, where that is known in advance.
        self.needs: tuple[bool, ...] = ()
        # Hooks on the gradient of each output, tensors that retain it, and hooks around the node itself.
        self.tensor_hooks: dict[int, dict[int, Callable[..., Any]]] | None = None
        self.retained: dict[int, weakref.ref[Any]] | None = None
        self.pre_hooks: dict[int, Callable[..., Any]] | None = None
        self.post_hooks: dict[int, Callable[..., Any]] | None = None
        # Where a leaf was given a `grad_dtype`: what arriving gradients are converted to, or False for nothing.
        self.grad_dtype: Any = None
        self._metadata: dict[Any, Any] | None = None
        self._origin = None if _find_origin is None else _find_origin()

    def pull_back(self, grads: Sequence[Any], wanted: tuple[bool, ...]) -> Sequence[Any]:
        """The gradient for each edge, from those of the outputs. At least one of them is not None."""
        raise NotImplementedError

    def release(self) -> None:
        """Drop what was saved for `pull_back`."""

    def written_to(self, target: Any, result: Any) -> None:
        """Learn that `result`, which this node produced, was just stored in `target` by an in-place op."""

    def connected(self, grads: Sequence[Any], wanted: tuple[bool, ...]) -> tuple[bool, ...]:
        """Which of the wanted edges lead on from the outputs that have gradients. Asked only if there are several."""
        return wanted

    def hooks_of_tensors(self) -> dict[int, dict[int, Callable[..., Any]]] | None:
        return self.tensor_hooks

    def turn_of(self, index: int) -> int:
        """Leaves that are complete once this node has run get their gradients in this order."""
        return index

    def output_spec(self, index: int) -> Spec | None:
        """That of the forward op's result, if the node knows it."""
        return None

    def name(self) -> str:
        return type(self).__name__

    def __call__(self, *grads: Any) -> Any:
        """Run the node alone, without its hooks."""
        if len(grads) != self.output_count:
            raise TypeError(f"{self.name()} takes {self.output_count} gradients, but got {len(grads)}")
        for index, grad in enumerate(grads):
            shape, spec = getattr(grad, "shape", None), self.output_spec(index)
            if grad is not None and shape is None:
                raise TypeError(f"{self.name()} takes tensors or None, not {type(grad).__name__}")
            if grad is not None and spec is not None and shape != spec.shape:
                raise RuntimeError(
                    f"{self.name()} takes a gradient of shape {list(spec.shape)}, not {list(grad.shape)}"
                )
        found: Sequence[Any] = [None] * len(self.edges)
        if self.runs_without_gradients or any(grad is not None for grad in grads):
            found = self.pull_back(list(grads), tuple([edge is not None for edge in self.edges]))
        return found[0] if len(found) == 1 else tuple(found)

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple(edge or (None, 0) for edge in self.edges)

    @property
    def metadata(self) -> dict[Any, Any]:
        if self._metadata is None:
            self._metadata = {}
        return self._metadata

    def register_prehook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call `fn(grad_outputs)` before this node runs. It may return gradients to use in their place."""
        if self.pre_hooks is None:
            self.pre_hooks = OrderedDict()
        return add_hook(self.pre_hooks, fn)

    def register_hook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call `fn(grad_inputs, grad_outputs)` after this node has run. It may return new `grad_inputs`."""
        if self.post_hooks is None:
            self.post_hooks = OrderedDict()
        return add_hook(self.post_hooks, fn)

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


@functools.cache
def named(kind: type[Any], name: str) -> Any:
    """A subclass of a kind of node, since scripts and printing identify a node by the name of its class."""
    return type(name, (kind,), {"__slots__": (), "__module__": "builtins"})
