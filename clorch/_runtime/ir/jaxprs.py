"""Reading a jaxpr's equations."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._runtime.ir.arrays import tracing
from clorch._runtime.system.deferred import jax

# Primitives that only wrap another jaxpr, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "call": "call_jaxpr",
    "eval_jaxpr": "call_jaxpr",
    "composite": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat2": "jaxpr",
}


def body_of(equation: Any) -> Any:
    """The jaxpr that the equation stands for, or None if it is an operation in its own right."""
    primitive, params = equation.primitive, equation.params
    if primitive.name in _CALLS:
        return params[_CALLS[primitive.name]]
    if primitive.name == "call_hi_primitive":
        # Newer releases of JAX keep `searchsorted`, `ldexp` and others whole until they are lowered.
        with tracing():
            expand = jax.make_jaxpr(lambda *operands: primitive.to_lojax(*operands, **params))
            return expand(*(atom.aval for atom in equation.invars))
    return None


def scan_counts(params: dict[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many its state."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    constants, carry, _ = params["ft_in"].unpack()  # Newer releases of JAX describe the inputs as a tree.
    return len(constants), len(carry)


def is_literal(atom: Any) -> bool:
    """The class is in `jax.extend`, which is slow to import."""
    return hasattr(atom, "val")


def live_equations(jaxpr: Any) -> list[Any]:
    """Those that a result depends on. A pullback has no use for most of its forward half."""
    needed, live = {atom for atom in jaxpr.outvars if not is_literal(atom)}, []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not needed.isdisjoint(equation.outvars):
            needed.update(atom for atom in equation.invars if not is_literal(atom))
            live.append(equation)
    return live[::-1]


def sources(called: Any) -> list[frozenset[int]]:
    """For each result, the arguments that it varies with. Deciding an integer or a boolean does not count."""
    jaxpr = getattr(called, "jaxpr", called)
    found = {variable: frozenset([index]) for index, variable in enumerate(jaxpr.invars)}

    def of(atom: Any) -> frozenset[int]:
        if is_literal(atom) or not jax.dtypes.issubdtype(atom.aval.dtype, np.inexact):
            return frozenset()
        return found.get(atom, frozenset())

    for equation in jaxpr.eqns:
        given, body = [*map(of, equation.invars)], body_of(equation)
        reads = [range(len(given))] * len(equation.outvars) if body is None else sources(body)
        for variable, indices in zip(equation.outvars, reads, strict=True):
            found[variable] = frozenset().union(*(given[index] for index in indices))
    return [*map(of, jaxpr.outvars)]
