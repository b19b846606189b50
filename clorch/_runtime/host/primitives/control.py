"""Loops and branches, whose bodies are jaxprs translated in their turn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._runtime.host.primitives.registry import Equation, Function, rule
from clorch._runtime.ir.jaxprs import scan_counts


@rule("scan", widens=False)
def _scan(equation: Equation) -> Function | None:
    params = equation.params
    body = equation.translate(params["jaxpr"])
    if body is None:
        return None
    constant_count, carry_count = scan_counts(params)
    steps = range(params["length"])[:: -1 if params["reverse"] else 1]

    def scan(*arrays: Any) -> list[Any]:
        constants, rest = arrays[:constant_count], arrays[constant_count:]
        carry, sequences = rest[:carry_count], rest[carry_count:]
        stacks = [np.empty(output.shape, output.dtype) for output in equation.outputs[carry_count:]]
        for step in steps:
            results = body(*constants, *carry, *(sequence[step, ...] for sequence in sequences))
            carry = results[:carry_count]
            for stack, result in zip(stacks, results[carry_count:], strict=True):
                stack[step] = result
        return [*carry, *stacks]

    return scan


@rule("while", widens=False)
def _while(equation: Equation) -> Function | None:
    params = equation.params
    condition, body = equation.translate(params["cond_jaxpr"]), equation.translate(params["body_jaxpr"])
    if condition is None or body is None:
        return None
    body_start = params["cond_nconsts"]
    carry_start = body_start + params["body_nconsts"]

    def loop(*arrays: Any) -> Sequence[Any]:
        carry: Sequence[Any] = arrays[carry_start:]
        while (running := condition(*arrays[:body_start], *carry)[0]).any():
            updated = body(*arrays[body_start:carry_start], *carry)
            if not running.all():  # Under `vmap` each row stops in its own time.
                updated = [np.where(running.T, new.T, old.T).T for new, old in zip(updated, carry, strict=True)]
            carry = updated
        return carry

    return loop


@rule("cond", widens=False)
def _cond(equation: Equation) -> Function | None:
    jaxprs = equation.params["branches"]
    if platforms := equation.params.get("branches_platforms"):
        index = _index_of_cpu(platforms)
        jaxprs = [] if index is None else [jaxprs[index]]
    branches: list[Any] = [equation.translate(jaxpr) for jaxpr in jaxprs]
    if not branches or None in branches:
        return None
    return lambda index, *arrays: branches[index if 0 <= index < len(branches) else -1](*arrays)


@rule("platform_index")
def _platform_index(equation: Equation) -> Function | None:
    index = _index_of_cpu(equation.params["platforms"])
    return None if index is None else lambda: index


def _index_of_cpu(platforms: Sequence[Sequence[str] | None]) -> int | None:
    """The default, which is written as None, comes last."""
    return next((index for index, names in enumerate(platforms) if names is None or "cpu" in names), None)


@rule("custom_linear_solve", widens=False)
def _custom_linear_solve(equation: Equation) -> Function | None:
    lengths = equation.params["const_lengths"]
    solve = equation.translate(equation.params["jaxprs"].solve)
    if solve is None:
        return None
    start = lengths.matvec + lengths.vecmat
    return lambda *arrays: solve(*arrays[start : start + lengths.solve], *arrays[sum(lengths) :])
