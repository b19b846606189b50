"""From a traced model to ONNX operators: by a rule for the kernel's name, or else through its jaxpr."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from clorch._core.tensor.base import Tensor
from clorch._exporting.dimensions import Varying
from clorch._exporting.models import Model, Node, Variable
from clorch._exporting.tracing import Traced
from clorch.onnx import _dense, _drawing, _selecting, _spatial  # noqa: F401  They fill the table of rules.
from clorch.onnx._calls import Call, by_rule
from clorch.onnx._graph import INT64, Graph, NoForm, Value
from clorch.onnx._jaxprs import as_declared, present, translated
from clorch.onnx._moving import take
from clorch.onnx.errors import UnsupportedOperatorError


class Lowered(NamedTuple):
    inputs: list[Value]
    state: dict[str, Value]
    outputs: list[Value]


def lowered(traced: Traced, opset: int) -> Lowered:
    model, graph = traced.model, Graph(opset)
    given = (*model.arguments, *model.state.values(), model.seed)
    known = {each: Value(graph, each.spec.shape, each.spec.dtype._numpy) for each in given}
    inputs = [known[each] for each in model.arguments]
    for value, shape in zip(inputs, traced.request.shapes, strict=True):
        for axis, size in enumerate(shape):
            if isinstance(size, Varying) and size.symbol not in graph.symbols:
                measured = take(graph.op("Shape", [value], (value.ndim,), INT64), graph.vector([axis]), 0)
                graph.symbols[size.symbol] = (measured - size.offset) / size.factor

    def read(variable: Variable) -> Value:
        return known[variable] if variable.array is None else graph.constant(variable.array)

    (nodes, needed), origins = _needed(model), dict[Value, Call]()
    for node in nodes:
        graph.line, call = node.line, Call(graph, node, [*map(read, node.inputs)], origins)
        places = [place for place, variable in enumerate(node.outputs) if variable in needed]
        try:
            results = _results(model, call, places)
        except NoForm as lack:
            raise UnsupportedOperatorError(f"{node.op} has no ONNX form: {lack}. It is used at\n{node.line}") from None
        for place, value in zip(places, results, strict=True):
            known[node.outputs[place]] = value
            origins.setdefault(value, call)
    tensors = map(read, model.results)
    leaves = [leaf for leaf in model.result_leaves if leaf is Tensor or isinstance(leaf, int | float)]
    outputs = [next(tensors) if leaf is Tensor else graph.constant(leaf) for leaf in leaves]
    return Lowered(inputs, {name: known[variable] for name, variable in model.state.items()}, outputs)


def _needed(model: Model) -> tuple[list[Node], set[Variable]]:
    nodes, needed = [], set(model.results)
    for node in reversed(model.nodes):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(node.inputs)
    return nodes[::-1], needed


def _results(model: Model, call: Call, places: Sequence[int]) -> list[Value]:
    found = by_rule(call)
    if places[-1] >= len(found):
        if model.seed in call.node.inputs:
            raise NoForm("ONNX draws only from uniform, normal and Bernoulli distributions")
        found += translated(call.graph, model.jaxpr(call.node), call.inputs)[len(found) :]
    pairs = zip(present([found[place] for place in places]), places, strict=True)
    specs = [each.spec for each in call.node.outputs]
    return [as_declared(value, specs[place].shape, specs[place].dtype._numpy) for value, place in pairs]
