"""Lets JAX differentiate a graph by clorch's tape, so that `detach`, hooks and custom functions hold, as do kinks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._exporting.graphs import Function, Graph, mark_cut
from clorch._operators.factories import zeros_like
from clorch._runtime.ir.layout import Spec
from clorch._runtime.system.deferred import jax, jnp
from clorch.autograd import enable_grad, grad

Mask = tuple[bool, ...]


class Differentiable:
    """`function` as JAX sees it. A first derivative reuses the forward pass's values, and a higher one repeats it."""

    def __init__(
        self, function: Function, specs: Sequence[Spec], scope: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """Each recording, with its backward pass, is made inside `scope`."""
        self.function, self.specs, self.scope = function, specs, scope
        # `known` is None, or the results if they have been computed, and are only to be given their derivative.
        self.call: Any = jax.custom_vjp(lambda seed, arrays, known: self._results(seed, arrays, known))
        self.call.defvjp(self._forward, self._backward, symbolic_zeros=True)
        self._both_passes = functools.cache(self._record_both_passes)
        self._pullback = functools.cache(self._make_pullback)

    @functools.cached_property
    def graph(self) -> Graph:
        return self._recorded(self.function, self.specs)

    def _recorded(self, function: Function, specs: Sequence[Spec]) -> Graph:
        with self.scope(), enable_grad():
            return Graph(function, specs)

    @functools.cached_property
    def result_specs(self) -> list[Spec]:
        return self.graph.specs_of(self.graph.outputs)

    def _results(self, seed: Any, arrays: Sequence[Any], known: list[Any] | None) -> list[Any]:
        return _narrowed(self.graph.run(0, seed, arrays, {}, self.graph.outputs)) if known is None else known

    def _forward(self, seed: Any, given: Sequence[Any], known: Any) -> tuple[list[Any], Any]:
        seed, arrays, tracked = seed.value, [each.value for each in given], tuple(each.perturbed for each in given)
        graph = self._both_passes(tracked, (True,) * len(self.result_specs))
        count = len(self.result_specs)
        found = graph.run(0, seed, jax.lax.stop_gradient(arrays), {}, [*graph.outputs[:count], *graph.handed_over])
        results = self.call(seed, arrays, _narrowed(found[:count]))
        kept = dict(zip(graph.handed_over, found[count:], strict=True))
        # Only a tree's structure stays a Python value on the way to the backward pass.
        return results, (seed, arrays, kept, [() if is_tracked else None for is_tracked in tracked])

    def _backward(self, saved: Any, given: Sequence[Any]) -> tuple[Any, ...]:
        seed, arrays, kept, marks = saved
        tracked = tuple(mark is not None for mark in marks)
        present = tuple(not isinstance(each, jax.custom_derivatives.SymbolicZero) for each in given)
        whole = self._both_passes(tracked, (True,) * len(present))
        graph = self._both_passes(tracked, present)
        if graph.first_steps != whole.first_steps or not kept.keys() >= set(graph.handed_over):
            graph, present = whole, (True,) * len(present)
        operands = [*arrays, *map(_as_pytorchs, given, self.result_specs)]
        known = _narrowed(graph.run(1, seed, jax.lax.stop_gradient(operands), kept, graph.outputs[len(present) :]))
        gradients = iter(self._pullback(tracked, present).call(seed, operands, known))
        return None, [jnp.conj(next(gradients)) if is_tracked else None for is_tracked in tracked], None

    def _record_both_passes(self, tracked: Mask, present: Mask) -> Graph:
        return self._recorded(
            functools.partial(self._with_gradients, tracked, present), [*self.specs, *self.result_specs]
        )

    def _make_pullback(self, tracked: Mask, present: Mask) -> Differentiable:
        def gradients(tensors: list[Tensor]) -> list[Tensor]:
            return self._with_gradients(tracked, present, tensors, is_half=False)[len(present) :]

        return Differentiable(gradients, [*self.specs, *self.result_specs], self.scope)

    def _with_gradients(
        self, tracked: Mask, present: Mask, tensors: list[Tensor], is_half: bool = True
    ) -> list[Tensor]:
        """From the arguments and a gradient for each result, to the results and the tracked arguments' gradients."""
        is_nested = any(each.requires_grad for each in tensors)
        arguments, incoming = tensors[: len(tracked)], tensors[len(tracked) :]
        leaves = [each.requires_grad_() for each, is_tracked in zip(arguments, tracked, strict=True) if is_tracked]
        results = list(self.function(arguments))
        if is_half:
            results = [each.clone() for each in results]  # A view is computed only when it is read.
            mark_cut()
        pairs = [
            (y, g) for y, g, is_given in zip(results, incoming, present, strict=True) if is_given and y.requires_grad
        ]
        found: Sequence[Tensor | None] = [None] * len(leaves)
        if pairs and leaves:
            roots, seeds = zip(*pairs, strict=True)
            found = grad(roots, leaves, seeds, create_graph=is_nested, allow_unused=True)
        return results + [zeros_like(leaf) if each is None else each for leaf, each in zip(leaves, found, strict=True)]


def _as_pytorchs(cotangent: Any, spec: Spec) -> Any:
    """JAX's complex gradient is the conjugate of PyTorch's."""
    if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
        return jnp.zeros(spec.shape, jax.dtypes.canonicalize_dtype(spec.dtype._numpy))
    return jnp.conj(cotangent)


def _narrowed(arrays: Sequence[Any]) -> list[Any]:
    """Kernels compute in PyTorch's dtypes, and the caller gets what JAX's mode allows."""
    return [array.astype(jax.dtypes.canonicalize_dtype(array.dtype)) for array in arrays]
