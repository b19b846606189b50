"""Reverse-mode derivatives of functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from clorch import autograd
from clorch._core.support.renamed import names_that_left
from clorch._core.support.trees import pytrees
from clorch._core.tape.graph import AccumulateGrad
from clorch._core.tensor.base import Tensor
from clorch._core.transforms import tangents
from clorch._runtime.record.threads import FunctionTransform, this_thread, transformed_by

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


def tensors_in(tree: Any, role: str) -> list[Tensor]:
    found = pytrees.leaves(tree)
    for leaf in found:
        if not isinstance(leaf, Tensor) or not (leaf.is_floating_point() or leaf.is_complex()):
            kind = leaf.dtype if isinstance(leaf, Tensor) else type(leaf)
            raise RuntimeError(f"{role} can hold only floating point or complex tensors, not {kind}")
    return found


def some_tensors_in(tree: Any, role: str) -> list[Tensor]:
    if not (found := tensors_in(tree, role)):
        raise RuntimeError(f"There is no tensor among {role}")
    return found


def with_aux(returned: Any, has_aux: bool) -> tuple[Any, Any]:
    if has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
        raise RuntimeError("With has_aux=True the function must return a tuple: (output, aux)")
    return returned if has_aux else (returned, None)


def _without_history(tensor: Tensor) -> Tensor:
    result: Tensor = tensor.detach()
    tangents.carry(result, tensor, _without_history)
    return result


def _with_tangents(tensor: Tensor) -> list[Tensor]:
    parts = [tensor]
    for level in tangents.each_level():
        if (tangent := tangents.tangent_of(tensor, level)) is not None:
            parts += _with_tangents(tangent)
    return parts


def gradients_of(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], seeds: Sequence[Tensor], create_graph: bool
) -> Any:
    pairs = [(output, seed) for output, seed in zip(outputs, seeds, strict=True) if output.requires_grad]
    if not pairs:
        return [input.new_zeros(input.shape) for input in inputs]
    outputs, seeds = zip(*pairs, strict=True)
    found = autograd.grad(outputs, inputs, seeds, retain_graph=True, create_graph=create_graph, allow_unused=True)
    return [input.new_zeros(input.shape) if grad is None else grad for grad, input in zip(found, inputs, strict=True)]


class Linearized(FunctionTransform):
    """One run of a function on the tape, at inputs that are its own, so that nested transforms do not confuse them."""

    def __init__(self, func: Function, primals: Sequence[Any], has_aux: bool) -> None:
        self.primals = primals
        self.leaves: list[Tensor] = []
        tracked = this_thread().grad
        # Within other transforms it takes a place among them, so that a Function can tell which is innermost.
        with autograd.inference_mode(False), transformed_by(self) if this_thread().levels else nullcontext():
            self.inputs = [
                self._variable(x if tracked else _without_history(x)) for x in tensors_in(primals, "the inputs")
            ]
            # The function gets copies, so a write to one is part of what is differentiated.
            returned = func(*pytrees.refilled(primals, [input.clone() for input in self.inputs]))
        for leaf in self.leaves:
            vars(leaf)["_is_spent"] = True
        self.output, self.aux = with_aux(returned, has_aux)
        self.outputs = some_tensors_in(self.output, "the function's outputs")

    def _variable(self, tensor: Tensor) -> Any:
        if tensor.requires_grad:
            return tensor.clone()
        self.leaves.append(tensor.clone().requires_grad_())
        return self.leaves[-1]

    def exported(self, tree: Any) -> Any:
        """`tree` without its history, unless that leads to a leaf of the script, or of a transform that still runs."""
        parts = [part for leaf in pytrees.leaves(tree) if isinstance(leaf, Tensor) for part in _with_tangents(leaf)]
        tracked = [part for part in parts if part.requires_grad]
        stack = [leaf.grad_fn or AccumulateGrad(leaf) for leaf in tracked] if this_thread().grad else []
        seen = set(stack)
        while stack:
            node = stack.pop()
            if isinstance(node, AccumulateGrad) and "_is_spent" not in vars(node.variable):
                return tree
            unseen = {edge[0] for edge in node.edges if edge is not None} - seen
            seen |= unseen
            stack += unseen
        return pytrees.mapped(lambda leaf: _without_history(leaf) if isinstance(leaf, Tensor) else leaf, tree)

    def pull_back(self, cotangents: Sequence[Tensor]) -> list[Tensor]:
        gradients: list[Tensor] = self.exported(gradients_of(self.outputs, self.inputs, cotangents, this_thread().grad))
        return gradients


def matching(given: Any, like: Any, role: str) -> list[Tensor]:
    try:
        found = tensors_in(pytrees.spread(given, like), role)
    except ValueError as error:
        raise RuntimeError(f"Expected {role} of another structure: {error}") from None
    if len(pytrees.leaves(given)) != len(found):
        raise RuntimeError(f"Expected {len(found)} {role}, but got {len(pytrees.leaves(given))}")
    return found


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from its cotangents to those of `primals`."""
    run = Linearized(func, primals, has_aux)

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        with autograd.set_grad_enabled(this_thread().grad if create_graph is None else create_graph):
            return pytrees.refilled(primals, run.pull_back(matching(cotangents, run.output, "cotangents")))

    return (run.exported(run.output), pull_back, *([run.exported(run.aux)] if has_aux else []))


def of_chosen(func: Function, argnums: Argnums, args: Sequence[Any], kwargs: Any) -> tuple[Function, Any]:
    """`func` as a function of the argument that `argnums` names, or of a tuple of those, and that argument."""
    numbers = (argnums,) if isinstance(argnums, int) else argnums
    valid = isinstance(numbers, tuple) and all(isinstance(n, int) and -len(args) <= n < len(args) for n in numbers)
    if not valid or not numbers or len({n % len(args) for n in numbers}) != len(numbers):
        raise RuntimeError(f"argnums must name distinct arguments among the {len(args)} given, but it is {argnums}")

    def function(chosen: Any) -> Any:
        replaced = list(args)
        for number, argument in zip(numbers, (chosen,) if isinstance(argnums, int) else chosen, strict=True):
            replaced[number] = argument
        return func(*replaced, **kwargs)

    primal = args[argnums] if isinstance(argnums, int) else tuple(args[number] for number in numbers)
    return function, primal


def linearized_in(func: Function, argnums: Argnums, has_aux: bool, args: Sequence[Any], kwargs: Any) -> Linearized:
    function, primal = of_chosen(func, argnums, args, kwargs)
    return Linearized(function, (primal,), has_aux)


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    @functools.wraps(func)
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        run = linearized_in(func, argnums, has_aux, args, kwargs)
        if not isinstance(run.output, Tensor) or run.output.ndim or run.output.is_complex():
            raise RuntimeError("grad: Expected the function to return a real 0-d Tensor. Use vjp or jacrev for others")
        (gradient,) = pytrees.refilled(run.primals, run.pull_back([run.output.new_ones(())]))
        return gradient, run.exported((run.output, run.aux) if has_aux else run.output)

    return both


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    @functools.wraps(func)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        found, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


__getattr__ = names_that_left(__name__, "clorch.func._forward", "jvp", "linearize")
