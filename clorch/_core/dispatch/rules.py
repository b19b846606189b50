"""Turns the functions that an op declares, which take arguments by name, into functions of a kernel's inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from clorch._core.dispatch.apply import KernelNode
from clorch._core.dispatch.binding import Binding, Call, parameter_names
from clorch._core.dispatch.plan import Check, Derivative, Rule
from clorch._core.dispatch.signature import Role
from clorch._core.tape import attributes
from clorch._core.tape.node import named
from clorch._runtime.ir import bounds
from clorch._runtime.ir.bounds import Bounds
from clorch._runtime.ir.kernel import Kernel


def limits(call: Call, function: Callable[..., Mapping[str, Any]]) -> Iterator[Check]:
    conversions = dict(call.binding.conversions)
    for name, given in function(**call.named(parameter_names(function), ())).items():
        place = call.binding.places.get(name, ())
        for index, limit in [(place, given)] if type(place) is int else zip(place, given, strict=False):
            if index is not None:
                yield dataclasses.replace(limit, dtype=conversions[index]) if index in conversions else limit, [index]


def check(call: Call, function: Callable[..., None]) -> Check:
    names = parameter_names(function)
    reads = call.binding.slots_of(names)

    def run(*arrays: Any) -> None:
        function(**call.named(names, call.binding.converted(_by_slot(call, reads, arrays))))

    return run, reads


def bounds_rule(call: Call, function: Callable[..., Any]) -> bounds.Rule:
    names = parameter_names(function)
    reads = call.binding.slots_of(names)

    def run(*given: Bounds) -> Sequence[Bounds]:
        by_slot = _by_slot(call, reads, given)
        for index, dtype in call.binding.conversions:
            by_slot[index] = by_slot[index] and by_slot[index].as_dtype(dtype)
        returned = function(**call.named(names, by_slot))
        return returned if isinstance(returned, tuple) else [returned]

    return run, reads


def _by_slot(call: Call, slots: Sequence[int], items: Sequence[Any]) -> list[Any]:
    given = dict(zip(slots, items, strict=True))
    return [given.get(index) for index in range(len(call.specs))]


def derivative(binding: Binding) -> Derivative:
    traits, signature = binding.traits, binding.signature
    gradient = traits.gradient or {}
    by_names = {signature.names[0]: gradient} if callable(gradient) else gradient
    rules, constants = [], set()
    for key, function in by_names.items():
        names = (key,) if isinstance(key, str) else key
        if function is None:
            constants.update(binding.slots_of(names))
        else:
            rules.append(_gradient_rule(binding, names, function, shared=not isinstance(key, str)))
    linear_in = [index for index, slot in enumerate(binding.slots) if traits.linear and slot.role is Role.ARRAY]
    saves = None if traits.saves is None else (frozenset(binding.slots_of(traits.saves)), "result" in traits.saves)
    node = traits.node or signature.name.title().replace("_", "") + "Backward0"
    _declare_attributes(binding, named(traits.node_kind or KernelNode, node), rules, constants, linear_in)
    return Derivative(
        node, rules, frozenset(constants), frozenset(linear_in), saves, traits.node_kind, traits.flat_gradient
    )


def _declare_attributes(
    binding: Binding, node_class: type, rules: Sequence[Rule], constants: Collection[int], linear_in: Collection[int]
) -> None:
    """Name the arguments that a node of this op may hold."""
    slots, held = set(range(len(binding.slots))), {index for rule in rules for index in rule.reads}
    if binding.traits.residuals or slots - {*constants, *(index for rule in rules for index in rule.targets)}:
        held |= slots - {*linear_in}
    statics = [name for name in binding.signature.names if name not in binding.places]
    holds_results = any(rule.reads_results for rule in rules)
    attributes.declare(node_class, {binding.slots[index].parameter for index in held}, statics, holds_results)


def _gradient_rule(binding: Binding, targets: Sequence[str], function: Callable[..., Any], shared: bool) -> Rule:
    parameters = parameter_names(function)
    names = [name for name in parameters if name not in ("grad", "result", "residuals", "rounded")]

    def run(forward: Kernel, grads: Sequence[Any], operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        call: Any = forward.function
        arguments = call.named(names, binding.converted(operands))
        if "grad" in parameters:
            arguments["grad"] = binding.widen(grads)
        if "result" in parameters:
            arguments["result"] = binding.widen(results[: len(grads)])
        if "residuals" in parameters:
            arguments["residuals"] = results[len(grads) :]
        if "rounded" in parameters:
            arguments["rounded"] = binding.rounded
        returned = function(**arguments)
        found = []
        for name, grad in zip(targets, returned if shared else [returned], strict=True):
            place = binding.places.get(name, ())
            found += [grad] if type(place) is int else [grad[i] for i, slot in enumerate(place) if slot is not None]
        # PyTorch rounds each element of a pointwise gradient before it undoes the broadcasting.
        return [binding.narrow(grad) for grad in found] if binding.traits.pointwise else found

    reads_results = "result" in parameters or "residuals" in parameters
    return Rule(binding.slots_of(targets), run, frozenset(binding.slots_of(names)), reads_results)
