"""What a rule for a named kernel is given, and the table of those rules."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from clorch._exporting.models import Node
from clorch.onnx._graph import Graph, Shape, Value, cast

Rule = TypeVar("Rule", bound=Callable[..., Any])

_RULES: dict[str, Callable[..., Any]] = {}


@dataclasses.dataclass
class Call:
    graph: Graph
    node: Node
    inputs: list[Value]
    # The call that first gave each value.
    origins: Mapping[Value, Call]

    @property
    def shape(self) -> Shape:
        return self.node.outputs[0].spec.shape

    @property
    def dtype(self) -> Any:
        return self.node.outputs[0].spec.dtype._numpy

    @functools.cached_property
    def arguments(self) -> dict[str, Any]:
        """By the names of the op's parameters."""
        found, binding = dict(self.node.statics), getattr(self.node.function, "binding", None)
        for name, place in binding.places.items() if binding else ():
            several = type(place) is not int
            found[name] = [None if at is None else self.inputs[at] for at in place] if several else self.inputs[place]
        return found

    def op(self, op: str, *inputs: Value | None, **attributes: Any) -> Value:
        """An operator that takes and gives the result's dtype, and gives its shape."""
        return self.graph.op(op, [each and cast(each, self.dtype) for each in inputs], self.shape, **attributes)


def rule(*ops: str, floats_only: bool = True) -> Callable[[Rule], Rule]:
    """A rule takes the call, and those of the op's arguments that it names.

    It gives the first result or results. With None it leaves the kernel to its jaxpr.
    """

    def register(function: Rule) -> Rule:
        names = list(inspect.signature(function).parameters)[1:]

        def apply(call: Call) -> Any:
            if floats_only and not call.node.outputs[0].spec.dtype.is_floating_point:
                return None
            if not call.arguments.keys() >= set(names):  # Another kernel with the same name.
                return None
            return function(call, *(call.arguments[name] for name in names))

        _RULES.update(dict.fromkeys(ops, apply))
        return function

    return register


def by_rule(call: Call) -> list[Value]:
    found = _RULES[call.node.op](call) if call.node.op in _RULES else None
    return [found] if isinstance(found, Value) else found or []
