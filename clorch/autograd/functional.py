"""Jacobians, Hessians and their products with vectors, for functions of tensors.

`vectorize` and the strategies only choose how PyTorch computes. Here every row is a backward pass.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import stack
from clorch.autograd._backward import grad
from clorch.autograd.grad_mode import enable_grad

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Function = Callable[..., Any]
Tensors = Tensor | tuple[Tensor, ...]


def _tensors(given: Any, what: str) -> tuple[Tensor, ...]:
    items = given if isinstance(given, tuple) else (given,)
    for position, item in enumerate(items):
        if not isinstance(item, Tensor):
            raise TypeError(
                f"The {what} can hold only tensors, alone or in a tuple, but item {position} is {type(item).__name__}"
            )
    return items


def _like(items: Sequence[Any], pattern: Any) -> Any:
    return tuple(items) if isinstance(pattern, tuple) else items[0]


class _Call:
    """One call of the user's function, on inputs of its own so that no other path to them counts."""

    def __init__(self, func: Function, inputs: Tensors, create_graph: bool, strict: bool) -> None:
        self.given, self.create_graph, self.strict = inputs, create_graph, strict
        with enable_grad():
            self.inputs = [
                each.view_as(each) if create_graph and each.requires_grad else each.detach().requires_grad_()
                for each in _tensors(inputs, "inputs")
            ]
            self.returned = func(*self.inputs)
        self.outputs = _tensors(self.returned, "outputs of the function")
        self.require_history(self.outputs, "output")

    def require_history(self, tensors: Sequence[Tensor], what: str) -> None:
        for position, tensor in enumerate(tensors):
            if self.strict and not tensor.requires_grad:
                raise RuntimeError(f"The function's {what} {position} is independent of the inputs, and strict=True")

    def pull_back(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], seeds: Sequence[Any], create_graph: bool
    ) -> list[Tensor]:
        """Gradients, with zeros where there is no path."""
        pairs = [(output, seed) for output, seed in zip(outputs, seeds, strict=True) if output.requires_grad]
        found = [None] * len(inputs)
        if pairs:
            roots, seeds = zip(*pairs, strict=True)
            found = grad(roots, inputs, seeds, retain_graph=True, create_graph=create_graph, allow_unused=True)
        results = []
        for position, (each, result) in enumerate(zip(inputs, found, strict=True)):
            if self.strict and result is None:
                raise RuntimeError(f"Derivative {position} is zero because nothing depends on it, and strict=True")
            results.append(each.new_zeros(each.shape) if result is None else result)
        if create_graph:
            self.require_history(results, "derivative")
        return results

    def push_forward(self, outputs: Sequence[Tensor], vectors: Sequence[Any]) -> list[Tensor]:
        """A pullback is linear in its seeds, so differentiating it by them gives the Jacobian times a vector."""
        with enable_grad():
            seeds = [output.new_zeros(output.shape, requires_grad=True) for output in outputs]
            pulled = self.pull_back(outputs, self.inputs, seeds, create_graph=True)
        return self.pull_back(pulled, seeds, vectors, self.create_graph)

    def gradient(self) -> list[Tensor]:
        if isinstance(self.returned, tuple) or self.returned.numel() != 1:
            raise RuntimeError("The function's result has to be one tensor of one element")
        return self.pull_back(self.outputs, self.inputs, [None], create_graph=True)

    def vectors(self, v: Any, targets: Sequence[Tensor]) -> Sequence[Tensor | None]:
        if v is None:
            if len(targets) != 1 or targets[0].numel() != 1:
                raise RuntimeError("Pass v: it can be left out only where it stands for one tensor of one element")
            return [targets[0].new_ones(targets[0].shape)]
        vectors = _tensors(v, "vector v")
        if len(vectors) != len(targets):
            raise RuntimeError(f"v must hold {len(targets)} Tensors, but it holds {len(vectors)}")
        for position, (vector, target) in enumerate(zip(vectors, targets, strict=True)):
            if vector.shape != target.shape:
                raise RuntimeError(f"Entry {position} of v has size {vector.shape}, but should have {target.shape}")
        return vectors

    def finish(self, tensors: Sequence[Tensor], pattern: Any) -> Any:
        return _like([each if self.create_graph else each.detach() for each in tensors], pattern)

    def with_outputs(self, products: Sequence[Tensor], pattern: Any) -> tuple[Any, Any]:
        return self.finish(self.outputs, self.returned), self.finish(products, pattern)

    def blocks(self, outputs: Sequence[Tensor], pattern: Any) -> Any:
        """The Jacobian of each of `outputs` with respect to each input."""
        by_output = []
        for output in outputs:
            with enable_grad():
                flat = output.reshape(-1)
                rows = [self.pull_back([flat[i]], self.inputs, [None], self.create_graph) for i in range(len(flat))]
                blocks = [
                    (stack([row[i] for row in rows]) if rows else each.new_zeros(0)).reshape(output.shape + each.shape)
                    for i, each in enumerate(self.inputs)
                ]
            by_output.append(self.finish(blocks, self.given))
        return _like(by_output, pattern)


def vjp(
    func: Function, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The function's outputs, and `v` times its Jacobian."""
    call = _Call(func, inputs, create_graph, strict)
    products = call.pull_back(call.outputs, call.inputs, call.vectors(v, call.outputs), create_graph)
    return call.with_outputs(products, inputs)


def jvp(
    func: Function, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The function's outputs, and its Jacobian times `v`."""
    call = _Call(func, inputs, create_graph, strict)
    return call.with_outputs(call.push_forward(call.outputs, call.vectors(v, call.inputs)), call.returned)


def vhp(
    func: Function, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """A scalar function's output, and `v` times its Hessian."""
    call = _Call(func, inputs, create_graph, strict)
    products = call.pull_back(call.gradient(), call.inputs, call.vectors(v, call.inputs), create_graph)
    return call.with_outputs(products, inputs)


def hvp(
    func: Function, inputs: Tensors, v: Tensors | None = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """A scalar function's output, and its Hessian times `v`."""
    call = _Call(func, inputs, create_graph, strict)
    return call.with_outputs(call.push_forward(call.gradient(), call.vectors(v, call.inputs)), inputs)


def _check_options(create_graph: bool, strict: bool, vectorize: bool, strategy: str) -> None:
    if strategy not in ("forward-mode", "reverse-mode"):
        raise AssertionError(f"strategy takes 'forward-mode' or 'reverse-mode', not {strategy!r}")
    if strategy == "forward-mode" and (create_graph or not vectorize):
        raise NotImplementedError('The strategy "forward-mode" needs vectorize=True and create_graph=False')
    if strict and vectorize:
        raise RuntimeError("strict=True and vectorize=True cannot be used together")


def jacobian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Block `[i][j]` has the shape of output `i` followed by that of input `j`. A lone tensor drops its index."""
    _check_options(create_graph, strict, vectorize, strategy)
    call = _Call(func, inputs, create_graph, strict)
    return call.blocks(call.outputs, call.returned)


def hessian(
    func: Function,
    inputs: Tensors,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """Block `[i][j]` has the shape of input `i` followed by that of input `j`. A lone input drops both indices."""
    _check_options(create_graph, strict, vectorize, outer_jacobian_strategy)
    call = _Call(func, inputs, create_graph, strict)
    return call.blocks(call.gradient(), inputs)
