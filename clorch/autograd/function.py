"""Ops with a gradient that the user writes."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

from clorch._core.tape.graph import Grads, attach, edge_of, is_differentiable
from clorch._core.tape.node import Node
from clorch._core.tensor.base import Tensor
from clorch._core.transforms import tangents
from clorch._runtime.observe import callsite
from clorch._runtime.record.batching import Level
from clorch._runtime.record.threads import this_thread
from clorch.autograd._context import FunctionCtx, without_history
from clorch.autograd._function_node import BackwardCFunction, connect
from clorch.autograd._function_rules import add_tangents, batching_level, by_vmap_rule
from clorch.autograd.grad_mode import no_grad

__all__ = ["BackwardCFunction", "Function", "FunctionCtx", "FunctionMeta", "InplaceFunction", "once_differentiable"]

_AS_IT_IS = contextlib.nullcontext()


class FunctionMeta(type):
    """Gives each Function a class of nodes that is named after it."""

    def __init__(cls, name: str, bases: tuple[type, ...], attributes: dict[str, Any]) -> None:
        super().__init__(name, bases, attributes)
        cls._backward_cls = type(f"{name}Backward", (BackwardCFunction,), {"_forward_cls": cls})


class Function(FunctionCtx, metaclass=FunctionMeta):
    """Subclass it with static `forward` and `backward` methods, and call `apply`.

    `forward` takes `ctx` first, unless the class defines `setup_context(ctx, inputs, output)`.
    """

    generate_vmap_rule = False
    # Whether reading `ctx.saved_tensors` drops them, and whether `backward` gets its gradients as one list.
    clear_saved_tensors_on_access = boxed_grads_call = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        callsite.warn(f"{type(self).__name__} needs no instance. Call its apply() on the class", DeprecationWarning)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"A Function is not called through an instance. Use {type(self).__name__}.apply(...)")

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("This autograd.Function defines no forward().")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        raise NotImplementedError("setup_context is not implemented.")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError("A custom autograd.Function needs a backward or a vjp method to be differentiated.")

    vjp = backward

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        raise NotImplementedError("A custom autograd.Function needs a jvp method for forward mode AD.")

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> Any:
        raise NotImplementedError("A custom autograd.Function needs a vmap method or generate_vmap_rule=True for vmap.")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        takes_ctx = cls.setup_context is Function.setup_context
        if kwargs or not takes_ctx:
            args = _positional(cls.forward, takes_ctx, args, kwargs)
        forward = cls.forward
        if this_thread().levels and cls.vmap is not Function.vmap and (level := batching_level(args)) is not None:
            if takes_ctx or cls.generate_vmap_rule:
                raise RuntimeError(f"{cls.__name__} has a vmap, so it needs setup_context and no generate_vmap_rule")
            forward = functools.partial(by_vmap_rule, cls, level)
            if all(isinstance(each, Level) for each in this_thread().levels[this_thread().levels.index(level) :]):
                return forward(*args)  # Any derivative is taken outside `vmap`, and so is that of the rule.
        ctx = FunctionCtx()
        ctx.needs_input_grad = tuple([isinstance(arg, Tensor) and arg.requires_grad for arg in args])
        node = None
        if this_thread().grad and any(ctx.needs_input_grad):
            node = cls._backward_cls(cls._pull_back, ctx, args)
            ctx._belong_to(node, cls.clear_saved_tensors_on_access)
        with no_grad(), tangents.hidden() if this_thread().levels else _AS_IT_IS:
            if takes_ctx:
                returned = forward(ctx, *args)
            else:
                returned = forward(*args)
                cls.setup_context(ctx, args, returned)
        made = returned if isinstance(returned, tuple) else [returned]
        outputs = connect(node, ctx, args, made)
        if this_thread().levels:
            add_tangents(cls, ctx, args, made, outputs)
        ctx._end_forward(node, outputs, args)
        return tuple(outputs) if isinstance(returned, tuple) else outputs[0]

    @classmethod
    def _pull_back(cls, ctx: FunctionCtx, *grads: Any) -> Any:
        if cls.boxed_grads_call:
            grads = (list(grads),)
        if cls.vjp is Function.vjp:
            return cls.backward(ctx, *grads)
        if cls.backward is not Function.backward:
            raise RuntimeError(f"{cls.__name__} implements both 'backward' and 'vjp'. Keep one of them")
        return cls.vjp(ctx, *grads)


class InplaceFunction(Function):
    """An older base class."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace


_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


def _positional(
    forward: Callable[..., Any], takes_ctx: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """The arguments in order, since `backward` returns their gradients by position."""
    bound = _signature(forward).bind(*[None] * takes_ctx, *args, **kwargs)
    if not takes_ctx:
        bound.apply_defaults()
    unplaced = [name for name in bound.kwargs if name in kwargs]
    if unplaced:
        raise TypeError(f"apply() cannot pass '{unplaced[0]}' to forward() by position. Give the arguments before it")
    return bound.args[takes_ctx:]


class Error(Node):
    """Stands behind the gradients of a `once_differentiable` backward."""

    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        raise RuntimeError("Cannot differentiate twice through a backward() decorated with @once_differentiable")


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a `backward` that autograd cannot follow, so that differentiating it raises."""

    @functools.wraps(fn)
    def backward(ctx: Any, *args: Any) -> Any:
        with no_grad():
            returned = fn(ctx, *args)
        if not this_thread().grad or not any(isinstance(arg, Tensor) and arg.requires_grad for arg in args):
            return returned
        grads = list(returned) if isinstance(returned, tuple) else [returned]
        # As in PyTorch, the node leads only to leaves of its own, so a pass that aims at other tensors skips it.
        are_tensors = [isinstance(grad, Tensor) and is_differentiable(grad.dtype) for grad in grads]
        node = Error(
            [
                edge_of(without_history(grad).requires_grad_()) if is_tensor else None
                for grad, is_tensor in zip(grads, are_tensors, strict=True)
            ]
        )
        node.output_count = len(grads)
        for index, is_tensor in enumerate(are_tensors):
            if is_tensor:
                grads[index] = without_history(grads[index])
                attach(grads[index], node, index)
        return tuple(grads) if isinstance(returned, tuple) else grads[0]

    return backward
