"""Rules for products, activations, normalization, attention and recurrent layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch.onnx._calls import Call, rule
from clorch.onnx._graph import BOOL, Value, broadcast, cast, compare, expand, is_fixed, pointwise, where
from clorch.onnx._moving import concatenate, positions, reduce, replaced, reshape, sliced, swapped

# ONNX's operator, where each of its gates is among PyTorch's, and its attributes.
_CELLS: dict[str, tuple[str, tuple[int, ...], dict[str, Any]]] = {
    "lstm": ("LSTM", (0, 3, 1, 2), {}),
    "gru": ("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    "tanh": ("RNN", (0,), {"activations": ["Tanh"]}),
    "relu": ("RNN", (0,), {"activations": ["Relu"]}),
}


def _number(argument: Any) -> Any:
    return argument.number() if isinstance(argument, Value) else argument


def _filled(call: Call, given: Value | None, number: float, shape: Sequence[Any]) -> Value:
    return call.graph.constant(np.full(shape, number), call.dtype) if given is None else cast(given, call.dtype)


@rule("linear")
def _linear(call: Call, input: Value, weight: Value, bias: Value | None) -> Value:
    if input.ndim == weight.ndim == 2:
        return call.op("Gemm", input, weight, bias, transB=1)
    product = call.op("MatMul", input, swapped(weight) if weight.ndim == 2 else weight)
    return product if bias is None else product + cast(bias, call.dtype)


@rule("matmul", "mm", "bmm", "mv", "dot")
def _matmul(call: Call, input: Value, other: Value) -> Value:
    return call.op("MatMul", input, other)


@rule("addmm")
def _addmm(call: Call, input: Value, left: Value, right: Value, beta: Any, alpha: Any) -> Value | None:
    beta, alpha = _number(beta), _number(alpha)
    return call.op("Gemm", left, right, input, beta=float(beta), alpha=float(alpha)) if beta and alpha else None


@rule("relu")
def _relu(call: Call, input: Value) -> Value:
    return call.op("Relu", input)


@rule("leaky_relu")
def _leaky_relu(call: Call, input: Value, negative_slope: Any) -> Value | None:
    slope = _number(negative_slope)
    return None if slope is None else call.op("LeakyRelu", input, alpha=float(slope))


@rule("hardtanh")
def _hardtanh(call: Call, input: Value, min_val: Any, max_val: Any) -> Value | None:
    limits = _number(min_val), _number(max_val)
    return None if None in limits else call.op("Clip", input, *(call.graph.constant(each) for each in limits))


@rule("hardsigmoid")
def _hardsigmoid(call: Call, input: Value) -> Value:
    return call.op("HardSigmoid", input, alpha=1 / 6, beta=0.5)


@rule("hardswish")
def _hardswish(call: Call, input: Value) -> Value:
    return call.op("HardSwish", input) if call.graph.opset >= 14 else input * _hardsigmoid(call, input)


@rule("elu")
def _elu(call: Call, input: Value, alpha: Any, scale: Any, input_scale: Any) -> Value | None:
    alpha, scale = _number(alpha), _number(scale)
    if _number(input_scale) != 1 or None in (alpha, scale):
        return None
    return call.op("Elu", input, alpha=float(alpha)) * scale


@rule("gelu")
def _gelu(call: Call, input: Value, approximate: str) -> Value | None:
    if call.graph.opset >= 20:
        return call.op("Gelu", input, approximate=approximate)
    # Runtimes know it in this form.
    return input * (pointwise("Erf", input / math.sqrt(2)) + 1) * 0.5 if approximate == "none" else None


@rule("simple_pow")
def _cube(call: Call, input: Value, power: Any) -> Value | None:
    """Runtimes look for this in a GELU that is written out."""
    return call.op("Pow", input, call.graph.constant(3)) if power == 3 else None


@rule("softmax", "log_softmax")
def _softmax(call: Call, input: Value, dim: int) -> Value | None:
    op, input = "Softmax" if call.node.op == "softmax" else "LogSoftmax", cast(input, call.dtype)
    if not input.ndim:
        return None
    if call.graph.opset >= 13:
        return call.op(op, input, axis=dim)
    last = swapped(input, dim, -1)  # These opsets take in all later axes too.
    return swapped(call.graph.op(op, [last], last.shape, axis=input.ndim - 1), dim, -1)


@rule("mean")
def _mean(call: Call, input: Value, dim: Any, keepdim: bool) -> Value | None:
    if not input.ndim or 0 in input.shape:
        return None
    dims = [dim] if isinstance(dim, int) else dim or range(input.ndim)
    return reduce("ReduceMean", cast(input, call.dtype), [each % input.ndim for each in dims], keepdim)


@rule("native_layer_norm")
def _layer_norm(call: Call, input: Value, shape: Any, weight: Any, bias: Any, eps: float) -> Value | None:
    if call.graph.opset >= 17 and is_fixed(shape):
        weight = _filled(call, weight, 1, shape)
        return call.op("LayerNormalization", input, weight, bias, axis=-len(shape), epsilon=float(eps))
    if input.dtype.itemsize < 4:
        return None
    axes = range(input.ndim - len(shape), input.ndim)
    centred = input - reduce("ReduceMean", input, axes, keep=True)
    variance = reduce("ReduceMean", pointwise("Pow", centred, 2), axes, keep=True)
    return _affine(centred / pointwise("Sqrt", variance + eps), weight, bias)


def _affine(value: Value, weight: Value | None, bias: Value | None, later_axes: int = 0) -> Value:
    for op, each in (("Mul", weight), ("Add", bias)):
        if each is not None:
            value = pointwise(op, value, reshape(cast(each, value.dtype), (*each.shape, *[1] * later_axes)))
    return value


@rule("batch_norm_evaluating")
def _batch_norm(
    call: Call, input: Value, running_mean: Value, running_var: Value, weight: Any, bias: Any, eps: float
) -> Value:
    weight, bias = _filled(call, weight, 1, running_mean.shape), _filled(call, bias, 0, running_mean.shape)
    return call.op("BatchNormalization", input, weight, bias, running_mean, running_var, epsilon=float(eps))


@rule("native_group_norm")
def _group_norm(call: Call, input: Value, groups: int, weight: Any, bias: Any, eps: float) -> Value:
    grouped = reshape(input, (input.shape[0], groups, math.prod(input.shape[1:]) // groups))
    operands = [grouped, _filled(call, None, 1, [groups]), _filled(call, None, 0, [groups])]
    standard = call.graph.op("InstanceNormalization", operands, grouped.shape, epsilon=float(eps))
    return _affine(reshape(standard, input.shape), weight, bias, input.ndim - 2)


def _shared(heads: Value, sharers: int) -> Value:
    if sharers == 1:
        return heads
    axis, count = heads.ndim - 3, heads.shape[-3]
    spread = expand(reshape(heads, replaced(heads.shape, axis, count, 1)), replaced(heads.shape, axis, count, sharers))
    return reshape(spread, replaced(heads.shape, axis, count * sharers))


@rule("attend", "attend_fused")
def _attention(call: Call, query: Value, key: Value, value: Value, mask: Any, causal: bool, scale: Any) -> Value | None:
    graph, sharers = call.graph, call.arguments.get("sharers", 1)
    if call.arguments.get("keep") is not None:
        return None
    key, value = _shared(key, sharers), _shared(value, sharers)
    shape = (*broadcast(query.shape[:-2], key.shape[:-2]), query.shape[-2], key.shape[-2])
    scores = graph.op("MatMul", [query, swapped(key)], shape) * scale
    bias = graph.constant(0, scores.dtype)
    if mask is not None:
        mask = mask.operand_of("Expand") or mask
        bias = where(mask, bias, -np.inf) if mask.dtype == BOOL else cast(mask, scores.dtype)
    if causal:
        bias = where(compare("Less", positions(graph, shape[-2], 1), positions(graph, shape[-1])), -np.inf, bias)
    weights = graph.op("Softmax", [scores + bias], shape, axis=len(shape) - 1)
    mixed = call.op("MatMul", weights, value)
    if mask is None:
        return mixed
    # A query that sees no key gives zeros, where Softmax gives NaN.
    largest = reduce("ReduceMax", bias, range(bias.ndim)[-1:], keep=True)
    return where(compare("Equal", largest, -np.inf), 0, mixed)


@rule("rnn")
def _recurrence(
    call: Call, projected: Value, states: Any, w_hh: Value, b_hh: Any, w_hr: Any, lengths: Any, cell: str, reverse: bool
) -> list[Value] | None:
    """ONNX's operators take in the input's projection, which is a kernel of its own here."""
    origin = call.origins.get(projected)
    if w_hr is not None or origin is None or origin.node.op != "linear":
        return None
    (op, gates, attributes), (steps, batch, width) = _CELLS[cell], call.shape

    def regated(given: Value | None) -> Value:
        whole = _filled(call, given, 0, w_hh.shape[:1])
        ordered = concatenate([sliced(whole, 0, gate * width, width) for gate in gates], 0)
        return reshape(ordered, (1, *ordered.shape))

    input, w_ih, b_ih = (origin.arguments[name] for name in ("input", "weight", "bias"))
    biases = concatenate([regated(b_ih), regated(b_hh)], 1)
    operands = [cast(input, call.dtype), regated(w_ih), regated(w_hh), biases, lengths and cast(lengths, np.int32)]
    operands += [reshape(cast(state, call.dtype), (1, batch, width)) for state in states]
    types = [((steps, 1, batch, width), call.dtype), *[((1, batch, width), call.dtype)] * len(states)]
    direction = "reverse" if reverse else "forward"
    outputs, *last = call.graph.several(op, operands, types, hidden_size=width, direction=direction, **attributes)
    return [reshape(outputs, call.shape), *(reshape(state, (batch, width)) for state in last)]
