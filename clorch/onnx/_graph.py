"""ONNX operators as expressions. Equal ones are made once, and only those that a result reads are ever written."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from clorch._runtime.ir import sizes
from clorch._runtime.ir.sizes import Size
from clorch.onnx._folding import FORMS, MOVEMENTS, Array

Shape = tuple[Size, ...]
BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)

_MOST_FOLDED_ELEMENTS = 4096
# An operand that leaves the other as it is, and the places where it does.
_NEUTRAL = {"Add": (0, (0, 1)), "Sub": (0, (1,)), "Mul": (1, (0, 1)), "Div": (1, (1,))}
_NEUTRAL |= {"And": (True, (0, 1)), "Or": (False, (0, 1))}


class NoForm(Exception):
    """Its text says what ONNX lacks."""


@dataclasses.dataclass(eq=False)
class Operation:
    op: str
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    outputs: list[Value]
    # The user's line, and why the opset cannot hold this. That matters only if a result reads it.
    line: str
    fault: str | None


@dataclasses.dataclass(eq=False, repr=False)
class Value:
    """A constant has `array`, an operator's result has `source`, and an input or a weight has neither."""

    graph: Graph
    shape: Shape
    dtype: np.dtype[Any]
    array: Array | None = None
    source: Operation | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    def operand_of(self, op: str) -> Value | None:
        """The first operand, if that operator made this."""
        return self.source.inputs[0] if self.source is not None and self.source.op == op else None

    def number(self) -> Any:
        """What every element is, or None if that is not known."""
        array = (self.operand_of("Expand") or self).array
        return array.item() if array is not None and array.size == 1 else None

    def __add__(self, other: Any) -> Value:
        return pointwise("Add", self, other)

    def __sub__(self, other: Any) -> Value:
        return pointwise("Sub", self, other)

    def __mul__(self, other: Any) -> Value:
        return pointwise("Mul", self, other)

    def __truediv__(self, other: Any) -> Value:
        return pointwise("Div", self, other)


class Graph:
    def __init__(self, opset: int) -> None:
        self.opset, self.line = opset, ""
        # Each symbol's value, as a vector of one element.
        self.symbols: dict[str, Value] = {}
        self._made: dict[Any, Any] = {}

    def constant(self, data: Any, dtype: Any = None) -> Value:
        array = np.asarray(data, dtype)
        made = Value(self, array.shape, array.dtype, array)
        if array.size > _MOST_FOLDED_ELEMENTS:
            return made
        found: Value = self._made.setdefault((array.shape, array.dtype, array.tobytes()), made)
        return found

    def op(
        self, op: str, inputs: Sequence[Value | None], shape: Sequence[Size], dtype: Any = None, **given: Any
    ) -> Value:
        """The result has the first operand's dtype unless told."""
        first: Any = inputs[0] if inputs else None
        dtype = first.dtype if dtype is None else np.dtype(dtype)
        if is_fixed(shape):
            arrays = [each and each.array for each in inputs]
            if 0 in shape:
                return self.constant(np.zeros(shape, dtype))
            is_worthwhile = op in MOVEMENTS or op == "Cast" or math.prod(shape) <= _MOST_FOLDED_ELEMENTS
            if op in FORMS and is_worthwhile and all(each is not None for each in arrays):
                with np.errstate(all="ignore"):
                    return self.constant(np.asarray(FORMS[op](*arrays, **given)).astype(dtype, copy=False))
        return self.several(op, inputs, [(shape, dtype)], **given)[0]

    def several(self, op: str, inputs: Sequence[Value | None], types: Sequence[Any], **given: Any) -> list[Value]:
        """`types` has each result's shape and dtype. `axes` becomes an operand in the opsets where it is one."""
        schema = _schema(op, self.opset)
        if "axes" in given and schema is not None and "axes" not in schema.attributes:
            inputs = [*inputs, self.vector(given.pop("axes"))]
        key = (
            object()
            if op.startswith("Random")
            else (op, *inputs, repr([tuple(shape) for shape, _ in types]), repr(given))
        )
        if key not in self._made:
            fault = _fault(op, schema, inputs, given, self.opset)
            made = self._made[key] = Operation(op, inputs, given, [], self.line, fault)
            made.outputs += [Value(self, tuple(shape), np.dtype(dtype), source=made) for shape, dtype in types]
        outputs: list[Value] = self._made[key].outputs
        return outputs

    def vector(self, items: Sequence[Size | Value]) -> Value:
        """An int64 vector of sizes, and of values that have one element."""
        parts: list[Value] = []
        for is_known, group in itertools.groupby(items, lambda item: not sizes.is_symbolic(item)):
            run = list(group)
            parts += [self.constant(run, INT64)] if is_known else map(self._element, run)
        if len(parts) < 2:
            return parts[0] if parts else self.constant([], INT64)
        return self.op("Concat", parts, (len(items),), axis=0)

    def scalar(self, size: Size) -> Value:
        return self.op("Reshape", [self.vector([size]), self.vector([])], ())

    def _element(self, item: Size | Value) -> Value:
        if isinstance(item, Value):
            return self.op("Reshape", [cast(item, INT64), self.vector([1])], (1,))
        found: Value = sizes.interpreted(item, self.symbols, lambda number: self.vector([number]), _OF_SIZES)
        return found


_OF_SIZES = {
    "floordiv": lambda left, right: (left - pointwise("Mod", left, right)) / right,
    "mod": lambda left, right: pointwise("Mod", left, right),
    "max": lambda left, right: extreme("Max", left, right),
    "min": lambda left, right: extreme("Min", left, right),
}


@functools.cache
def _schema(op: str, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None


def element_type(dtype: np.dtype[Any]) -> int:
    try:
        return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))
    except (KeyError, ValueError):
        raise NoForm(f"ONNX has no type for {dtype}") from None


def _fault(op: str, schema: Any, inputs: Sequence[Value | None], given: dict[str, Any], opset: int) -> str | None:
    if schema is None:
        return f"opset {opset} has no {op}. Give a higher opset_version"
    if unknown := given.keys() - schema.attributes.keys():
        return f"in opset {opset}, {op} takes no {min(unknown)}. Give a higher opset_version"
    for formal, value in zip(schema.inputs, inputs, strict=False):
        if value is not None:
            name = onnx.TensorProto.DataType.Name(element_type(value.dtype)).lower()
            if f"tensor({name})" not in formal.types:
                return f"in opset {opset}, {op} takes no {value.dtype}"
    return None


def is_fixed(shape: Sequence[Size]) -> bool:
    return not any(map(sizes.is_symbolic, shape))


def broadcast(*shapes: Shape) -> Shape:
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(next((size for size in column if size != 1), 1) for column in columns)[::-1]


def expand(value: Value, shape: Sequence[Size]) -> Value:
    if value.shape == tuple(shape):
        return value
    value = value.operand_of("Expand") or value
    own = (1,) * (len(shape) - value.ndim) + value.shape
    wanted = [1 if size == old else size for size, old in zip(shape, own, strict=True)]
    return value.graph.op("Expand", [value, value.graph.vector(wanted)], shape)


def pointwise(op: str, *operands: Any, dtype: Any = None, **given: Any) -> Value:
    """A number takes the dtype of the last value. Expanding is put off, since the next operator may broadcast."""
    like = next(each for each in reversed(operands) if isinstance(each, Value))
    values = [each if isinstance(each, Value) else like.graph.constant(each, like.dtype) for each in operands]
    shape = broadcast(*(each.shape for each in values))
    values = [each.operand_of("Expand") or each for each in values]
    neutral, places = _NEUTRAL.get(op, (None, ()))
    for place in places:
        if values[place].number() == neutral:
            return expand(values[1 - place], shape)
    small = broadcast(*(each.shape for each in values))
    return expand(like.graph.op(op, values, small, like.dtype if dtype is None else dtype, **given), shape)


def cast(value: Value, dtype: Any) -> Value:
    dtype = np.dtype(dtype)
    if value.dtype == dtype:
        return value
    if "c" in (dtype.kind, value.dtype.kind):
        raise NoForm("ONNX does not compute with complex numbers")
    return pointwise("Cast", value, dtype=dtype, to=element_type(dtype))


def compare(op: str, left: Value, right: Any) -> Value:
    if left.dtype == BOOL and op != "Equal":
        left, right = cast(left, np.int32), cast(right, np.int32)
    if op.endswith("OrEqual") and left.graph.opset < 12:
        return pointwise("Or", compare(op.removesuffix("OrEqual"), left, right), compare("Equal", left, right))
    return pointwise(op, left, right, dtype=BOOL)


def where(condition: Value, chosen: Any, other: Any) -> Value:
    """One of the two may be a number."""
    like = chosen if isinstance(chosen, Value) else other
    chosen, other = (
        each if isinstance(each, Value) else like.graph.constant(each, like.dtype) for each in (chosen, other)
    )
    if (known := condition.number()) is not None:
        return expand(chosen if known else other, broadcast(condition.shape, chosen.shape, other.shape))
    if like.dtype == BOOL:  # onnxruntime has no Where for these.
        otherwise = pointwise("And", pointwise("Not", condition), other)
        return pointwise("Or", pointwise("And", condition, chosen), otherwise)
    return pointwise("Where", condition, chosen, other)


def extreme(op: str, left: Value, right: Any) -> Value:
    """`op` is Max or Min."""
    if left.dtype == BOOL:
        return pointwise("Or" if op == "Max" else "And", left, right)
    if left.is_integer and left.graph.opset < 12:
        return where(compare("Greater" if op == "Max" else "Less", left, right), left, right)
    return pointwise(op, left, right)
