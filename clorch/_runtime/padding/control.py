"""Rules for loops and branches."""

from __future__ import annotations

import functools
from typing import Any

from clorch._runtime.ir.jaxprs import scan_counts
from clorch._runtime.ir.sizes import capacity, is_symbolic
from clorch._runtime.padding.operands import Equation, Operand, chosen, rule
from clorch._runtime.system.deferred import jnp, lax


@rule("scan")
def _scan(equation: Equation, *operands: Operand) -> Any:
    """The turns beyond the true length leave the state as it is."""
    params, buffers = equation.params, [operand.buffer for operand in operands]
    constant_count, carry_count = scan_counts(params)
    length, first_sequence = params["length"], constant_count + carry_count

    def turn(carry: list[Any], given: tuple[Any, list[Any]]) -> tuple[list[Any], list[Any]]:
        results = equation.evaluate(params["jaxpr"], [*buffers[:constant_count], *carry, *given[1]])
        is_real = given[0] < equation.value(length) if is_symbolic(length) else None
        return [chosen(is_real, new, old) for new, old in zip(results, carry, strict=False)], results[carry_count:]

    sequences = jnp.arange(capacity(length)), buffers[first_sequence:]
    unroll = params["unroll"] if type(params["unroll"]) is int else 1
    start = buffers[constant_count:first_sequence]
    carry, stacks = lax.scan(turn, start, sequences, reverse=params["reverse"], unroll=unroll)
    return [*carry, *stacks]


@rule("while")
def _while(equation: Equation, *operands: Operand) -> Any:
    params, buffers = equation.params, [operand.buffer for operand in operands]
    body_start = params["cond_nconsts"]
    carry_start = body_start + params["body_nconsts"]
    return lax.while_loop(
        lambda carry: equation.evaluate(params["cond_jaxpr"], buffers[:body_start] + carry)[0],
        lambda carry: equation.evaluate(params["body_jaxpr"], buffers[body_start:carry_start] + carry),
        buffers[carry_start:],
    )


@rule("cond")
def _cond(equation: Equation, index: Operand, *operands: Operand) -> Any:
    if equation.params.get("branches_platforms"):
        raise NotImplementedError("Each branch can be lowered only for its own platform")
    branches = [functools.partial(equation.evaluate, branch) for branch in equation.params["branches"]]
    return lax.switch(index.buffer, branches, [operand.buffer for operand in operands])
