"""Puts the operators that the results need in order, names them, and writes ONNX's messages."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import onnx

from clorch._runtime.ir.sizes import is_symbolic
from clorch.onnx._folding import MOVEMENTS, Array
from clorch.onnx._graph import Operation, Value, element_type
from clorch.onnx.errors import UnsupportedOperatorError
from clorch.version import clorch as release

# Smaller tensors stay in the model's file, where shape inference can read them.
_LEAST_EXTERNAL_BYTES = 1024
# So that a runtime can map a large tensor into memory on any system.
_ALIGNMENT, _LEAST_ALIGNED_BYTES = 1 << 16, 1 << 20


class Port(NamedTuple):
    """An input or an output. `labels` has the names that the user gave to its axes."""

    name: str
    value: Value
    labels: Mapping[int, str]


def _in_order(results: Sequence[Value]) -> list[Operation]:
    done: dict[Operation, None] = {}
    waiting = [value.source for value in reversed(results) if value.source]
    while waiting:
        sources = [value.source for value in waiting[-1].inputs if value and value.source]
        if missing := [source for source in sources if source not in done]:
            waiting += reversed(missing)
        else:
            done[waiting.pop()] = None
    return list(done)


class Listing:
    """`state` has each parameter and buffer by name, and a function that fetches it."""

    def __init__(
        self,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        state: Mapping[str, tuple[Value, Callable[[], Array]]],
        symbols: Mapping[str, str],
        opset: int,
        rearranges_weights: bool,
    ) -> None:
        self.inputs, self.outputs, self.symbols, self.opset = inputs, outputs, symbols, opset
        self.operations = _in_order([port.value for port in outputs])
        for each in self.operations:
            if each.fault:
                raise UnsupportedOperatorError(f"An op has no ONNX form: {each.fault}. It is used at\n{each.line}")
        read = set(self._operands())
        self.weights = {value: fetch() for value, fetch in state.values() if value in read}
        self._stems = {value: name for name, (value, _) in state.items()}
        if rearranges_weights:
            self._rearrange_weights()
        self.names = self._names()

    def _operands(self) -> Iterator[Value]:
        yield from (value for each in self.operations for value in each.inputs if value)
        yield from (port.value for port in self.outputs)

    def _rearrange_weights(self) -> None:
        """Tools that quantize look for a weight right at its operator. One that is also used as it is stays single."""
        readers = collections.defaultdict(set)
        for each in self.operations:
            for value in each.inputs:
                readers[value].add(each.op)
        kept = []
        for each in self.operations:
            operands = [value for value in each.inputs if value]
            arrays, own = [self.weights.get(v, v.array) for v in operands], [v for v in operands if v in self.weights]
            is_known = own and all(array is not None for array in arrays)
            if is_known and each.op in MOVEMENTS and all(readers[value] == {each.op} for value in own):
                self.weights[each.outputs[0]] = MOVEMENTS[each.op](*arrays, **each.attributes)
                self._stems[each.outputs[0]] = f"{self._stems[own[0]].partition('/')[0]}/{each.op}"
            else:
                kept.append(each)
        self.operations = kept
        self.weights = {value: self.weights[value] for value in self._operands() if value in self.weights}

    def _names(self) -> dict[Value, str]:
        names = {port.value: port.name for port in self.inputs}
        taken = {port.name for port in (*self.inputs, *self.outputs)}
        counts: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
        made = dict.fromkeys(value for each in self.operations for value in each.outputs)
        names |= {port.value: port.name for port in reversed(self.outputs) if port.value in made}
        for value in (*self.weights, *made, *self._operands()):
            if value not in names:
                name = stem = self._stems.get(value) or (value.source.op.lower() if value.source else "constant")
                while name in taken:
                    name = f"{stem}_{next(counts[stem])}"
                taken.add(name)
                names[value] = name
        return names

    @property
    def constants(self) -> dict[Value, Array]:
        return {value: value.array for value in self._operands() if value.array is not None}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.weights | self.constants).values())

    def proto(self, has_weights: bool, weights_are_inputs: bool, data: IO[bytes] | None, location: str) -> Any:
        """With `data`, large tensors are written to that file, which the model knows as `location`."""
        opsets = [onnx.helper.make_opsetid("", self.opset)]
        model = onnx.ModelProto(producer_name="clorch", producer_version=release, opset_import=opsets)
        model.ir_version, graph = onnx.helper.find_min_ir_version_for(opsets), model.graph
        graph.name = "main_graph"
        graph.input.extend(map(self._described, self.inputs))
        if weights_are_inputs or not has_weights:
            graph.input.extend(self._described(Port(self.names[value], value, {})) for value in self.weights)
        graph.output.extend(map(self._described, self.outputs))
        graph.node.extend(map(self._node, self.operations))
        for port in self.outputs:
            if self.names[port.value] != port.name:
                graph.node.append(onnx.helper.make_node("Identity", [self.names[port.value]], [port.name]))
        for value, array in ((self.weights if has_weights else {}) | self.constants).items():
            tensor = graph.initializer.add(
                name=self.names[value], dims=array.shape, data_type=element_type(array.dtype)
            )
            if data is None or array.nbytes < _LEAST_EXTERNAL_BYTES:
                tensor.raw_data = array.tobytes()
            else:
                _write_outside(tensor, array, data, location)
        return model

    def text(self) -> str:
        return str(onnx.printer.to_text(self.proto(False, False, None, "")))

    def _node(self, operation: Operation) -> Any:
        inputs = [self.names[value] if value else "" for value in operation.inputs]
        while inputs and not inputs[-1]:
            inputs.pop()
        outputs = [self.names[value] for value in operation.outputs]
        return onnx.helper.make_node(operation.op, inputs, outputs, f"node_{outputs[0]}", **operation.attributes)

    def _described(self, port: Port) -> Any:
        def described(size: Any) -> int | str:
            if not is_symbolic(size):
                return int(size)
            return re.sub(r"\w+", lambda word: self.symbols.get(word[0], word[0]), str(size))

        shape = [port.labels.get(axis) or described(size) for axis, size in enumerate(port.value.shape)]
        return onnx.helper.make_tensor_value_info(port.name, element_type(port.value.dtype), shape)


def _write_outside(tensor: Any, array: Array, data: IO[bytes], location: str) -> None:
    if array.nbytes >= _LEAST_ALIGNED_BYTES:
        data.write(bytes(-data.tell() % _ALIGNMENT))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, entry in {"location": location, "offset": data.tell(), "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(entry))
    data.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
