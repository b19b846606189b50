"""Turns a jaxpr into a function of NumPy arrays, so that code which runs once waits for no compiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._runtime.host import primitives
from clorch._runtime.host.primitives.registry import is_plain_array
from clorch._runtime.ir.jaxprs import body_of, is_literal


def translate(closed_jaxpr: Any) -> Callable[..., list[Any]] | None:
    """The jaxpr as a NumPy function, or None if it uses a primitive that has no NumPy rule."""
    flat = _Flattened()
    arguments = [flat.new_slot() for _ in closed_jaxpr.in_avals]
    results = flat.inline(closed_jaxpr, arguments)
    instructions = []
    for equation, reads, writes, finished in _schedule(flat.equations, results):
        rule = primitives.rule_for(equation, translate)
        if rule is None:
            return None
        instructions.append((rule, reads, writes, finished))
    initial = flat.slots

    def run(*arrays: Any) -> list[Any]:
        slots = [*arrays, *initial[len(arrays) :]]
        for rule, reads, writes, finished in instructions:
            for slot, result in zip(writes, rule(*[slots[slot] for slot in reads]), strict=True):
                slots[slot] = result
            for slot in finished:
                slots[slot] = None
        return [slots[slot] for slot in results]

    return run


_Equation = tuple[Any, list[int], list[int]]


class _Flattened:
    """Equations with nested calls inlined and variables numbered. `slots` holds the constants."""

    def __init__(self) -> None:
        self.slots: list[Any] = []
        self.equations: list[_Equation] = []

    def new_slot(self, constant: Any = None) -> int:
        self.slots.append(constant)
        return len(self.slots) - 1

    def new_constant(self, value: Any, aval: Any) -> int:
        return self.new_slot(np.asarray(value, aval.dtype) if is_plain_array(aval) else value)

    def inline(self, called: Any, arguments: Sequence[int]) -> list[int]:
        jaxpr = getattr(called, "jaxpr", called)
        slot_of = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, getattr(called, "consts", ()), strict=True):
            slot_of[variable] = self.new_constant(value, variable.aval)

        def read(atom: Any) -> int:
            return self.new_constant(atom.val, atom.aval) if is_literal(atom) else slot_of[atom]

        for equation in jaxpr.eqns:
            reads = [read(atom) for atom in equation.invars]
            if (body := body_of(equation)) is not None:
                writes = self.inline(body, reads)
            else:
                writes = [self.new_slot() for _ in equation.outvars]
                self.equations.append((equation, reads, writes))
            slot_of.update(zip(equation.outvars, writes, strict=True))
        return [read(atom) for atom in jaxpr.outvars]


def _schedule(equations: list[_Equation], results: Sequence[int]) -> list[tuple[Any, list[int], list[int], list[int]]]:
    """The equations that a result depends on, each with the slots that nothing reads after it.

    What is left out includes the forward half of a pullback.
    """
    wanted, kept = set(results), []
    for equation, reads, writes in reversed(equations):
        if equation.effects or not wanted.isdisjoint(writes):
            kept.append((equation, reads, writes, list({*reads, *writes} - wanted)))
            wanted.update(reads)
    return kept[::-1]
