"""Carries out a plan on tensors: runs or records its kernel, and puts a node on the tape."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.immediate import computed_now
from clorch._core.dispatch.plan import Derivative, Plan
from clorch._core.dispatch.verifying import verify
from clorch._core.tape import graph
from clorch._core.tape.graph import Closure, Edge, Grads, Node, attach, edge_of, named, refresh_view
from clorch._core.tape.pullback import Recipe
from clorch._core.tape.saved import Packed, Saved, as_they_are, packed, released_error, save
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host, value_of, wrap
from clorch._core.transforms import batches, tangents
from clorch._runtime.execute import policy
from clorch._runtime.ir.devices import CPU
from clorch._runtime.memory.value import Value
from clorch._runtime.record import batching, segment
from clorch._runtime.record.threads import this_thread

_SAVED_KINDS = itertools.repeat((Value, Packed))


def call(plan: Plan, operands: Sequence[Any]) -> Any:
    results = apply(plan, operands)
    return results[0] if plan.pack is None else plan.pack(results)


def apply(plan: Plan, operands: Sequence[Any]) -> list[Tensor]:
    """`operands` are tensors and numbers, in the order of the kernel's inputs."""
    tracked, computed = False, True
    is_plain = not this_thread().capture  # Whether each tensor is the whole of its storage's value.
    values = []
    for operand in operands:
        if isinstance(operand, Tensor):
            if operand._base is not None:
                refresh_view(operand)
            if operand._requires_grad:
                tracked = True
            storage = operand._storage
            if storage.layout is not operand._layout or storage.shared is not None:
                is_plain = False
            if storage.value.data is None and storage.shared is None:
                computed = False
            operand = storage.value
        values.append(operand)
    derivative = plan.derivative if tracked and this_thread().grad else None
    is_dual = this_thread().levels and plan.derivative is not None and any(map(tangents.is_dual, operands))
    if computed and derivative is None and not is_dual and _runs_at_once(plan, operands):
        return computed_now(plan, [*map(_host_array, values if is_plain else operands)])
    if not is_plain:
        values = _values_of(operands)
    late = verify(plan, operands, values) if plan.checks else ()
    results = segment.record(plan.kernel, values)
    for check in late:
        segment.check_later(results[0], check)
    outputs = [wrap(results[0], plan.layouts[0])] if len(results) == 1 else [*map(wrap, results, plan.layouts)]
    node = None if derivative is None else _put_on_tape(plan, derivative, operands, values, results, outputs)
    if is_dual:
        _push_forward(plan, operands, outputs, [*map(wrap, results[len(outputs) :])], node)
    return outputs


def _push_forward(
    plan: Plan, operands: Sequence[Any], outputs: list[Tensor], residuals: list[Tensor], node: KernelNode | None
) -> None:
    derivative: Any = plan.derivative
    for level in tangents.each_level():
        given = [None if i in derivative.constants else tangents.tangent_of(x, level) for i, x in enumerate(operands)]
        recipe = _recipe(plan, derivative, tuple(tangent is not None for tangent in given))
        if recipe is not None:
            recipe = recipe.for_tangents
            seeds = [tangent.to(plan.kernel.device) for tangent in given if tangent is not None]
            found = apply(recipe.pushforward, [*seeds, *recipe.held(operands, outputs + residuals)])
            for index, tangent in zip(plan.differentiable, found, strict=True):
                tangents.set_tangent(outputs[index], level, tangent)
    if node is not None:
        node.keep_tangents(node.recipe.held(operands, outputs + residuals))


def _values_of(operands: Sequence[Any]) -> list[Any]:
    return [value_of(each) if isinstance(each, Tensor) else each for each in operands]


def _host_array(operand: Any) -> Any:
    """Nothing can change an operand meanwhile, so even memory that NumPy shares is read where it lies."""
    if type(operand) is Value:
        return np.asarray(operand.data)
    return on_host(operand) if isinstance(operand, Tensor) else operand


def _runs_at_once(plan: Plan, operands: Sequence[Any]) -> bool:
    if not (plan.runs_at_once or (this_thread().eager and plan.kernel.device is CPU)):
        return False
    return policy.executor != "hot" and (not this_thread().capture or _are_on_host(operands))


def _are_on_host(operands: Sequence[Any]) -> bool:
    return all(operand._storage.is_on_host() for operand in operands if isinstance(operand, Tensor))


def _put_on_tape(
    plan: Plan,
    derivative: Derivative,
    operands: Sequence[Any],
    values: Sequence[Any],
    results: Sequence[Value],
    outputs: Sequence[Tensor],
) -> KernelNode | None:
    edges: list[Edge | None] = []
    for operand in operands:
        if not isinstance(operand, Tensor) or not operand._requires_grad:
            edges.append(None)
        elif operand._node is not None and operand._base is None:
            edges.append((operand._node, operand._output_index))
        else:
            edges.append(edge_of(operand))
    for index in derivative.constants:
        edges[index] = None
    differentiable = plan.differentiable
    if derivative.sources is not None:
        sources = derivative.sources()
        edges = [edge if any(index in each for each in sources) else None for index, edge in enumerate(edges)]
        differentiable = [index for index in differentiable if any(edges[source] for source in sources[index])]
    if batching.in_use:
        edges = batches.shared_edges(edges, values)
    needs = tuple(map(bool, edges))
    recipe = plan.recipes.get(needs) or _recipe(plan, derivative, needs)
    if recipe is None:
        return None
    held, saved = recipe.held(values, results), []
    is_held = this_thread().pack is None
    for index, place in recipe.checked_operands.items():
        if isinstance(operands[index], Tensor):
            saved.append(save(operands[index], place if is_held else None, index not in recipe.node_class.saves_views))
    for index, output in enumerate(outputs if recipe.checks_results else ()):
        saved.append(save(output, recipe.place_of_result(index) if is_held else None))
    node: KernelNode = recipe.node_class(edges, recipe, held if is_held else [*map(packed, held)], saved)
    for index in differentiable:
        output = outputs[index]
        output._node, output._output_index, output._requires_grad = node, index, True
    return node


def _recipe(plan: Plan, derivative: Derivative, needs: tuple[bool, ...]) -> Recipe | None:
    if any(needs) and needs not in plan.recipes:
        recipe = Recipe(plan, derivative, needs)
        recipe.node_class = named(derivative.node_kind or KernelNode, derivative.node)
        plan.recipes[needs] = recipe
    return plan.recipes.get(needs)


class KernelNode(Node):
    """It holds values. Where PyTorch saves the tensor, it checks the version and sees writes that bypass that."""

    # The operands of which PyTorch saves a view, and so does not see new `data`.
    saves_views: tuple[int, ...] = ()
    # For each held value that had tangents, a tensor with copies of them.
    duals: Sequence[Tensor | None] = ()

    def __init__(self, edges: Sequence[Edge | None], recipe: Recipe, held: list[Any], saved: list[Saved]) -> None:
        self.edges, self.sequence_number, self.output_count = edges, graph.next_sequence_number(), recipe.visible
        self.recipe, self.needs, self.saved = recipe, recipe.needs, saved
        self.held: list[Any] | None = held

    def keep_tangents(self, held: Sequence[Any]) -> None:
        self.duals = [tangents.kept(each) if tangents.is_dual(each) else None for each in held]

    def connected(self, grads: Grads, wanted: tuple[bool, ...]) -> tuple[bool, ...]:
        if self.recipe.derivative.sources is None:
            return wanted
        sources = [each for each, grad in zip(self.recipe.derivative.sources(), grads, strict=True) if grad is not None]
        return tuple(is_wanted and any(index in each for each in sources) for index, is_wanted in enumerate(wanted))

    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        if self.held is None:
            raise released_error()
        held = as_they_are(self.held, self.saved, self)
        recipe = self.recipe
        is_an_op = this_thread().grad or (
            bool(this_thread().levels) and any(map(tangents.is_dual, (*grads, *self.duals)))
        )
        if not any(wanted):
            return [None] * len(wanted)
        present = [grad for grad in grads if grad is not None]
        plan = recipe.plan(wanted, tuple([grad is not None for grad in grads]), is_an_op)
        if is_an_op:
            found = apply(plan, [*present, *self._held_as_tensors(held)])
            if this_thread().grad and wanted[0] and recipe.hides_flat_input:
                found[0] = found[0] - self._zero_that_leads_to_input(found[0])
            return self._placed(found, wanted)
        results = segment.record(plan.kernel, [*map(value_of, present), *held])
        return self._placed([*map(wrap, results, plan.layouts)], wanted)

    def _zero_that_leads_to_input(self, grad: Tensor) -> Tensor:
        zero, shape = grad.new_zeros(()), grad.shape
        attach(zero, named(Closure, "ZerosBackward")(batches.own_edge(self.edges[0]), lambda it: it.new_zeros(shape)))
        return zero

    def _is_simple(self) -> bool:
        """Whether it has one output, whose device is that of every gradient it gives."""
        kernel = self.recipe.kernel
        places = [spec.device for spec in itertools.compress(kernel.inputs, self.needs)]
        return self.output_count == 1 and all(place is kernel.device for place in places)

    def _placed(self, found: list[Tensor], wanted: tuple[bool, ...]) -> Grads:
        grads: list[Tensor | None] = []
        for is_wanted, spec in zip(reversed(wanted), reversed(self.recipe.kernel.inputs), strict=True):
            grad = found.pop() if is_wanted else None
            # A 0-d CPU tensor may have taken part in an op on another device.
            grads.append(grad if grad is None or grad._layout.device is spec.device else grad.to(spec.device))
        return grads[::-1]

    def _held_as_tensors(self, held: Sequence[Any]) -> list[Any]:
        edges: list[Edge | None] = [batches.own_edge(self.edges[index]) for index in self.recipe.held_operands]
        edges += [(self, index) if index < self.output_count else None for index in range(len(held) - len(edges))]
        tensors = [wrap(value) if type(value) is Value else value for value in held]
        for tensor, edge in zip(tensors, edges, strict=True):
            if edge is not None and (tensor.is_floating_point() or tensor.is_complex()):
                attach(tensor, *edge)
        for tensor, dual in zip(tensors, self.duals, strict=False):
            if dual is not None:
                tangents.carry(tensor, dual, tangents.unchanged)
        return tensors

    def release(self) -> None:
        if self.saved or (self.held and any(map(isinstance, self.held, _SAVED_KINDS))):
            self.held, self.saved, self.duals = None, [], ()

    def written_to(self, target: Tensor, result: Tensor) -> None:
        # PyTorch keeps a copy of what an in-place op overwrites, and its result lives on in the target.
        self.saved = [
            save(target, each[4] if each[2].spec is target._layout.spec else None)
            if each[0] is result._counter
            else each
            for each in self.saved
            if each[0] is not target._counter
        ]
