"""Traces kernels so that compiling them changes rounding and nothing else.

XLA rewrites arithmetic by the laws of the reals, and LLVM fuses a product into the sum that follows it. Both reach
across ops, and move infinities, NaNs and exact zeros. Each primitive that they start from is replaced here by a form
that they do not recognise.
"""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from clorch._runtime.execute import strict_forms
from clorch._runtime.ir.arrays import cast, is_for_xla_cpu, jaxpr_of
from clorch._runtime.ir.jaxprs import body_of, is_literal, live_equations
from clorch._runtime.ir.kernel import Kernel, abstract
from clorch._runtime.ir.layout import Spec
from clorch._runtime.system.deferred import jax

_LOOPS = {"scan": ("jaxpr",), "while": ("body_jaxpr",), "cond": ("branches",)}
_PRODUCTS, _HARMLESS = ("mul", "square", "integer_pow"), ("mul", "reduce_sum")


@dataclasses.dataclass
class _Trace:
    zero: Any
    calls_loops: bool
    # A model repeats its kernels, and each is traced once.
    jaxprs: dict[Kernel, Any]
    has_convolution: bool = False


_trace: contextvars.ContextVar[_Trace | None] = contextvars.ContextVar("strict", default=None)


@contextlib.contextmanager
def compiling(zero: Any, calls_loops: bool) -> Iterator[None]:
    """`zero` is a float32 0.0 that only the running program knows."""
    token = _trace.set(_Trace(zero, calls_loops, {}))
    try:
        yield
    finally:
        _trace.reset(token)


def opaque(array: Any) -> Any:
    """A constant as a number that XLA cannot fold, and so computes with as it does with any other."""
    trace = _trace.get()
    if trace is None:
        return array
    zero = trace.zero.astype(array.dtype)
    return zero | array if array.dtype == bool else jax.lax.sub(array, zero)


def apply(kernel: Kernel, operands: Sequence[Any]) -> list[Any]:
    trace = _trace.get()
    if trace is None or kernel.is_composite:
        results = kernel.function(*operands)
    elif trace.calls_loops and (loop := kernel.loop()) is not None and loop.in_programs:
        results = loop.run(list(operands))
    else:
        if kernel not in trace.jaxprs:
            trace.jaxprs[kernel] = jaxpr_of(kernel.function, *map(abstract, kernel.inputs))
        results = _evaluate(trace.jaxprs[kernel], operands, trace.zero)
    return [_as_declared(result, spec) for result, spec in zip(results, kernel.outputs, strict=True)]


def _as_declared(result: Any, spec: Spec) -> Any:
    # Converting to its own dtype also drops a weak type, which would change how the next kernel promotes.
    return jax.lax.convert_element_type(cast(result, spec.dtype), spec.dtype._numpy)


def _evaluate(called: Any, arguments: Sequence[Any], zero: Any) -> list[Any]:
    jaxpr = getattr(called, "jaxpr", called)
    found = dict(zip(jaxpr.invars, arguments, strict=True))
    found.update(zip(jaxpr.constvars, getattr(called, "consts", ()), strict=True))

    def read(atom: Any) -> Any:
        return np.asarray(atom.val, atom.aval.dtype) if is_literal(atom) else found[atom]

    met = _met_by_other_ops(jaxpr)
    for equation in live_equations(jaxpr):
        operands = [*map(read, equation.invars)]
        if equation.primitive.name in _PRODUCTS and equation.outvars[0] not in met:
            results: Sequence[Any] = [equation.primitive.bind(*operands, **equation.params)]
        else:
            results = _strictly(equation, jaxpr, operands, zero)
        found.update(zip(equation.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def _met_by_other_ops(jaxpr: Any) -> set[Any]:
    """A product that its own kernel only multiplies or totals needs no fence, which would keep it out of that loop."""
    read = [atom for equation in jaxpr.eqns if equation.primitive.name not in _HARMLESS for atom in equation.invars]
    return {atom for atom in (*read, *jaxpr.outvars) if not is_literal(atom)}


def _strictly(equation: Any, jaxpr: Any, operands: list[Any], zero: Any) -> Sequence[Any]:
    if (body := body_of(equation)) is not None:
        return _evaluate(body, operands, zero)
    primitive, params = equation.primitive, equation.params
    if primitive.name == "shard_map":
        # Its body is no parameter to `bind`, so JAX is given a jaxpr of this equation alone.
        inputs = [atom for atom in dict.fromkeys(equation.invars) if not is_literal(atom)]
        alone = jaxpr.replace(constvars=[], invars=inputs, outvars=equation.outvars, eqns=[equation])
        given = dict(zip(equation.invars, operands, strict=True))
        return jax.core.eval_jaxpr(alone, (), *map(given.get, inputs))
    params = params | {name: _strict_body(params[name]) for name in _LOOPS.get(primitive.name, ())}
    plain = functools.partial(primitive.bind, **params)
    trace: Any = _trace.get()
    trace.has_convolution |= primitive.name == "conv_general_dilated"
    # YNNPACK gets only the products of such a program, and the forms that hide from it would cost transpositions.
    form = strict_forms.FORMS.get(primitive.name) or (
        strict_forms.EXTREMES.get(primitive.name) if is_for_xla_cpu() and not trace.has_convolution else None
    )
    with equation.ctx.manager:
        result = plain(*operands) if form is None else form(plain, zero, *operands)
    results: Sequence[Any] = result if primitive.multiple_results else [result]
    return results


def _strict_body(body: Any) -> Any:
    """It cannot take one more argument, so a barrier hides its zero, though only from XLA's own rewrites."""
    if isinstance(body, tuple):
        return tuple(map(_strict_body, body))

    def function(*arguments: Any) -> list[Any]:
        return _evaluate(body, arguments, jax.lax.optimization_barrier(np.float32(0)))

    return jax.make_jaxpr(function)(*body.in_avals)
