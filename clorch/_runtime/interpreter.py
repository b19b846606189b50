"""Turns a jaxpr into a function of NumPy arrays, so that code which runs once waits for no compiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import Literal

from clorch._runtime import primitives

# Primitives that only wrap another jaxpr, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "pjit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
}


def translate(closed_jaxpr: Any) -> Callable[..., list[Any]] | None:
    """The jaxpr as a NumPy function, or None if it uses a primitive that has no NumPy rule."""
    flat = _Flattened()
    arguments = [flat.new_slot() for _ in closed_jaxpr.in_avals]
    results = flat.inline(closed_jaxpr, arguments)
    instructions = []
    for equation, reads, writes in _needed(flat.equations, results):
        rule = primitives.rule_for(equation, translate)
        if rule is None:
            return None
        instructions.append((rule, reads, writes))
    initial = flat.slots

    def run(*arrays: Any) -> list[Any]:
        slots = [*arrays, *initial[len(arrays) :]]
        for rule, reads, writes in instructions:
            for slot, result in zip(writes, rule(*[slots[slot] for slot in reads]), strict=True):
                slots[slot] = result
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

    def inline(self, called: Any, arguments: Sequence[int]) -> list[int]:
        jaxpr = getattr(called, "jaxpr", called)
        slot_of = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, getattr(called, "consts", ()), strict=True):
            slot_of[variable] = self.new_slot(np.asarray(value, variable.aval.dtype))

        def read(atom: Any) -> int:
            is_literal = isinstance(atom, Literal)
            return self.new_slot(np.asarray(atom.val, atom.aval.dtype)) if is_literal else slot_of[atom]

        for equation in jaxpr.eqns:
            reads = [read(atom) for atom in equation.invars]
            if equation.primitive.name in _CALLS:
                writes = self.inline(equation.params[_CALLS[equation.primitive.name]], reads)
            else:
                writes = [self.new_slot() for _ in equation.outvars]
                self.equations.append((equation, reads, writes))
            slot_of.update(zip(equation.outvars, writes, strict=True))
        return [read(atom) for atom in jaxpr.outvars]


def _needed(equations: list[_Equation], results: Sequence[int]) -> list[_Equation]:
    """Drop what no result depends on, such as the forward half of a pullback."""
    wanted, kept = set(results), []
    for equation, reads, writes in reversed(equations):
        if not wanted.isdisjoint(writes):
            wanted.update(reads)
            kept.append((equation, reads, writes))
    return kept[::-1]
