"""Reading a jaxpr's equations."""

from __future__ import annotations

from typing import Any

import jax

from clorch._runtime.arrays import tracing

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


def is_literal(atom: Any) -> bool:
    """The class is in `jax.extend`, which is slow to import."""
    return hasattr(atom, "val")
