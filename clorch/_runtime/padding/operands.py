"""What a primitive's rule works on: buffers whose first elements along each axis are real, and the rest anything."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._runtime.ir import sizes
from clorch._runtime.ir.sizes import Size, is_symbolic
from clorch._runtime.system.deferred import jnp, lax


class Operand(NamedTuple):
    buffer: Any
    shape: tuple[Size, ...]


class Equation:
    """A rule gets this and the operands. Its results may have any shapes that hold the true ones."""

    def __init__(self, equation: Any, values: Mapping[str, Any], evaluate: Callable[..., list[Any]]) -> None:
        self.primitive, self.params, self.values = equation.primitive, equation.params, values
        self.shapes = [variable.aval.shape for variable in equation.outvars]
        # Applies a jaxpr, such as a loop's body, to buffers.
        self.evaluate = functools.partial(evaluate, values=values)

    def bind(self, *buffers: Any, **changes: Any) -> Any:
        return self.primitive.bind(*buffers, **(self.params | changes))

    def value(self, size: Size) -> Any:
        return sizes.evaluated(size, self.values)

    def is_real(self, shape: Sequence[Size], axes: Iterable[int]) -> Any:
        """Whether each place of a buffer is within the true size along these axes. None if all are."""
        full = sizes.capacities(shape)
        masks = [positions(full, axis) < self.value(shape[axis]) for axis in axes if is_symbolic(shape[axis])]
        return functools.reduce(operator.and_, masks) if masks else None

    def masked(self, operand: Operand, axes: Iterable[int], fill: Any = 0) -> Any:
        """A product with a mask would keep the padding's NaNs."""
        return chosen(self.is_real(operand.shape, axes), operand.buffer, fill)


Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


def rule(*primitives: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


def positions(shape: Sequence[int], axis: int) -> Any:
    """Along one axis, for broadcasting along the others."""
    return lax.broadcasted_iota(np.int64, [size if own == axis else 1 for own, size in enumerate(shape)], axis)


def chosen(condition: Any, buffer: Any, other: Any) -> Any:
    return buffer if condition is None else jnp.where(condition, buffer, jnp.asarray(other, buffer.dtype))


def fitted(buffer: Any, shape: Sequence[int]) -> Any:
    """Cut or extended at its ends."""
    if buffer.shape == tuple(shape):
        return buffer
    edges = [(0, wanted - present, 0) for wanted, present in zip(shape, buffer.shape, strict=True)]
    return lax.pad(buffer, np.zeros((), buffer.dtype), edges)


def fitted_along(buffer: Any, axis: int, size: int) -> Any:
    return fitted(buffer, (*buffer.shape[:axis], size, *buffer.shape[axis + 1 :]))


def taken(buffer: Any, axis: int, indices: Any) -> Any:
    if not buffer.shape[axis]:
        return fitted_along(buffer, axis, len(indices))
    return jnp.take(buffer, indices, axis, mode="clip")


def lowest(dtype: Any) -> Any:
    return False if dtype == np.bool_ else np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def highest(dtype: Any) -> Any:
    return True if dtype == np.bool_ else np.iinfo(dtype).max if dtype.kind in "iu" else np.inf
