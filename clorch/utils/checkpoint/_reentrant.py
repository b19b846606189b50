"""The older form of checkpoint: a Function whose backward runs the forward again, and a backward pass of its own."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from clorch._core.tape import engine
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, is_hollow, value_of, wrap
from clorch._runtime.memory.value import Value
from clorch._runtime.record.recomputation import fenced
from clorch.autograd import Function, backward, enable_grad
from clorch.utils.checkpoint._conditions import Conditions

__all__ = ["CheckpointFunction", "check_backward_validity", "detach_variable"]


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    if not isinstance(inputs, tuple):
        raise RuntimeError(f"Only a tuple of tensors is supported, not {type(inputs).__name__}")
    return tuple(x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs)


def check_backward_validity(inputs: Iterable[Any]) -> None:
    if not any(item.requires_grad for item in inputs if isinstance(item, Tensor)):
        warnings.warn(
            "None of the inputs require grad, so the function gets no gradients. Pass use_reentrant=False",
            stacklevel=2,
        )


def _as_leaf(tensor: Tensor, values: Iterator[Value]) -> Any:
    leaf = tensor.detach() if is_hollow(tensor) else wrap(next(values), dense_layout(tensor))
    return (tensor._placing.holding(leaf) if tensor._placing else leaf).requires_grad_(tensor.requires_grad)


class CheckpointFunction(Function):
    @staticmethod
    def forward(ctx: Any, run_function: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
        check_backward_validity(args)
        ctx.function, ctx.conditions = run_function, Conditions(preserve_rng_state)
        ctx.others = {position: arg for position, arg in enumerate(args) if not isinstance(arg, Tensor)}
        ctx.save_for_backward(*(arg for arg in args if isinstance(arg, Tensor)))
        return run_function(*args)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if engine.passes.current is not None and engine.passes.current.targets is not None:
            raise RuntimeError(
                "A checkpoint with use_reentrant=True cannot serve autograd.grad() or backward(inputs=...). "
                "Pass use_reentrant=False"
            )
        saved = ctx.saved_tensors
        values = iter(fenced([value_of(tensor) for tensor in saved if not is_hollow(tensor)]))
        args = [_as_leaf(each, values) for each in saved]
        for position, other in ctx.others.items():
            args.insert(position, other)
        with ctx.conditions.restored(), enable_grad():
            returned = ctx.function(*args)
        pairs = zip((returned,) if isinstance(returned, Tensor) else returned, grads, strict=False)
        roots = [(output, grad) for output, grad in pairs if isinstance(output, Tensor) and output.requires_grad]
        if not roots:
            raise RuntimeError("No output of the checkpointed function requires grad, so it needs no checkpoint")
        backward(*zip(*roots, strict=True))
        return None, None, *(arg.grad if isinstance(arg, Tensor) else None for arg in args)
