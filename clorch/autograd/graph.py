"""The nodes of the tape, hooks that span several tensors, and hooks on what the tape saves."""

from __future__ import annotations

import abc
import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from clorch._core.support.missing import missing_names
from clorch._core.tape import engine, node
from clorch._core.tape.graph import edge_of
from clorch._core.tensor.base import Tensor
from clorch.autograd._context import FunctionCtx
from clorch.autograd._edges import GradientEdge, get_gradient_edge
from clorch.autograd._saved_hooks import (
    allow_mutation_on_saved_tensors,
    disable_saved_tensors_hooks,
    save_on_cpu,
    saved_tensors_hooks,
)
from clorch.utils.hooks import RemovableHandle

__all__ = [
    "GradientEdge",
    "Node",
    "allow_mutation_on_saved_tensors",
    "disable_saved_tensors_hooks",
    "get_gradient_edge",
    "increment_version",
    "register_multi_grad_hook",
    "save_on_cpu",
    "saved_tensors_hooks",
    "set_override_stale_capture_stream",
    "set_warn_on_accumulate_grad_stream_mismatch",
]

__getattr__ = missing_names(__name__)


class Node(abc.ABC):
    """What every `grad_fn` is an instance of, and a Function's `ctx` too."""

    @abc.abstractmethod
    def name(self) -> str:
        """Such as `MulBackward0`."""

    @property
    @abc.abstractmethod
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each input of the op, the node that gets its gradient, and which output of that node it is."""

    @property
    @abc.abstractmethod
    def metadata(self) -> dict[Any, Any]:
        """A dict for the script's own use."""

    @abc.abstractmethod
    def register_hook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call `fn(grad_inputs, grad_outputs)` after this node has run. It may return new `grad_inputs`."""

    @abc.abstractmethod
    def register_prehook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call `fn(grad_outputs)` before this node runs. It may return gradients to use in their place."""


Node.register(node.Node)
Node.register(FunctionCtx)


def _require_bool(enabled: Any) -> None:
    if not isinstance(enabled, bool):
        raise RuntimeError(f"enabled must be a bool, not {type(enabled).__name__}")


def set_warn_on_accumulate_grad_stream_mismatch(enabled: bool) -> None:
    """Either way there is no warning: a device runs all its work in one order, so streams cannot mismatch."""
    _require_bool(enabled)


def set_override_stale_capture_stream(enabled: bool) -> None:
    """Either way there is no error: a node keeps no stream that could go stale."""
    _require_bool(enabled)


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
    maker, index = weakref.ref(tensor.grad_fn), tensor._output_index
    return lambda: None if maker() is None else (maker(), index)
