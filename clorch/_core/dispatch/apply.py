"""Carries out a plan on tensors: runs or records its kernel, and puts a node on the tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.plan import Plan
from clorch._core.dispatch.verifying import verify
from clorch._core.tape.graph import Closure, Grads, attach, edge_of, refresh_view
from clorch._core.tape.node import Edge, Node, named
from clorch._core.tape.pullback import Recipe
from clorch._core.tape.saved import Packed, Saved, as_they_are, checks_versions, packed, released_error, save
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.fields import TensorBase
from clorch._core.tensor.making import bare, if_tensor, is_hollow, on_host, value_of, wrap
from clorch._core.transforms import batches, tangents
from clorch._runtime.execute import policy
from clorch._runtime.execute.cold import run_check, run_kernel
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.layout import Spec
from clorch._runtime.memory.storage import holding
from clorch._runtime.memory.value import Value, as_value, levels_of
from clorch._runtime.record import segment
from clorch._runtime.record.segment import record_in
from clorch._runtime.record.threads import ThreadState, this_thread

_ndarray = np.ndarray
# Set by Python dispatch, which must see a pullback that a mode or a wrapper tensor meets.
dispatched_pullback: Any = None


def apply(state: ThreadState, plan: Plan, operands: tuple[Any, ...]) -> list[Tensor]:
    """`operands` are tensors and numbers, in the order of the kernel's inputs."""
    tracked, computed = False, True
    for operand in operands:
        if isinstance(operand, TensorBase):
            tensor: Tensor = operand  # type: ignore[assignment]
            if tensor._base is not None:
                refresh_view(tensor)
            if tensor._requires_grad:
                tracked = True
            if tensor._storage.value.data is None and tensor._storage.shared is None:
                computed = False
    is_taped = tracked and state.grad and plan.derivative is not None
    is_dual = len(state.levels) > 0 and plan.derivative is not None and any(map(tangents.is_dual, operands))
    if computed and not is_taped and not is_dual and runs_at_once(state, plan, operands):
        return _computed_now(state, plan, [host_array(state, operand) for operand in operands])
    values = list(operands)
    for index in range(len(values)):
        if isinstance(values[index], TensorBase):
            values[index] = _value(state, values[index])
    late = verify(plan, operands, values) if plan.checks else None
    results = record_in(state, plan.kernel, values)
    if late:
        for check in late:
            segment.check_later(results[0], check)
    outputs = _as_tensors(state, plan, results)
    node = _put_on_tape(state, plan, operands, values, results, outputs) if is_taped else None
    if is_dual:
        _push_forward(plan, list(operands), outputs, [wrap(result) for result in results[len(outputs) :]], node)
    return outputs


def _is_whole(state: ThreadState, tensor: Tensor) -> bool:
    """Whether its storage's value is the tensor's, as it is."""
    return tensor._storage.layout is tensor._layout and tensor._storage.shared is None and state.capture is None


def _value(state: ThreadState, tensor: Tensor) -> Value:
    return tensor._storage.value if _is_whole(state, tensor) else value_of(tensor)


def _as_tensors(state: ThreadState, plan: Plan, results: list[Value]) -> list[Tensor]:
    tensors: list[Any] = [None] * len(plan.layouts)
    for index in range(len(tensors)):
        layout = plan.layouts[index]
        tensors[index] = bare(holding(results[index], layout), layout, 0, None if state.inference else [0])
    return tensors


def runs_at_once(state: ThreadState, plan: Plan, operands: Sequence[Any]) -> bool:
    if not (plan.runs_at_once or (state.eager and plan.kernel.device is CPU)) or policy.executor == "hot":
        return False
    for operand in () if state.capture is None else operands:
        if isinstance(operand, Tensor) and not operand._storage.is_on_host():
            return False
    return True


def host_array(state: ThreadState, operand: Any) -> Any:
    """Nothing can change an operand meanwhile, so even memory that NumPy shares is read where it lies."""
    tensor = if_tensor(operand)
    if tensor is None:
        return operand
    array = tensor._storage.value.data
    return array if type(array) is _ndarray and _is_whole(state, tensor) else on_host(tensor)


def _computed_now(state: ThreadState, plan: Plan, arrays: list[Any]) -> list[Tensor]:
    """Run a small op on the host, with no segment. `arrays` may alias storages, so a result must not alias them."""
    for check, reads in plan.checks:
        run_check(check, [arrays[index] for index in reads])
    results = run_kernel(plan.kernel, arrays)
    values: list[Value] = []
    for layout in plan.layouts:
        result = results[len(values)]
        if type(result) is not _ndarray:
            result = np.asarray(result)
        is_view = result.base is not None
        for array in arrays:
            if result is array or (is_view and type(array) is _ndarray and np.may_share_memory(result, array)):
                result = result.copy()
                break
        values.append(Value(layout.spec, result))
    return _as_tensors(state, plan, values)


def _push_forward(
    plan: Plan, operands: list[Any], outputs: list[Tensor], residuals: list[Tensor], node: KernelNode | None
) -> None:
    derivative: Any = plan.derivative
    for level in tangents.each_level():
        given = [None if i in derivative.constants else tangents.tangent_of(x, level) for i, x in enumerate(operands)]
        recipe = _recipe(plan, tuple([tangent is not None for tangent in given]))
        if recipe is not None:
            recipe = recipe.for_tangents()
            seeds = [tangent.to(plan.kernel.device) for tangent in given if tangent is not None]
            found = apply(this_thread(), recipe.pushforward(), (*seeds, *recipe.held(operands, outputs + residuals)))
            for index, tangent in zip(plan.differentiable, found, strict=True):
                tangents.set_tangent(outputs[index], level, tangent)
    if node is not None:
        node.keep_tangents(node.recipe.held(operands, outputs + residuals))


def _edges(plan: Plan, operands: tuple[Any, ...]) -> list[Edge | None]:
    edges: list[Edge | None] = [None] * len(operands)
    for index in range(len(operands)):
        if isinstance(operands[index], TensorBase):
            tensor = operands[index]
            if tensor._requires_grad:
                edges[index] = edge_of(tensor)
    return edges if plan.is_fully_connected else _connected(plan.derivative, edges)


def _connected(derivative: Any, edges: list[Edge | None]) -> list[Edge | None]:
    used = range(len(edges)) if derivative.sources is None else frozenset().union(*derivative.sources())
    return [edge if index in used and index not in derivative.constants else None for index, edge in enumerate(edges)]


def _put_on_tape(
    state: ThreadState,
    plan: Plan,
    operands: tuple[Any, ...],
    values: list[Any],
    results: list[Value],
    outputs: list[Tensor],
) -> KernelNode | None:
    edges = _edges(plan, operands)
    if levels_of(results[0]):
        edges = batches.shared_edges(edges, values)
    recipe = plan.latest_recipe
    if recipe is None or not _fits(recipe, edges):
        recipe = plan.latest_recipe = _recipe(plan, tuple([edge is not None for edge in edges]))
        if recipe is None:
            return None
    node: KernelNode = _allocate_node(recipe.node_class)
    node._begin(edges)
    node.recipe, node.needs, node.output_count, node.duals = recipe, recipe.needs, recipe.visible, ()
    node.held = recipe.held(values, results)
    sources = None if plan.is_fully_connected else recipe.derivative.sources
    for index in plan.differentiable:
        if sources is None or True in [recipe.needs[source] for source in sources()[index]]:
            output = outputs[index]
            output._node, output._output_index, output._requires_grad = node, index, True
    if state.pack is None:
        node.saved = _saved(recipe, operands, outputs, True)
    else:
        node.saved = _saved(recipe, operands, outputs, False) if checks_versions() else []
        tensors = recipe.held(list(operands), outputs + [None] * (len(results) - len(outputs)))
        node.held = [*map(packed, node.held, tensors)]
    return node


def _fits(recipe: Recipe, edges: list[Edge | None]) -> bool:
    for index in range(len(edges)):  # noqa: SIM110 - a generator would cost more than the loop
        if (edges[index] is None) is recipe.needs[index]:
            return False
    return True


def _saved(recipe: Recipe, operands: tuple[Any, ...], outputs: list[Tensor], is_held: bool) -> list[Saved]:
    saved = []
    for index, place, follows_data in recipe.checked_operands:
        if isinstance(operands[index], TensorBase):
            saved.append(save(operands[index], place if is_held else None, follows_data))
    for index in range(len(outputs) if recipe.checks_results else 0):
        saved.append(save(outputs[index], recipe.place_of_result(index) if is_held else None))
    return saved


def _recipe(plan: Plan, needs: tuple[bool, ...]) -> Recipe | None:
    recipe: Recipe | None = plan.recipes.get(needs)
    if recipe is None and True in needs:
        derivative: Any = plan.derivative
        recipe = Recipe(plan, derivative, needs)
        recipe.node_class = named(derivative.node_kind or KernelNode, derivative.node)
        plan.recipes[needs] = recipe
    return recipe


class KernelNode(Node):
    """It holds values. Where PyTorch saves the tensor, it checks the version and sees writes that bypass that."""

    # `_put_on_tape` fills these.
    recipe: Recipe
    held: list[Any] | None
    saved: list[Saved]
    # For each held value that had tangents, a tensor with copies of them.
    duals: Sequence[Tensor | None]

    def keep_tangents(self, held: Sequence[Any]) -> None:
        self.duals = [tangents.kept(each) if tangents.is_dual(each) else None for each in held]

    def connected(self, grads: Grads, wanted: tuple[bool, ...]) -> tuple[bool, ...]:
        if self.recipe.derivative.sources is None:
            return wanted
        sources = [each for each, grad in zip(self.recipe.derivative.sources(), grads, strict=True) if grad is not None]
        return tuple(is_wanted and any(index in each for each in sources) for index, is_wanted in enumerate(wanted))

    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        state = this_thread()
        if state.dispatcher is not None or is_hollow(grads[0]) or (len(grads) > 1 and True in map(is_hollow, grads)):
            dispatched: Grads = dispatched_pullback(self, grads, wanted)
            return dispatched
        if self.held is None:
            raise released_error()
        held, recipe = as_they_are(self.held, self.saved, self), self.recipe
        is_an_op = state.grad or (bool(state.levels) and any(map(tangents.is_dual, (*grads, *self.duals))))
        is_usual = wanted is recipe.needs and self.output_count == 1 and not is_an_op
        plan = recipe.usual if is_usual else None
        if plan is None:
            if True not in wanted:
                return [None] * len(wanted)
            plan = recipe.plan(wanted, tuple([grad is not None for grad in grads]), is_an_op)
            if is_usual:
                recipe.usual = plan
        if is_an_op:
            found = apply(state, plan, (*[grad for grad in grads if grad is not None], *self._held_as_tensors(held)))
            if state.grad and wanted[0] and recipe.hides_flat_input:
                found[0] = found[0] - self._zero_that_leads_to_input(found[0])
        else:
            values = [_value(state, grad) for grad in grads if grad is not None]
            values += held
            found = _as_tensors(state, plan, record_in(state, plan.kernel, values))
        return self._placed(found, wanted)

    def _zero_that_leads_to_input(self, grad: Tensor) -> Tensor:
        zero, shape = grad.new_zeros(()), grad.shape
        attach(zero, named(Closure, "ZerosBackward")(batches.own_edge(self.edges[0]), lambda it: it.new_zeros(shape)))
        return zero

    def _placed(self, found: list[Tensor], wanted: tuple[bool, ...]) -> Grads:
        grads: list[Tensor | None] = [None] * len(wanted)
        taken = 0
        for index in range(len(wanted)):
            if wanted[index]:
                grad, spec, taken = found[taken], self.recipe.kernel.inputs[index], taken + 1
                # A 0-d CPU tensor may have taken part in an op on another device.
                grads[index] = grad if grad._layout.device is spec.device else grad.to(spec.device)
        return grads

    def edge_of_held(self, place: int) -> Edge | None:
        operands = self.recipe.held_operands
        if place < len(operands):
            return batches.own_edge(self.edges[operands[place]])
        return (self, place - len(operands)) if place - len(operands) in self.recipe.forward.differentiable else None

    def holds_computed_tensor(self, place: int) -> bool:
        edge = self.edge_of_held(place)
        return edge is not None and edge[0].sequence_number >= 0

    def output_spec(self, index: int) -> Spec:
        return self.recipe.kernel.outputs[index]

    def _held_as_tensors(self, held: Sequence[Any]) -> list[Any]:
        tensors = [wrap(value) if type(value) is Value else value for value in held]
        for place, tensor in enumerate(tensors):
            if (edge := self.edge_of_held(place)) is not None:
                attach(tensor, *edge)
        for tensor, dual in zip(tensors, self.duals, strict=False):
            if dual is not None:
                tangents.carry(tensor, dual, tangents.unchanged)
        return tensors

    def release(self) -> None:
        if self.saved or (self.held and _has_arrays(self.held)):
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


_allocate_node = KernelNode.__new__


def _has_arrays(held: list[Any]) -> bool:
    for item in held:  # noqa: SIM110 - a generator would cost more than the loop
        if as_value(item) is not None or isinstance(item, Packed):
            return True
    return False
