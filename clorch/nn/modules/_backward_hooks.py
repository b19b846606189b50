"""Backward hooks on a module: a node on the tape behind its inputs, and another in front of its outputs."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape.graph import Grads, attach, edge_of
from clorch._core.tape.node import Edge, Node
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import zeros
from clorch._runtime.ir.layout import Layout
from clorch._runtime.record.threads import this_thread

Gradients = tuple[Tensor | None, ...]

_WATCHED = "it is an input or output of a module with a backward hook. Clone it first, or use an out-of-place op"


class BackwardHookFunctionBackward(Node):
    """Collects the gradients of some items of a tuple, and passes on what `observe` makes of them."""

    def __init__(self, edges: Sequence[Edge | None], observe: Callable[[Gradients], Gradients]) -> None:
        super().__init__(edges)
        self.output_count, self.observe = len(edges), observe

    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        return self.observe(tuple(grads))


def _observed(items: tuple[Any, ...], observe: Callable[[Gradients], Gradients]) -> tuple[Any, ...] | None:
    """`items` with their gradients routed through `observe`, or None if none of them has a gradient."""
    edges = [edge_of(item) if this_thread().grad and isinstance(item, Tensor) else None for item in items]
    if not any(edges):
        return None
    node, aliases = BackwardHookFunctionBackward(edges, observe), list(items)
    for index, item in enumerate(items):
        if edges[index] is not None:
            alias = aliases[index] = item.view_as(item)
            alias._unwritable_because = _WATCHED
            attach(alias, node, index)
    return tuple(aliases)


def _replaced(grads: Gradients, returned: Sequence[Tensor | None] | None, kind: str) -> Gradients:
    if returned is None:
        return grads
    if len(returned) != len(grads):
        raise RuntimeError(f"{kind} returned {len(returned)} gradients, but {len(grads)} were expected")
    return tuple(returned)


class HookedCall:
    """The backward hooks of one call of a module."""

    def __init__(self, module: Any, pre_hooks: list[Callable[..., Any]], hooks: list[Callable[..., Any]]) -> None:
        self.module, self.pre_hooks, self.hooks = module, pre_hooks, hooks
        self.input_layouts: list[Layout | None] = []
        self.inputs_have_gradients = False
        self.grad_output: Gradients | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        watched = _observed(args, lambda grads: self._reach_inputs(self._with_zeros(grads)))
        self.input_layouts = [arg._layout if isinstance(arg, Tensor) else None for arg in args]
        self.inputs_have_gradients = watched is not None
        return watched or args

    def watch_result(self, result: Any) -> Any:
        if not isinstance(result, Tensor | tuple):
            kind = type(result).__name__
            warnings.warn(
                f"Backward hooks run only where forward's result is a tensor or a tuple, not {kind}", stacklevel=4
            )
        watched = _observed(result if isinstance(result, tuple) else (result,), self._reach_outputs)
        if watched is None:
            return result
        if not isinstance(result, tuple):
            return watched[0]
        return watched if type(result) is tuple else type(result)(*watched)

    def _with_zeros(self, grads: Gradients) -> Gradients:
        """As in PyTorch, once one input has a gradient, hooks see zeros for the tensors that have none."""
        filled = list(grads)
        for index, layout in enumerate(self.input_layouts):
            if layout is not None and grads[index] is None:
                filled[index] = zeros(layout.shape, dtype=layout.dtype, device=layout.device)
        return tuple(filled)

    def _reach_outputs(self, grads: Gradients) -> Gradients:
        for hook in self.pre_hooks:
            grads = _replaced(grads, hook(self.module, grads), "Backward pre hook")
        self.grad_output = grads
        if not self.inputs_have_gradients:
            warnings.warn("No input requires a gradient, so backward hooks run at the outputs", stacklevel=2)
            returned = self._reach_inputs((None,) * len(self.input_layouts))
            if any(grad is not None for grad in returned):
                raise RuntimeError("A backward hook returned a gradient, but no input of its module requires one")
        return grads

    def _reach_inputs(self, grads: Gradients) -> Gradients:
        grad_output, self.grad_output = self.grad_output, None
        # A second derivative can reach the inputs without passing the outputs.
        for hook in self.hooks if grad_output is not None else ():
            grads = _replaced(grads, hook(self.module, grads, grad_output), "Backward hook")
        return grads


def hook_last_op(module: Any, result: Any, hooks: list[Callable[..., Any]]) -> None:
    """The older kind of backward hook, which sees only the op that made the first tensor in `result`."""
    if isinstance(result, dict):
        result = next(value for value in result.values() if isinstance(value, Tensor))
    while not isinstance(result, Tensor):
        result = result[0]
    node = result.grad_fn
    if node is None:
        return
    warnings.warn(
        "A backward hook of the older kind sees only the module's last op. Use register_full_backward_hook.",
        FutureWarning,
        stacklevel=4,
    )
    for hook in hooks:
        node.register_hook(functools.partial(hook, module))
