"""Applies a jaxpr whose sizes are symbols to buffers of fixed sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from clorch._runtime.ir.jaxprs import body_of, is_literal, live_equations
from clorch._runtime.ir.sizes import capacities
from clorch._runtime.padding import control, indexing, reductions, shapes  # noqa: F401 - they register their rules
from clorch._runtime.padding.operands import RULES, Equation, Operand, fitted
from clorch._runtime.system.deferred import jax


def evaluate(called: Any, buffers: Sequence[Any], values: Mapping[str, Any]) -> list[Any]:
    """`values` has the true size of each symbol. Raises `NotImplementedError` where the padding might show."""
    jaxpr = getattr(called, "jaxpr", called)
    found = dict(zip(jaxpr.constvars, getattr(called, "consts", ()), strict=True))

    def read(atom: Any) -> Any:
        return np.asarray(atom.val, atom.aval.dtype) if is_literal(atom) else found[atom]

    def write(variables: Sequence[Any], results: Sequence[Any]) -> None:
        for variable, result in zip(variables, results, strict=True):
            found[variable] = fitted(result, capacities(variable.aval.shape))

    write(jaxpr.invars, buffers)
    for equation in live_equations(jaxpr):
        operands = [*map(read, equation.invars)]
        body = body_of(equation)
        write(
            equation.outvars, _applied(equation, operands, values) if body is None else evaluate(body, operands, values)
        )
    return [*map(read, jaxpr.outvars)]


def _applied(equation: Any, buffers: list[Any], values: Mapping[str, Any]) -> Sequence[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        if not _has_symbols(equation):
            results = primitive.bind(*buffers, **equation.params)
        elif primitive.name in RULES:
            operands = [Operand(buffer, atom.aval.shape) for buffer, atom in zip(buffers, equation.invars, strict=True)]
            results = RULES[primitive.name](Equation(equation, values, evaluate), *operands)
        else:
            raise NotImplementedError(f"{primitive.name} needs fixed sizes")
    found: Sequence[Any] = results if primitive.multiple_results else [results]
    return found


def _has_symbols(item: Any) -> bool:
    if isinstance(item, tuple | list):
        return any(map(_has_symbols, item))
    if hasattr(item, "eqns"):
        return _has_symbols(item.eqns)
    if hasattr(item, "primitive"):
        return _has_symbols([*item.params.values(), *(atom.aval.shape for atom in (*item.invars, *item.outvars))])
    return bool(jax.export.is_symbolic_dim(item))
