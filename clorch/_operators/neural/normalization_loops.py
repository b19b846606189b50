"""Layer, root-mean-square and batch normalization in compiled loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._operators.toolkit import Array, Loops, Scalar, loops
from clorch._runtime.ir.layout import Shape, Spec
from clorch._runtime.loops.arrays import channels_first, channels_last, column_totals, empty


def _rows(input: Array, shape: Shape, weight: Any, bias: Any, eps: float, is_centred: bool) -> tuple[Array, ...]:
    statistic = input.shape[: -len(shape)] + (1,) * len(shape)
    result, mean, scale = empty(input.shape), empty(statistic) if is_centred else None, empty(statistic)
    loops.normalize(result, mean, scale, input, weight, bias, eps)
    return (result, mean, scale) if is_centred else (result, scale)


def _for_rows(grad: Array, residuals: Sequence[Array], input: Array, weight: Array | None) -> Array:
    result = empty(input.shape)
    loops.normalize_gradient(result, residuals[0] if len(residuals) > 1 else None, residuals[-1], input, weight, grad)
    return result


def _for_row_weights(grad: Array, residuals: Sequence[Array], input: Array, shape: Shape) -> Array:
    totals = empty(shape)
    loops.total_columns(totals, input, None, grad, False, residuals[0] if len(residuals) > 1 else None, residuals[-1])
    return totals


def _has_elements(input_spec: Spec) -> bool:
    return input_spec.size > 0


LAYER_NORM = Loops(
    lambda input, shape, weight, bias, eps: _rows(input, shape, weight, bias, eps, True),
    {"input": _for_rows, "weight": _for_row_weights, "bias": lambda grad: grad},
    _has_elements,
)
RMS_NORM = Loops(
    lambda input, shape, weight, eps: _rows(input, shape, weight, None, eps, False),
    {"input": _for_rows, "weight": _for_row_weights},
    _has_elements,
)


def _standardized(data: Array, mean: Array, scale: Array, weight: Array | None, bias: Array | None) -> Array:
    factor = scale if weight is None else scale * weight
    return channels_first(loops.standardized(data, mean, factor, -0.0 if bias is None else bias))


def _training(
    input: Array, running_mean: Any, running_var: Any, weight: Any, bias: Any, momentum: Scalar, eps: float
) -> tuple[Array, ...]:
    data, channels = channels_last(input), input.shape[1:2]
    count, first = data.size // channels[0], data[(0,) * (data.ndim - 1)]
    origin = np.where(np.isfinite(first), first, 0)
    mean = column_totals(data, channels, origin) / count + origin
    variance = column_totals(data, channels, mean, squares=True) / count
    scale = 1 / np.sqrt(variance + eps)
    output = _standardized(data, mean, scale, weight, bias)
    saved = [statistic.reshape((1,) * (data.ndim - 1) + channels) for statistic in (mean, scale)]
    if running_mean is None:
        return output, *saved
    momentum, unbiasing = np.float32(momentum), count / (count - 1) if count > 1 else math.nan
    running_mean = (1 - momentum) * running_mean + momentum * mean
    return output, running_mean, (1 - momentum) * running_var + momentum * unbiasing * variance, *saved


def _training_gradients(grad: Any, residuals: Sequence[Array], input: Array, weight: Array | None) -> tuple[Array, ...]:
    grad = grad[0] if type(grad) is list else grad
    grad, data = channels_last(np.zeros_like(input) if grad is None else grad), channels_last(input)
    (mean, scale), channels = (statistic.reshape(-1) for statistic in residuals), input.shape[1:2]
    for_weight, for_bias = column_totals(data, channels, mean, grad) * scale, column_totals(grad, channels)
    count, factor = data.size // channels[0], scale if weight is None else scale * weight
    for_input = loops.standardized_gradient(grad, data, mean, factor, for_bias / count, scale * for_weight / count)
    return channels_first(for_input), for_weight, for_bias


def _evaluating(input: Array, running_mean: Array, running_var: Array, weight: Any, bias: Any, eps: float) -> Array:
    return _standardized(channels_last(input), running_mean, 1 / np.sqrt(running_var + eps), weight, bias)


BATCH_NORM_TRAINING = Loops(_training, {("input", "weight", "bias"): _training_gradients}, _has_elements)
BATCH_NORM_EVALUATING = Loops(_evaluating, when=_has_elements)
