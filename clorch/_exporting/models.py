"""A model as exporters see it: named kernels between variables, whose sizes may be JAX's symbolic dimensions."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._exporting.graphs import Check
from clorch._runtime.ir import sizes
from clorch._runtime.ir.arrays import cast, jaxpr_of, tracing
from clorch._runtime.ir.kernel import Function, abstract
from clorch._runtime.ir.layout import Spec
from clorch._runtime.system.deferred import jax, jnp


class Range(NamedTuple):
    least: int
    most: int | None


@dataclasses.dataclass(eq=False)
class Variable:
    """A constant has `array`. Any other is the state's, an argument, the seed, or a node's output."""

    spec: Spec
    array: np.ndarray[Any, Any] | None = None


@dataclasses.dataclass(eq=False)
class Node:
    """`function` maps an array for each input to one for each output. `line` is the user's, as a traceback has it."""

    op: str
    statics: Mapping[str, Any]
    function: Function
    inputs: list[Variable]
    outputs: list[Variable]
    line: str

    def apply(self, *arrays: Any) -> list[Any]:
        pairs = zip(self.function(*arrays), self.outputs, strict=True)
        return [jax.lax.convert_element_type(cast(result, v.spec.dtype), v.spec.dtype._numpy) for result, v in pairs]


@dataclasses.dataclass(eq=False)
class Model:
    # Parameters and buffers by name, and what they hold.
    state: dict[str, Variable]
    tensors: dict[str, Tensor]
    # The tensors among the leaves of `(args, kwargs)`, and those of the result, in order.
    arguments: list[Variable]
    results: list[Variable]
    # An int64 from which all random draws follow, and the line of the first, if there are any.
    seed: Variable
    random_line: str | None
    nodes: list[Node]
    # The new value of each part of the state, and of each argument, that the model changes.
    updates: dict[Variable, Variable]
    # Bools that are true unless the module would have raised.
    checks: list[tuple[Variable, Check]]
    # The sizes that each symbol may have. As in PyTorch, what holds from 2 on is taken to hold for 1.
    ranges: dict[str, Range]
    result_leaves: list[Any]
    result_structure: Any

    def jaxpr(self, node: Node) -> Any:
        with tracing():
            return jaxpr_of(node.apply, *(abstract(each.spec) for each in node.inputs))

    def evaluate(self, given: Mapping[Variable, Any], wanted: Sequence[Variable]) -> list[Any]:
        """Inside `arrays.tracing`."""
        known = dict(given)

        def read(variable: Variable) -> Any:
            return known[variable] if variable.array is None else jnp.asarray(variable.array)

        for node in self.nodes:
            known.update(zip(node.outputs, node.apply(*map(read, node.inputs)), strict=True))
        return [*map(read, wanted)]


def symbols_within(ranges: Mapping[str, Range]) -> dict[str, sizes.Size]:
    limits = [f"{name} >= {each.least}" for name, each in ranges.items() if each.least > 1]
    limits += [f"{name} <= {each.most}" for name, each in ranges.items() if each.most is not None]
    return dict(zip(ranges, jax.export.symbolic_shape(",".join(ranges), constraints=limits), strict=True))
