"""Translates a jaxpr, for a kernel that ONNX has no operator for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._runtime.ir import jaxprs
from clorch.onnx._graph import Graph, NoForm, Shape, Value, cast, is_fixed
from clorch.onnx._moving import stack
from clorch.onnx._primitives import RULES, SOURCES, select, unstack

_MOST_UNROLLED_STEPS = 1024


def translated(graph: Graph, called: Any, arguments: Sequence[Any]) -> list[Any]:
    """Where a primitive has no rule, its results and all that follows from them are the `NoForm` that says so."""
    jaxpr = getattr(called, "jaxpr", called)
    constants = [graph.constant(np.asarray(each)) for each in getattr(called, "consts", ())]
    known = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *arguments), strict=True))

    def read(atom: Any) -> Any:
        return graph.constant(atom.val, atom.aval.dtype) if jaxprs.is_literal(atom) else known[atom]

    for equation in jaxprs.live_equations(jaxpr):
        try:
            results = _results(graph, equation, [*map(read, equation.invars)])
        except NoForm as lack:
            results = [lack] * len(equation.outvars)
        known.update(zip(equation.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def present(values: Sequence[Any]) -> list[Value]:
    for value in values:
        if isinstance(value, NoForm):
            raise value
    return list(values)


def _results(graph: Graph, equation: Any, operands: list[Any]) -> list[Any]:
    name, params = equation.primitive.name, equation.params
    if (body := jaxprs.body_of(equation)) is not None:
        return translated(graph, body, operands)
    operands = present(operands)
    found: Any
    if name in SOURCES:
        found = SOURCES[name](graph, **params)
    elif name in _CONTROL:
        found = _CONTROL[name](graph, operands, params)
    elif name in RULES:
        found = RULES[name](*operands, **params)
    else:
        raise NoForm(f"it needs {name}, which ONNX does not have")
    pairs = zip(found if isinstance(found, list) else [found], equation.outvars, strict=True)
    return [as_declared(value, atom.aval.shape, atom.aval.dtype) for value, atom in pairs]


def as_declared(value: Value, shape: Shape, dtype: Any) -> Value:
    """Two formulas for one size need not look alike, and later operators use the model's."""
    if value.shape != shape:
        pairs = zip(value.shape, shape, strict=True)
        assert all(ours == theirs or not is_fixed((ours, theirs)) for ours, theirs in pairs), (value.shape, shape)
        value = value.graph.op("Reshape", [value, value.graph.vector([0] * value.ndim)], shape)
    return cast(value, dtype)


def _branched(graph: Graph, operands: list[Value], params: dict[str, Any]) -> list[Value]:
    """Branches have no effects, so all of them run."""
    results = [present(translated(graph, branch, operands[1:])) for branch in params["branches"]]
    return [select(operands[0], *cases) for cases in zip(*results, strict=True)]


def _unrolled(graph: Graph, operands: list[Value], params: dict[str, Any]) -> list[Value]:
    length, (fixed, carried) = params["length"], jaxprs.scan_counts(params)
    if not isinstance(length, int) or not 0 < length <= _MOST_UNROLLED_STEPS:
        raise NoForm(f"its loop is written out, which needs a fixed length of 1 to {_MOST_UNROLLED_STEPS}")
    state, rows = operands[fixed : fixed + carried], [unstack(each, 0) for each in operands[fixed + carried :]]
    outputs = {}
    for step in range(length)[:: -1 if params["reverse"] else 1]:
        results = present(
            translated(graph, params["jaxpr"], [*operands[:fixed], *state, *(each[step] for each in rows)])
        )
        state, outputs[step] = results[:carried], results[carried:]
    return state + [stack(column, 0) for column in zip(*(outputs[step] for step in range(length)), strict=True)]


_CONTROL = {"cond": _branched, "scan": _unrolled}
