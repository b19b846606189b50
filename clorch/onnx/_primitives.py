"""A rule for each of JAX's primitives. It takes the operands and the parameters, and gives one value or a list."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._runtime.ir.sizes import Size
from clorch.onnx import _addressing
from clorch.onnx._graph import BOOL, INT64, Graph, NoForm, Value, cast, compare, expand, extreme, pointwise, where
from clorch.onnx._moving import (
    concatenate,
    flipped,
    pad,
    positions,
    reduce,
    replaced,
    reshape,
    sliced,
    stack,
    swapped,
    take,
    transpose,
    untranspose,
)

_POINTWISE = "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Div Erf Exp Floor Log Neg Sign Sin Sinh Sqrt Sub"
_COMPARISONS = {"eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"}
_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}
_SCATTERS = {"scatter": "none", **{f"scatter-{name}": name for name in ("add", "mul", "max", "min")}}


def _plain(op: str) -> Callable[..., Value]:
    return lambda *operands, **_: pointwise(op, *operands)


def _logical(op: str) -> Callable[..., Value]:
    return lambda *operands: pointwise(op if operands[0].dtype == BOOL else f"Bitwise{op}", *operands)


def _is_not(value: Value) -> Value:
    return pointwise("Not", value)


def _product(left: Value, right: Value, out_dtype: Any = None) -> Value:
    return left * right if out_dtype is None else cast(left, out_dtype) * cast(right, out_dtype)


def _remainder(left: Value, right: Value) -> Value:
    return left - left / right * right if left.is_integer else pointwise("Mod", left, right, fmod=1)


def _integer_power(value: Value, y: int) -> Value:
    if y < 0:
        return pointwise("Reciprocal", _integer_power(value, -y))
    if y < 2:
        return value if y else expand(value.graph.constant(1, value.dtype), value.shape)
    half = _integer_power(value, y // 2)
    return half * half * value if y % 2 else half * half


def _log1p(value: Value, **_: Any) -> Value:
    """Scaled by how far `1 + x` was rounded, which keeps a small result's digits."""
    total = value + 1
    plain, kept = pointwise("Log", total), total - 1
    scaled = where(compare("Equal", kept, value), plain, plain * (value / kept))
    return where(compare("Equal", kept, 0), value, scaled)


def _expm1(value: Value, **_: Any) -> Value:
    grown = pointwise("Exp", value)
    near_zero = pointwise("Tanh", value * 0.5) * (grown + 1)
    return where(compare("Less", pointwise("Abs", value), 0.5), near_zero, grown - 1)


def _atan2(rise: Value, run: Value) -> Value:
    is_origin = pointwise("And", compare("Equal", rise, 0), compare("Equal", run, 0))
    angle = where(is_origin, 0, pointwise("Atan", rise / run))
    is_below, is_behind = (compare("Less", each + pointwise("Reciprocal", each), 0) for each in (rise, run))
    return where(is_behind, where(is_below, angle - math.pi, angle + math.pi), angle)


def _round(value: Value, rounding_method: Any) -> Value:
    if rounding_method.name == "TO_NEAREST_EVEN":
        return pointwise("Round", value)
    return pointwise("Sign", value) * pointwise("Floor", pointwise("Abs", value) + 0.5)


def select(which: Value, *cases: Value) -> Value:
    if which.dtype == BOOL:
        return where(which, cases[1], cases[0])
    chosen = cases[0]
    for index, case in enumerate(cases[1:], 1):
        chosen = where(compare("Equal", which, index), case, chosen)
    return chosen


def _broadcast_in_dim(value: Value, *, shape: Sequence[Size], broadcast_dimensions: Sequence[int], **_: Any) -> Value:
    own = dict(zip(broadcast_dimensions, value.shape, strict=True))
    aligned = tuple(own.get(axis, 1) for axis in range(len(shape)))
    if aligned == tuple(shape):
        return reshape(value, shape)
    return expand(reshape(value, aligned[min(own, default=len(shape)) :]), shape)


def _reshape(value: Value, *, new_sizes: Sequence[Size], dimensions: Any, **_: Any) -> Value:
    return reshape(value if dimensions is None else transpose(value, dimensions), new_sizes)


def _squeeze(value: Value, dimensions: Sequence[int]) -> Value:
    return reshape(value, [size for axis, size in enumerate(value.shape) if axis not in dimensions])


def _slice(value: Value, start_indices: Any, limit_indices: Any, strides: Any) -> Value:
    for axis, (start, end) in enumerate(zip(start_indices, limit_indices, strict=True)):
        step = strides[axis] if strides else 1
        value = sliced(value, axis, start, (end - start + step - 1) // step, step)
    return value


def _split(value: Value, sizes: Sequence[Size], axis: int) -> list[Value]:
    return [sliced(value, axis, sum(sizes[:place]), count) for place, count in enumerate(sizes)]


def unstack(value: Value, axis: int) -> list[Value]:
    return [take(value, value.graph.scalar(index), axis) for index in range(value.shape[axis])]


def _tile(value: Value, reps: Sequence[Size]) -> Value:
    shape = [size * count for size, count in zip(value.shape, reps, strict=True)]
    return value.graph.op("Tile", [value, value.graph.vector(reps)], shape)


def _pad(value: Value, fill: Value, padding_config: Any) -> Value:
    for axis, (_, _, gap) in enumerate(padding_config):
        if gap:
            size, sides = value.shape[axis], replaced(((0, 0),) * value.ndim, axis, (0, 0), (0, gap))
            spaced = pad(reshape(value, replaced(value.shape, axis, size, 1)), sides, fill)
            spaced = reshape(spaced, replaced(value.shape, axis, size * (gap + 1)))
            value = sliced(spaced, axis, 0, size * (gap + 1) - gap)
    return pad(value, [(before, after) for before, after, _ in padding_config], fill)


def _dot(left: Value, right: Value, *, dimension_numbers: Any, preferred_element_type: Any, **_: Any) -> Value:
    def as_matrices(value: Value, summed: Sequence[int], batch: Sequence[int]) -> tuple[Value, list[Size]]:
        free = [axis for axis in range(value.ndim) if axis not in (*summed, *batch)]
        outer, own, inner = ([value.shape[axis] for axis in axes] for axes in (batch, free, summed))
        ordered = transpose(cast(value, preferred_element_type or left.dtype), [*batch, *free, *summed])
        return reshape(ordered, (*outer, math.prod(own), math.prod(inner))), own

    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    (rows, first), (columns, second) = (
        as_matrices(left, left_summed, left_batch),
        as_matrices(right, right_summed, right_batch),
    )
    product = left.graph.op("MatMul", [rows, swapped(columns)], (*rows.shape[:-1], columns.shape[-2]))
    return reshape(product, (*rows.shape[:-2], *first, *second))


def _convolution(value: Value, weight: Value, *, dimension_numbers: Any, padding: Any, **given: Any) -> Value:
    if given["batch_group_count"] != 1:
        raise NoForm("ONNX has no convolution in groups of the batch")
    value, weight = transpose(value, dimension_numbers.lhs_spec), transpose(weight, dimension_numbers.rhs_spec)
    sides = [(*side, step - 1) for side, step in zip(padding, given["lhs_dilation"], strict=True)]
    value = _pad(value, value.graph.constant(0, value.dtype), [(0, 0, 0)] * 2 + sides)
    strides, dilations = given["window_strides"], given["rhs_dilation"]
    axes = zip(value.shape[2:], weight.shape[2:], strides, dilations, strict=True)
    shape = (value.shape[0], weight.shape[0], *[(n - gap * (k - 1) - 1) // step + 1 for n, k, step, gap in axes])
    groups = given["feature_group_count"]
    result = value.graph.op("Conv", [value, weight], shape, strides=strides, dilations=dilations, group=groups)
    return untranspose(result, dimension_numbers.out_spec)


def _reducing(op: str) -> Callable[..., Value]:
    return lambda value, axes, **_: reduce(f"Reduce{op}", value, axes)


def _searching(op: str) -> Callable[..., Value]:
    def rule(value: Value, axes: Sequence[int], index_dtype: Any) -> Value:
        value, shape = cast(value, np.int32) if value.dtype == BOOL else value, replaced(value.shape, axes[0])
        return cast(value.graph.op(op, [value], shape, INT64, axis=axes[0], keepdims=0), index_dtype)

    return rule


def top(value: Value, count: Size, axis: int, largest: bool) -> list[Value]:
    """The values and their int64 positions. Of equal values the earlier comes first."""
    graph, shape = value.graph, replaced(value.shape, axis, count)
    keys = cast(value, np.int32) if value.dtype == BOOL else value
    types = [(shape, keys.dtype), (shape, INT64)]
    values, places = graph.several("TopK", [keys, graph.vector([count])], types, axis=axis, largest=int(largest))
    return [cast(values, value.dtype), places]


def _top_k(value: Value, k: Size, axis: int = -1, **_: Any) -> list[Value]:
    values, places = top(value, k, axis % value.ndim, largest=True)
    return [values, cast(places, np.int32)]


def _sort(*operands: Value, dimension: int, num_keys: int, **_: Any) -> list[Value]:
    values, graph = list(operands), operands[0].graph
    for key in reversed(range(num_keys)):
        order = top(values[key], values[key].shape[dimension], dimension, largest=False)[1]
        values = [graph.op("GatherElements", [each, order], each.shape, axis=dimension) for each in values]
    return values


def _cumsum(value: Value, axis: int, reverse: bool) -> Value:
    return value.graph.op("CumSum", [value, value.graph.scalar(axis)], value.shape, reverse=int(reverse))


def _running(combine: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def rule(value: Value, axis: int, reverse: bool) -> Value:
        size, reach = value.shape[axis], 1
        if not isinstance(size, int):
            raise NoForm("along a dynamic size, ONNX accumulates only sums")
        value = flipped(value, axis) if reverse else value
        while reach < size:
            later = combine(sliced(value, axis, 0, size - reach), sliced(value, axis, reach, size - reach))
            value, reach = concatenate([sliced(value, axis, 0, reach), later], axis), 2 * reach
        return flipped(value, axis) if reverse else value

    return rule


def _iota(graph: Graph, *, dtype: Any, shape: Sequence[Size], dimension: int, **_: Any) -> Value:
    return expand(cast(positions(graph, shape[dimension], len(shape) - dimension - 1), dtype), shape)


# Those without operands are given the graph.
SOURCES: dict[str, Callable[..., Value]] = {
    "dim_as_value": lambda graph, dim: graph.scalar(dim),
    "empty": lambda graph, shape, dtype, **_: expand(graph.constant(0, dtype), shape),
    "iota": _iota,
}

RULES: dict[str, Callable[..., Any]] = {
    **{op.lower(): _plain(op) for op in (*_POINTWISE.split(), "Tan", "Tanh")},
    **{op.lower(): _logical(op) for op in ("And", "Or", "Xor", "Not")},
    **{name: functools.partial(compare, op) for name, op in _COMPARISONS.items()},
    **{f"reduce_{name}": _reducing(op) for name, op in _REDUCTIONS.items()},
    **{name: functools.partial(_addressing.scatter, reduction) for name, reduction in _SCATTERS.items()},
    **dict.fromkeys(("copy", "stop_gradient"), lambda value: value),
    "add_any": _plain("Add"),
    "argmax": _searching("ArgMax"),
    "argmin": _searching("ArgMin"),
    "atan2": _atan2,
    "broadcast_in_dim": _broadcast_in_dim,
    "clamp": lambda least, value, most: extreme("Min", extreme("Max", value, least), most),
    "concatenate": lambda *values, dimension: concatenate(values, dimension),
    "conv_general_dilated": _convolution,
    "convert_element_type": lambda value, new_dtype, **_: cast(value, new_dtype),
    "cummax": _running(functools.partial(extreme, "Max")),
    "cummin": _running(functools.partial(extreme, "Min")),
    "cumprod": _running(_product),
    "cumsum": _cumsum,
    "dot_general": _dot,
    "dynamic_slice": _addressing.dynamic_slice,
    "dynamic_update_slice": _addressing.dynamic_update_slice,
    "erfc": lambda value: pointwise("Sub", 1, pointwise("Erf", value)),
    "exp2": lambda value, **_: pointwise("Pow", 2, value),
    "expm1": _expm1,
    "gather": _addressing.gather,
    "integer_pow": _integer_power,
    "is_finite": lambda value: compare("Less", pointwise("Abs", value), np.inf),
    "log1p": _log1p,
    "logistic": _plain("Sigmoid"),
    "max": functools.partial(extreme, "Max"),
    "min": functools.partial(extreme, "Min"),
    "mul": _product,
    "ne": lambda left, right: _is_not(compare("Equal", left, right)),
    "optimization_barrier": lambda *values: list(values),
    "pad": _pad,
    "pow": lambda base, exponent: pointwise("Pow", base, cast(exponent, base.dtype)),
    "rem": _remainder,
    "reshape": _reshape,
    "rev": lambda value, dimensions: functools.reduce(flipped, dimensions, value),
    "round": _round,
    "rsqrt": lambda value, **_: pointwise("Reciprocal", pointwise("Sqrt", value)),
    "select_n": select,
    "slice": _slice,
    "sort": _sort,
    "split": _split,
    "square": lambda value: value * value,
    "squeeze": _squeeze,
    "stack": lambda *values, axis: stack(values, axis),
    "tile": _tile,
    "top_k": _top_k,
    "transpose": lambda value, permutation: transpose(value, permutation),
    "unstack": unstack,
}
