"""Sizes that only the running program knows. While a kernel is traced for them, they are JAX's symbolic dimensions."""

from __future__ import annotations

import ast
import contextlib
import contextvars
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from clorch._runtime.ir import bounds
from clorch._runtime.ir.bounds import Bounds
from clorch._runtime.ir.layout import Shape
from clorch._runtime.system.deferred import jax, jnp

# An int, or an expression of symbols.
Size = Any
# Bodies treat the sizes 0 and 1 apart, so a symbol never stands for those.
SMALLEST = 2

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_OF_BOUNDS = {
    "floordiv": bounds.quotient,
    "mod": lambda dividend, divisor: bounds.remainder(divisor),
    "max": lambda left, right: left.combined(max, right),
    "min": lambda left, right: left.combined(min, right),
}
_OF_NUMBERS = {"floordiv": operator.floordiv, "mod": operator.mod, "max": max, "min": min}
_OF_ARRAYS = _OF_NUMBERS | {"max": lambda *both: jnp.maximum(*both), "min": lambda *both: jnp.minimum(*both)}
_LARGEST_CAPACITY = 1 << 48

_capacities: contextvars.ContextVar[Mapping[str, int]] = contextvars.ContextVar("capacities")


def is_symbolic(size: Size) -> bool:
    return not isinstance(size, int | np.integer)


def varies(*arrays: Any) -> bool:
    return any(is_symbolic(size) for array in arrays if array is not None for size in array.shape)


def is_padded(*arrays: Any) -> bool:
    """Whether their sizes vary within buffers. In an exported program they vary freely."""
    return varies(*arrays) and bool(_capacities.get({}))


def symbols(capacities: Mapping[str, int]) -> dict[str, Size]:
    limits = [each for name, most in capacities.items() for each in (f"{name} >= {SMALLEST}", f"{name} <= {most}")]
    return dict(zip(capacities, jax.export.symbolic_shape(",".join(capacities), constraints=limits), strict=True))


@contextlib.contextmanager
def within(capacities: Mapping[str, int]) -> Iterator[None]:
    """Those of all symbols, and of any expression that is known to stay below what its symbols allow, by their text."""
    token = _capacities.set(capacities)
    try:
        yield
    finally:
        _capacities.reset(token)


def capacity(size: Size) -> int:
    """How many elements a buffer has along an axis of this size."""
    if not is_symbolic(size):
        return int(size)
    if not (known := _capacities.get({})):
        raise NotImplementedError(f"The size {size} has no bound")
    if str(size) in known:
        return known[str(size)]
    spans = {name: Bounds([(SMALLEST, most)]) for name, most in known.items()}
    most: int = _computed(_parsed(str(size)), spans, bounds.of_number, _OF_BOUNDS).spans[-1][1]
    if most > _LARGEST_CAPACITY:
        raise NotImplementedError(f"The size {size} has no bound")
    return most


def capacities(shape: Sequence[Size]) -> Shape:
    return tuple(map(capacity, shape))


def at_capacity(array: Any, fill: Any = 0) -> Any:
    """For a body that needs fixed sizes. It gives its results to `cut`."""
    edges = [(0, capacity(size) - size, 0) for size in array.shape]
    return jax.lax.pad(array, np.asarray(fill, array.dtype), edges)


def cut(buffer: Any, shape: Sequence[Size]) -> Any:
    """A pad, unlike a slice, needs no proof that the buffer is large enough."""
    edges = [(0, size - most, 0) for size, most in zip(shape, buffer.shape, strict=True)]
    return jax.lax.pad(buffer, np.zeros((), buffer.dtype), edges)


def evaluated(size: Size, values: Mapping[str, Any]) -> Any:
    """`values` has an int or an array for each symbol."""
    if not is_symbolic(size):
        return size
    functions = _OF_NUMBERS if all(type(value) is int for value in values.values()) else _OF_ARRAYS
    return interpreted(size, values, int, functions)


def interpreted(
    size: Size, values: Mapping[str, Any], number: Callable[[int], Any], functions: Mapping[str, Any]
) -> Any:
    """On any type that has `+`, `-` and `*`. `functions` has its floordiv, mod, max and min."""
    return _computed(_parsed(str(size)), values, number, functions)


@functools.lru_cache(1024)
def _parsed(text: str) -> ast.expr:
    """JAX prints an expression in the syntax that it reads, and has no public way to take one apart."""
    return ast.parse(text.replace("^", "**"), mode="eval").body


def _computed(node: Any, values: Mapping[str, Any], number: Callable[[int], Any], functions: Mapping[str, Any]) -> Any:
    of = functools.partial(_computed, values=values, number=number, functions=functions)
    match node:
        case ast.Name():
            return values[node.id]
        case ast.Constant():
            return number(node.value)  # type: ignore[arg-type]
        case ast.UnaryOp(op=ast.USub()):
            return of(node.operand) * -1
        case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=int(power))):
            return functools.reduce(operator.mul, [of(node.left)] * power)
        case ast.BinOp():
            return _OPERATORS[type(node.op)](of(node.left), of(node.right))
    return functions[node.func.id](*map(of, node.args))
