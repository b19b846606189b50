"""Rules for convolution, pooling, padding and resampling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.neural.filters import Resize
from clorch._operators.neural.windows import Axis
from clorch._runtime.ir import sizes
from clorch.onnx._calls import Call, rule
from clorch.onnx._graph import Value, is_fixed
from clorch.onnx._moving import pad, reduce, reshape

# Sizes at which two formulas are compared. They leave every remainder by the usual strides.
_SAMPLES = range(256, 384)


@rule("convolution")
def _convolution(
    call: Call, input: Value, weight: Value, bias: Any, stride: Any, before: Any, after: Any, dilation: Any, groups: int
) -> Value | None:
    if not is_fixed(pads := [*before, *after]):
        return None
    return call.op("Conv", input, weight, bias, pads=pads, **_window(weight, stride, dilation, groups))


@rule("conv_transpose")
def _transposed_convolution(
    call: Call,
    input: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    output_padding: Any,
    dilation: Any,
    groups: int,
) -> Value:
    window = _window(weight, stride, dilation, groups)
    return call.op("ConvTranspose", input, weight, bias, pads=[*padding] * 2, output_padding=output_padding, **window)


def _window(weight: Value, stride: Sequence[int], dilation: Sequence[int], groups: int) -> dict[str, Any]:
    return {"kernel_shape": weight.shape[2:], "strides": stride, "dilations": dilation, "group": groups}


def _axes(geometry: Sequence[Any]) -> list[Axis]:
    count = len(Axis._fields)
    return [Axis(*geometry[start : start + count]) for start in range(0, len(geometry), count)]


def _overhangs(call: Call, axis: Axis) -> bool:
    """Whether it has more windows than fit, as `ceil_mode` may give."""
    for sample in _SAMPLES:
        values = dict.fromkeys(call.graph.symbols, sample)
        size, windows = (sizes.evaluated(each, values) for each in (axis.size, axis.windows))
        if windows != Axis.fitted(size, axis.kernel, axis.stride, axis.padding, axis.dilation).windows:
            return True
    return False


def _pooled(call: Call, op: str, input: Value, axes: Sequence[Axis], **attributes: Any) -> Value | None:
    _, kernel, strides, padding, dilations, _ = zip(*axes, strict=True)
    if not is_fixed((*kernel, *strides, *padding)):
        return None
    if any(_overhangs(call, axis) for axis in axes):
        if attributes.get("count_include_pad"):  # Runtimes disagree on whether the overhang counts.
            return None
        attributes["ceil_mode"] = 1
    if max(dilations) > 1:
        attributes["dilations"] = dilations
    batch = (1,) * (len(axes) + 2 - input.ndim)
    attributes |= {"kernel_shape": kernel, "strides": strides, "pads": padding * 2}
    pooled = call.graph.op(op, [reshape(input, batch + input.shape)], batch + call.shape, **attributes)
    return reshape(pooled, call.shape)


@rule("max_pool")
def _max_pool(call: Call, input: Value, geometry: Any) -> Value | None:
    return _pooled(call, "MaxPool", input, _axes(geometry))


@rule("avg_pool")
def _avg_pool(call: Call, input: Value, geometry: Any, count_include_pad: bool, divisor_override: Any) -> Value | None:
    axes = _axes(geometry)
    counts_padding = int(count_include_pad and any(axis.padding for axis in axes))
    return None if divisor_override else _pooled(call, "AveragePool", input, axes, count_include_pad=counts_padding)


def _adaptively(call: Call, kind: str, input: Value, counts: Sequence[int]) -> Value | None:
    if all(count == 1 for count in counts):
        if input.ndim == len(counts) + 2:
            return call.op(f"Global{kind}Pool", input)
        axes = range(input.ndim - len(counts), input.ndim)
        return reduce("ReduceMax" if kind == "Max" else "ReduceMean", input, axes, keep=True)
    pairs = list(zip(input.shape[-len(counts) :], counts, strict=True))
    if not all(is_fixed(pair) and pair[1] and pair[0] % pair[1] == 0 for pair in pairs):
        return None
    return _pooled(call, f"{kind}Pool", input, [Axis(n, n // count, n // count, 0, 1, count) for n, count in pairs])


@rule("adaptive_avg_pool")
def _adaptive_avg_pool(call: Call, input: Value, counts: Sequence[int]) -> Value | None:
    return _adaptively(call, "Average", input, counts)


@rule("maxima_at")
def _maxima(call: Call, input: Value, indices: Value) -> Value | None:
    """Large and adaptive windows are searched by one kernel, and read by this one."""
    search = call.origins.get(indices)
    if search is None or search.inputs[0] is not input:
        return None
    if search.node.op == "max_pool_indices":
        return _max_pool(call, input, search.arguments["geometry"])
    is_adaptive = search.node.op == "adaptive_max_pool"
    return _adaptively(call, "Max", input, search.arguments["counts"]) if is_adaptive else None


@rule("pad_from_edges")
def _pad(call: Call, input: Value, sides: Any, mode: str) -> Value | None:
    widths = [width for side in sides for width in side]
    if not is_fixed(widths) or min(widths) < 0:
        return None
    return pad(input, sides, mode="reflect" if mode == "reflect" else "edge")


def _resized(call: Call, input: Value, resizes: Sequence[Resize], **attributes: Any) -> Value:
    graph, factors = call.graph, [None if each.align_corners else each.factor for each in resizes]
    unused = graph.constant([], np.float32) if graph.opset < 13 else None
    target = [unused, graph.vector(call.shape)] if None in factors else [graph.constant([1, 1, *factors], np.float32)]
    return graph.op("Resize", [input, unused, *target], call.shape, **attributes)


def _is_whole(resize: Resize) -> bool:
    """Whether it multiplies the size by an integer."""
    return resize.length % resize.size == 0 and resize.factor in (None, resize.length // resize.size)


@rule("upsample_nearest")
def _nearest(call: Call, input: Value, resizes: Any, exact: bool) -> Value | None:
    resizes = [*map(Resize._make, resizes)]
    # Rounding decides some picks at other ratios, so those are written as a table if the sizes allow.
    if is_fixed((*input.shape[2:], *call.shape[2:])) and not all(map(_is_whole, resizes)):
        return None
    placing, rounding = ("half_pixel", "round_prefer_ceil") if exact else ("asymmetric", "floor")
    return _resized(call, input, resizes, mode="nearest", coordinate_transformation_mode=placing, nearest_mode=rounding)


@rule("interpolate")
def _interpolate(call: Call, input: Value, resizes: Any, mode: str, antialias: bool) -> Value | None:
    resizes = [*map(Resize._make, resizes)]
    if antialias or any(each.length == each.size and each.factor not in (None, 1) for each in resizes):
        return None
    placing = "align_corners" if resizes[0].align_corners else "half_pixel"
    kind = "cubic" if mode == "bicubic" else "linear"
    return _resized(call, input, resizes, mode=kind, coordinate_transformation_mode=placing)
