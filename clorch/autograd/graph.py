"""The nodes of the tape, hooks that span several tensors, and hooks on what the tape saves."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from clorch._core.support.missing import missing_names
from clorch._core.tape import engine
from clorch._core.tape.graph import edge_of
from clorch._core.tape.node import Node
from clorch._core.tensor.base import Tensor
from clorch.autograd._saved_hooks import disable_saved_tensors_hooks, save_on_cpu, saved_tensors_hooks
from clorch.utils.hooks import RemovableHandle

__all__ = [
    "Node",
    "disable_saved_tensors_hooks",
    "increment_version",
    "register_multi_grad_hook",
    "save_on_cpu",
    "saved_tensors_hooks",
]

__getattr__ = missing_names(__name__)


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tell autograd of a write that it could not see, such as one through NumPy."""
    for each in [tensor] if isinstance(tensor, Tensor) else tensor:
        if each._counter is not None:
            each._counter[0] += 1


class _Handles(RemovableHandle):
    def __init__(self, handles: Sequence[RemovableHandle]) -> None:
        self.handles = handles

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()

    def __getstate__(self) -> Any:
        return self.handles

    def __setstate__(self, state: Any) -> None:
        self.handles = state


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], None], *, mode: str = "all"
) -> RemovableHandle:
    """Call `fn` once in each backward pass: with every gradient that it computes for `tensors`, or with the first."""
    if mode not in ("all", "any"):
        raise ValueError(f"mode takes 'all' or 'any', not {mode}")
    # The hooks live on these nodes and leaves, so a strong reference back would be a cycle.
    locators = [_weak_edge(tensor) for tensor in tensors if mode == "all"]
    seen: weakref.WeakKeyDictionary[Any, dict[int, Tensor]] = weakref.WeakKeyDictionary()

    def on_any(position: int, grad: Tensor) -> None:
        if engine.passes.current not in seen:
            seen[engine.passes.current] = {}
            fn(grad)

    def on_all(position: int, grad: Tensor) -> None:
        running = engine.passes.current
        assert running is not None
        grads = seen.setdefault(running, {})
        grads[position] = grad
        edges = [locate() for locate in locators]
        if len(grads) == sum(edge is not None and running.will_reach(edge) for edge in edges):
            del seen[running]
            fn([grads.get(index) for index in range(len(edges))])

    hook = on_all if mode == "all" else on_any
    watched = [(position, tensor) for position, tensor in enumerate(tensors) if mode == "all" or tensor.requires_grad]
    return _Handles([tensor.register_hook(functools.partial(hook, position)) for position, tensor in watched])


def _weak_edge(tensor: Tensor) -> Callable[[], Any]:
    """A function that finds where the gradient of `tensor` goes, for as long as that place exists."""
    if tensor.grad_fn is None:
        leaf = weakref.ref(tensor)
        return lambda: None if (alive := leaf()) is None else edge_of(alive)
    node, index = weakref.ref(tensor.grad_fn), tensor._output_index
    return lambda: None if node() is None else (node(), index)
