"""`apply` with its loops unrolled, for a plan that keeps being called.

Loops over two or three operands, and the calls between them, are half of what recording an op costs. So a plan gets a
function written for its own operands, as `dataclasses` writes an `__init__`. It must leave the same segment and tape
as `apply` does, and hands over to that for anything unusual. Plans of one form share the compiled code.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from clorch._core import graph
from clorch._core.immediate import computed_now
from clorch._core.modes import modes
from clorch._core.plan import Plan
from clorch._core.pullback import Recipe
from clorch._core.saved import save
from clorch._core.tensor import Tensor, bare
from clorch._runtime import batching, capture, policy, segment
from clorch._runtime.devices import CPU
from clorch._runtime.storage import Storage
from clorch._runtime.value import Value

Shortcut = Callable[[Sequence[Any]], Any]

MOST_OPERANDS = 8

_NAMES = {
    "Storage": Storage,
    "Value": Value,
    "bare": bare,
    "batching": batching,
    "captures": capture.running,
    "computed_now": computed_now,
    "edge_of": graph.edge_of,
    "graph": graph,
    "modes": modes,
    "ndarray": np.ndarray,
    "new": object.__new__,
    "policy": policy,
    "record": segment.record,
    "refresh_view": graph.refresh_view,
    "save": save,
    "this_thread": segment.this_thread,
    "__name__": __name__,
}


def for_call(
    plan: Plan, operands: Sequence[Any], recipe: Recipe | None, general: Shortcut, otherwise: Shortcut
) -> Shortcut:
    """A function of the operands that returns what the op does.

    It serves calls in which the same operands require grad as now, or with no `recipe` those that need no gradient,
    and passes the others to `otherwise`.
    """
    tensors = [index for index, operand in enumerate(operands) if isinstance(operand, Tensor)]
    tracked = [index for index in tensors if operands[index]._requires_grad]
    lines = [f"[{_listed(f'x{index}' for index in range(len(operands)))}] = operands", "mode = modes.__dict__"]
    for index in tensors:
        lines += [f"s{index} = x{index}._storage", f"if x{index}._base is not None: refresh_view(x{index})"]
    lines += _untracked_guards(plan, tensors) if recipe is None else _tracked_guards(recipe, tensors, tracked)
    lines += [_reading(index) for index in tensors]
    values = [f"v{index}" if index in tensors else f"x{index}" for index in range(len(operands))]
    lines += _recording(plan, values)
    lines += _wrapping(plan, "None if mode['inference'] else [0]" if recipe is None else "[0]")
    if recipe is not None:
        lines += _taping(plan, recipe, values, tracked)
    lines.append("return t0" if plan.pack is None else f"return pack([{_outputs(plan)}])")
    return _function("operands", lines, plan, pack=plan.pack, recipe=recipe, general=general, otherwise=otherwise)


def for_pullback(plan: Plan, held: Sequence[Any], wanted: Sequence[bool]) -> Callable[..., graph.Grads]:
    """A function of the only gradient and what a node holds, which returns the gradient for each edge."""
    values = [f"v{index}" if type(item) is Value else f"x{index}" for index, item in enumerate(held, 1)]
    lines = [f"[{_listed(values)}] = held", "s0 = x0._storage", _reading(0)]
    lines += _recording(plan, ["v0", *values])
    lines += _wrapping(plan, "None if modes.inference else [0]")
    grads = [f"t{sum(wanted[:index])}" if is_wanted else "None" for index, is_wanted in enumerate(wanted)]
    shortcut: Callable[..., graph.Grads] = _function("x0, held", [*lines, f"return ({_listed(grads)})"], plan)
    return shortcut


def _untracked_guards(plan: Plan, tensors: Sequence[int]) -> list[str]:
    lines = ["if captures or mode['transforms']: return general(operands)"]
    if plan.derivative is not None and tensors:
        any_tracked = " or ".join(f"x{index}._requires_grad" for index in tensors)
        lines.insert(0, f"if ({any_tracked}) and mode['grad']: return otherwise(operands)")
    if plan.kernel.device is CPU:
        conditions = [f"(s{index}.value.data is not None or s{index}.shared is not None)" for index in tensors]
        conditions += ["policy.executor != 'hot'"] + ["this_thread.eager"] * (not plan.runs_at_once)
        arrays = [_peeking(index) if index in tensors else f"x{index}" for index in range(len(plan.kernel.inputs))]
        results = f"computed_now(plan, [{_listed(arrays)}])"
        lines.append(f"if {' and '.join(conditions)}: return {f'pack({results})' if plan.pack else f'{results}[0]'}")
    return lines


def _tracked_guards(recipe: Recipe, tensors: Sequence[int], tracked: Sequence[int]) -> list[str]:
    differs = [f"{'not ' * (index in tracked)}x{index}._requires_grad" for index in tensors]
    is_batched = " or ".join(f"batching.levels_of(s{index}.value)" for index in tensors)
    unusual = ["captures", f"batching.in_use and ({is_batched})", "mode['inference']", "mode['pack'] is not None"]
    unusual += ["mode['transforms']"]
    unusual += [f"x{index}._counter is None" for index in recipe.checked_operands if index in tensors]
    return [
        f"if not mode['grad'] or {' or '.join(differs)}: return otherwise(operands)",
        f"if {' or '.join(unusual)}: return general(operands)",
    ]


def _is_whole(n: int) -> str:
    return f"s{n}.layout is x{n}._layout and s{n}.shared is None"


def _reading(n: int) -> str:
    return f"v{n} = s{n}.value if {_is_whole(n)} else s{n}.read(x{n}._layout, x{n}._offset)"


def _peeking(n: int) -> str:
    is_array = f"{_is_whole(n)} and type(a{n} := s{n}.value.data) is ndarray"
    return f"a{n} if {is_array} else s{n}.peek(x{n}._layout, x{n}._offset)"


def _recording(plan: Plan, operands: Sequence[str]) -> list[str]:
    """`segment.record`, where names that start with v are values and the others are numbers."""
    results = [f"r{index}" for index in range(len(plan.kernel.outputs))]
    values = [name for name in operands if name.startswith("v")]
    scalars = [name for name in operands if name not in values]
    is_ready = [f"({name}.source is segment or {name}.source is None)" for name in values]
    sources = [
        f"{name}.slot if {name}.source is segment else segment.inputs.get({name}) or segment.admit({name})"
        if name in values
        else "None"
        for name in operands
    ]
    return [
        "segment, is_recorded = this_thread.segments.get(place), False",
        "if segment is not None and len(segment.steps) < segment.next_audit_step:",
        "    with segment.lock:",
        f"        if {' and '.join(['not segment.sealed', *is_ready])}:",
        f"            entry = ((kernel, {_listed(sources)}),)",
        "            first = len(segment.results)",
        *(f"            {line}" for index in range(len(results)) for line in _pending_value(index)),
        "            if not segment.sealed:",
        f"                segment.results += ({_listed(results)})",
        *([f"                segment.scalars += ({_listed(scalars)})"] if scalars else []),
        "                segment.steps += entry",
        "                is_recorded = True",
        f"if not is_recorded: [{_listed(results)}] = record(kernel, ({_listed(operands)}))",
    ]


def _pending_value(n: int) -> list[str]:
    return [
        f"r{n} = new(Value)",
        f"r{n}.spec, r{n}.source, r{n}.slot = spec{n}, segment, first + {n}",
        f"r{n}.data = r{n}.replaces = None",
        f"r{n}.launches, r{n}.lent = 0, False",
    ]


def _wrapping(plan: Plan, counter: str) -> list[str]:
    return [f"t{n} = bare(Storage(r{n}, layout{n}), layout{n}, 0, {counter})" for n in range(len(plan.layouts))]


def _taping(plan: Plan, recipe: Recipe, values: Sequence[str], tracked: Sequence[int]) -> list[str]:
    edges = [
        f"(x{n}._node, x{n}._output_index) if x{n}._node is not None and x{n}._base is None else edge_of(x{n})"
        if n in tracked and n not in recipe.derivative.constants
        else "None"
        for n in range(len(values))
    ]
    held = [values[index] for index in recipe.held_operands]
    held += [f"r{index}" for index in range(len(plan.kernel.outputs)) if recipe.holds_results]
    checked = [(index, place) for index, place in recipe.checked_operands.items() if values[index].startswith("v")]
    saved = [f"save(x{index}, {place}, {index not in recipe.node_class.saves_views})" for index, place in checked]
    saved += [f"save(t{n}, {recipe.place_of_result(n)})" for n in range(len(plan.layouts)) if recipe.checks_results]
    return [
        "node = new(recipe.node_class)",
        f"node.edges = [{_listed(edges)}]",
        f"node.sequence_number, node.output_count = graph.next_sequence_number(), {recipe.visible}",
        f"node.recipe, node.needs, node.saved = recipe, recipe.needs, [{_listed(saved)}]",
        f"node.held = [{_listed(held)}]",
        *(f"t{n}._node, t{n}._output_index, t{n}._requires_grad = node, {n}, True" for n in plan.differentiable),
    ]


def _outputs(plan: Plan) -> str:
    return _listed(f"t{index}" for index in range(len(plan.layouts)))


def _listed(items: Iterable[str]) -> str:
    return "".join(f"{item}, " for item in items)


def _function(parameters: str, lines: Sequence[str], plan: Plan, **constants: Any) -> Any:
    constants |= {"plan": plan, "kernel": plan.kernel, "place": id(plan.kernel.device)}
    constants |= {f"spec{index}": spec for index, spec in enumerate(plan.kernel.outputs)}
    constants |= {f"layout{index}": layout for index, layout in enumerate(plan.layouts)}
    body = "".join(f"        {line}\n" for line in lines)
    source = f"def bind({_listed(constants)}):\n    def shortcut({parameters}):\n{body}    return shortcut"
    return _compiled(source)(**constants)


@functools.cache
def _compiled(source: str) -> Any:
    defined: dict[str, Any] = {}
    # Its frames must count as ours when errors name the user's line.
    exec(compile(source, f"{__file__}<generated>", "exec"), _NAMES, defined)
    return defined["bind"]
