"""The table of rules, and the handling of dtypes that they all share.

A builder reads an equation once and returns a function of NumPy arrays, or None if it does not handle the parameters.
That function never writes to its inputs. It may return views of them, and results of a wider dtype than the equation's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._runtime.system.deferred import jax

Function = Callable[..., Any]


class Equation(NamedTuple):
    """One use of a primitive. `inputs` and `outputs` have a shape and a dtype each."""

    name: str
    params: dict[str, Any]
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    translate: Callable[[Any], Function | None]


Builder = Callable[[Equation], Function | None]


class _Rule(NamedTuple):
    build: Builder
    widens: bool
    elementwise: bool


_RULES: dict[str, _Rule] = {}


def rule(*names: str, widens: bool = True, elementwise: bool = False) -> Callable[[Builder], Builder]:
    """Register a builder. With `widens` its function gets float32 in place of narrower floats.

    An `elementwise` function broadcasts, and takes arrays of any shape whatever the equation says.
    """

    def register(build: Builder) -> Builder:
        _RULES.update(dict.fromkeys(names, _Rule(build, widens, elementwise)))
        return build

    return register


def elementwise_rules(functions: dict[str, Function], *, widens: bool = True) -> None:
    """Register elementwise functions that depend on no parameter."""
    rule(*functions, widens=widens, elementwise=True)(lambda equation: functions[equation.name])


def rule_for(equation: Any, translate: Callable[[Any], Any]) -> Callable[..., Sequence[Any]] | None:
    """A function from the equation's NumPy inputs to the list of its results, or None if there is none."""
    found = _RULES.get(equation.primitive.name)
    inputs = [atom.aval for atom in equation.invars]
    outputs = [variable.aval for variable in equation.outvars]
    if found is None or not all(map(is_plain_array, inputs + outputs)):
        return None
    if all(0 in output.shape for output in outputs):
        return lambda *_: [np.empty(output.shape, output.dtype) for output in outputs]
    function = found.build(Equation(equation.primitive.name, equation.params, inputs, outputs, translate))
    if function is None:
        return None
    if found.widens and any(widened(operand.dtype) != operand.dtype for operand in inputs):
        function = _on_converted(function, [widened(operand.dtype) for operand in inputs])
    dtypes = [output.dtype for output in outputs]
    if equation.primitive.multiple_results:
        return lambda *arrays: list(map(np.asarray, function(*arrays), dtypes))
    (dtype,) = dtypes
    return lambda *arrays: [np.asarray(function(*arrays), dtype)]


def _on_converted(function: Function, dtypes: Sequence[np.dtype[Any]]) -> Function:
    return lambda *arrays: function(*map(np.asarray, arrays, dtypes))


def is_plain_array(aval: Any) -> bool:
    """False for what NumPy cannot hold, such as random keys and tokens."""
    return isinstance(aval, jax.core.ShapedArray) and isinstance(aval.dtype, np.dtype)


def translate_elementwise(equation: Equation, jaxpr: Any) -> Function | None:
    """A jaxpr on scalars as a function of whole arrays, or None if it cannot be applied that way."""
    return equation.translate(jaxpr) if _is_elementwise(jaxpr) else None


def _is_elementwise(jaxpr: Any) -> bool:
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name == "jit":
            if not _is_elementwise(equation.params["jaxpr"]):
                return False
        elif name not in _RULES or not _RULES[name].elementwise:
            return False
    return True


@functools.cache
def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype that arithmetic on `dtype` is done in."""
    is_narrow_float = dtype.itemsize < 4 and jax.dtypes.issubdtype(dtype, np.floating)
    return np.dtype(np.float32) if is_narrow_float else dtype


def identity_of(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    """The value that `ufunc` combines with any other to give that other."""
    dtype = widened(dtype)
    if ufunc not in (np.maximum, np.minimum):
        return np.asarray(ufunc.identity).astype(dtype)
    lowest: Any = -np.inf
    highest: Any = np.inf
    if dtype.kind == "b":
        lowest, highest = False, True
    elif dtype.kind in "iu":
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.asarray(lowest if ufunc is np.maximum else highest, dtype)
