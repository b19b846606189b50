"""Batch, layer and group normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from clorch._core.tape.saved import packed
from clorch._core.tensor.making import value_of
from clorch._core.tensor.mutation import assign
from clorch._core.transforms.tangents import is_dual
from clorch._operators.neural import normalization_loops
from clorch._operators.reductions import rounded_to
from clorch._operators.shapes import checked
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    INTEGRAL,
    Array,
    Promote,
    Scalar,
    Tensor,
    checks,
    composite,
    constant,
    dtypes,
    formats,
    op,
    xp,
)
from clorch._runtime.ir.arrays import rsqrt, total
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.layout import Layout, Shape, Spec
from clorch._runtime.record.threads import this_thread

__all__ = ["batch_norm", "group_norm", "layer_norm"]

_TRAITS: dict[str, Any] = {
    "promote": Promote.COMMON,
    "portable": True,
    "refuses": (BOOLEAN, INTEGRAL, COMPLEX),
    "saves": ("input", "weight"),
}


def mean_over(array: Array, axes: tuple[int, ...]) -> Array:
    return total(array, axes, keepdims=True) / math.prod(array.shape[axis] for axis in axes)


def moments(input: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Measured from the first element, the mean of equal ones is exact, and so is their variance of zero."""
    first = constant(input[tuple(slice(1 if axis in axes else None) for axis in range(input.ndim))])
    origin = xp.where(xp.isfinite(first), first, 0) if input.size else 0
    mean = mean_over(input - origin, axes) + origin
    return mean, mean_over(xp.square(input - mean), axes)


def affine(array: Array, weight: Array | None, bias: Array | None) -> Array:
    scaled = array if weight is None else array * weight
    return scaled if bias is None else scaled + bias


def statistics_dtype(input: Tensor, *parameters: Tensor | None) -> dtypes.dtype:
    """What PyTorch saves a mean and a scale in. On the CPU that is the parameters' dtype, even if it is a half type."""
    if input.device is not CPU:
        return dtypes.widened(input.dtype)
    for parameter in parameters:
        if parameter is not None:
            return parameter.dtype
    return input.dtype


def _with_dtype_of(input: Tensor, result: Tensor, *parameters: Tensor | None) -> Any:
    """A half input may have float32 parameters, and keeps its dtype. No other mixture is allowed."""
    for parameter in parameters:
        if parameter is not None and parameter.dtype not in (input.dtype, dtypes.widened(input.dtype)):
            raise RuntimeError(f"mixed dtype: an input of {input.dtype} cannot have a parameter of {parameter.dtype}")
    return result if result.dtype is input.dtype else result.to(input.dtype)


def trailing_axes(input: Array, shape: Sequence[int], *parameters: Array | None) -> tuple[int, ...]:
    """The axes that `shape`, which the parameters must have too, stands for."""
    if not shape or input.shape[-len(shape) :] != shape:
        raise RuntimeError(
            f"Given normalized_shape={list(shape)}, expected input with shape [*, {', '.join(map(str, shape))}], "
            f"but got input of size {list(input.shape)}"
        )
    for parameter in parameters:
        if parameter is not None and parameter.shape != shape:
            raise RuntimeError(f"Expected weight and bias of shape {list(shape)}, but got {list(parameter.shape)}")
    return tuple(range(input.ndim - len(shape), input.ndim))


def statistic_shape(input_spec: Spec, shape: Shape, *parameters: Spec | None) -> Shape:
    count = len(trailing_axes(input_spec, shape, *parameters))
    return input_spec.shape[:-count] + (1,) * count


def _through_moments(grad: Array, standard: Array, axes: tuple[int, ...]) -> Array:
    """What is left of `grad` once the mean and the variance have followed the input."""
    return grad - mean_over(grad, axes) - standard * mean_over(grad * standard, axes)


def _layer_norm_gradients(
    grad: Array, residuals: Sequence[Array], input: Array, weight: Array | None, shape: Sequence[int]
) -> tuple[Array, Array, Array]:
    (mean, scale), axes = residuals, trailing_axes(input, shape)
    standard, inner = (input - mean) * scale, affine(grad, weight, None)
    return scale * _through_moments(inner, standard, axes), grad * standard, grad


@checked
def _layer_norm_shapes(input_spec: Spec, shape: Shape, weight_spec: Spec | None, bias_spec: Spec | None) -> list[Shape]:
    statistic = statistic_shape(input_spec, shape, weight_spec, bias_spec)
    return [input_spec.shape, statistic, statistic]


@op(
    **_TRAITS,
    gradient={("input", "weight", "bias"): _layer_norm_gradients},
    residuals=2,
    shape=_layer_norm_shapes,
    loops=normalization_loops.LAYER_NORM,
)
def _native_layer_norm(
    input: Array, shape: Sequence[int], weight: Array | None, bias: Array | None, eps: float, saved_as: dtypes.dtype
) -> tuple[Array, Array, Array]:
    mean, variance = moments(input, trailing_axes(input, shape, weight, bias))
    scale = rsqrt(variance + eps)
    return affine((input - mean) * scale, weight, bias), rounded_to(mean, saved_as), rounded_to(scale, saved_as)


@composite()
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Any:
    shape = checks.sizes((normalized_shape,), "normalized_shape")
    result = _native_layer_norm(input, shape, weight, bias, eps, statistics_dtype(input, weight, bias))
    return _with_dtype_of(input, result, weight, bias)


def require_per_channel(input: Array, **vectors: Array | None) -> None:
    for name, vector in vectors.items():
        if vector is not None and vector.shape != input.shape[1:2]:
            raise RuntimeError(
                f"{name} should contain {input.shape[1]} elements, but its shape is {list(vector.shape)}"
            )


def _are_per_channel(input_spec: Spec, *vectors: Spec | None) -> bool:
    channels = input_spec.shape[1:2]
    return input_spec.size > 0 and False not in [vector is None or vector.shape == channels for vector in vectors]


def _batch_norm_layout(result: Spec, operands: Sequence[Layout]) -> Layout:
    """An input that is packed with its channels last stays so, whatever the strides of its dimensions of size 1."""
    given, format = operands[0], formats.channels_last if result.ndim == 4 else formats.channels_last_3d
    if given.shape == result.shape and not given.contiguous and formats.is_in_format(given, format):
        return formats.in_format(result, format)
    return formats.channels_last_if_any(result, operands)


def _batch_norm_gradients(
    grad: Any, residuals: Sequence[Array], input: Array, weight: Array | None
) -> tuple[Array, Array, Array]:
    grad = xp.moveaxis(grad[0] if isinstance(grad, tuple) else grad, 1, -1)
    (mean, scale), axes = residuals, tuple(range(input.ndim - 1))
    standard, count = (xp.moveaxis(input, 1, -1) - mean) * scale, input.size // max(input.shape[1], 1)
    for_weight, for_bias = total(grad * standard, axes), total(grad, axes)
    for_input = affine(scale, weight, None) * (grad - for_bias / count - standard * (for_weight / count))
    return xp.moveaxis(for_input, -1, 1), for_weight, for_bias


def _training_shapes(
    input_spec: Spec,
    running_mean_spec: Spec | None,
    running_var_spec: Spec | None,
    weight_spec: Spec | None,
    bias_spec: Spec | None,
) -> list[Shape] | None:
    if not _are_per_channel(input_spec, running_mean_spec, running_var_spec, weight_spec, bias_spec):
        return None
    channels = input_spec.shape[1:2]
    statistic, running = (1,) * (input_spec.ndim - 1) + channels, [] if running_mean_spec is None else [channels] * 2
    return [input_spec.shape, *running, statistic, statistic]


@op(
    **_TRAITS,
    gradient={("input", "weight", "bias"): _batch_norm_gradients, ("running_mean", "running_var", "momentum"): None},
    residuals=2,
    strides=_batch_norm_layout,
    node="NativeBatchNormBackward0",
    shape=_training_shapes,
    loops=normalization_loops.BATCH_NORM_TRAINING,
)
def _batch_norm_training(
    input: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None,
    bias: Array | None,
    momentum: Scalar,
    eps: float,
    saved_as: dtypes.dtype,
) -> tuple[Array, ...]:
    """The output, then the new running statistics if there are any."""
    require_per_channel(input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    data = xp.moveaxis(input, 1, -1)  # As convolution has it, so that XLA cancels the transposes.
    mean, variance = moments(data, tuple(range(input.ndim - 1)))
    count = math.prod(data.shape[:-1])
    if saved_as is dtypes.bfloat16:  # PyTorch rounds the sum of squares too. That would overflow in float16.
        variance = rounded_to(rounded_to(variance * count, saved_as) / count, saved_as)
    mean, scale = rounded_to(mean, saved_as), rounded_to(rsqrt(variance + eps), saved_as)
    output = xp.moveaxis(affine((data - mean) * scale, weight, bias), -1, 1)
    if running_mean is None or running_var is None:
        return output, mean, scale
    if count:
        running_mean = (1 - momentum) * running_mean + momentum * mean.reshape(-1)
        unbiasing = count / (count - 1) if count > 1 else math.nan
        running_var = (1 - momentum) * running_var + momentum * unbiasing * variance.reshape(-1)
    return output, running_mean, running_var, mean, scale


_WITH_STATISTICS: dict[str, Any] = _TRAITS | {"saves": ("input", "weight", "running_mean", "running_var")}


def _evaluating_shape(
    input_spec: Spec, running_mean_spec: Spec, running_var_spec: Spec, weight_spec: Spec | None, bias_spec: Spec | None
) -> Shape | None:
    is_valid = _are_per_channel(input_spec, running_mean_spec, running_var_spec, weight_spec, bias_spec)
    return input_spec.shape if is_valid else None


@op(
    **_WITH_STATISTICS,
    gradient={("running_mean", "running_var"): None},
    strides=_batch_norm_layout,
    node="NativeBatchNormBackward0",
    shape=_evaluating_shape,
    loops=normalization_loops.BATCH_NORM_EVALUATING,
)
def _batch_norm_evaluating(
    input: Array, running_mean: Array, running_var: Array, weight: Array | None, bias: Array | None, eps: float
) -> Array:
    require_per_channel(input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    standard = (xp.moveaxis(input, 1, -1) - running_mean) * rsqrt(running_var + eps)
    return xp.moveaxis(affine(standard, weight, bias), -1, 1)


def require_statistics(running_mean: Tensor | None, running_var: Tensor | None, training: bool) -> None:
    if (running_mean is None) != (running_var is None):
        raise ValueError("Give both running_mean and running_var, or neither")
    if running_mean is None and not training:
        raise RuntimeError("With training=False, pass running_mean and running_var")


def _require_constant(mean: Tensor, variance: Tensor, training: bool, others: tuple[Tensor | None, ...]) -> None:
    state = this_thread()
    has_tangent = (
        state.transforms and not training and any(map(is_dual, (mean, variance))) and any(map(is_dual, others))
    )
    if has_tangent or ((mean._requires_grad or variance._requires_grad) and state.grad):
        raise RuntimeError("batch_norm has no derivative by running_mean or running_var. Detach them")


def normalized_batch(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float | Tensor,
    eps: float,
) -> Any:
    parameters = (running_mean, running_var, weight, bias)
    if input.ndim < 2 and input.numel() == 0:
        return input.clone()
    checks.wrap_dim(1, input.ndim)
    require_statistics(running_mean, running_var, training)
    if running_mean is not None and running_var is not None:
        _require_constant(running_mean, running_var, training, (input, weight, bias))
    matching = parameters if input._layout.spec.size else ()  # PyTorch lets an empty batch have any dtype.
    if not training:
        return _with_dtype_of(input, _batch_norm_evaluating(input, *parameters, eps), *matching)
    results = _batch_norm_training(input, *parameters, momentum, eps, statistics_dtype(input, *parameters))
    if running_mean is None or running_var is None:
        return _with_dtype_of(input, results, *matching)
    output = _with_dtype_of(input, results[0], *matching)
    for statistic, updated in zip((running_mean, running_var), results[1:], strict=True):
        assign(statistic.data, updated.detach().to(statistic.dtype))
    if output.requires_grad:  # A checkpoint's recomputation ends at the last value saved, and must include the update.
        packed(value_of(running_mean))
    return output


@composite()
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Any:
    if training and math.prod(input.shape[:1] + input.shape[2:]) == 1:
        raise ValueError(
            "Batch statistics need more than 1 value per channel, but the input has shape "
            f"{input.shape}. Use a larger batch, or eval()"
        )
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"batch_norm eps must be positive, but got {eps}")
    return normalized_batch(input, running_mean, running_var, weight, bias, training, momentum, eps)


def _grouped(array: Array, groups: int) -> Array:
    return array.reshape(array.shape[0], groups, math.prod(array.shape[1:]) // groups)


def _affine_by_channel(array: Array, weight: Array | None, bias: Array | None) -> Array:
    return xp.moveaxis(affine(xp.moveaxis(array, 1, -1), weight, bias), -1, 1)


def _group_norm_gradients(
    grad: Array, residuals: Sequence[Array], input: Array, weight: Array | None, groups: int
) -> tuple[Array, Array, Array]:
    (mean, scale), others = residuals, (0, *range(2, input.ndim))
    standard = (_grouped(input, groups) - mean) * scale
    inner = _grouped(_affine_by_channel(grad, weight, None), groups)
    for_input = scale * _through_moments(inner, standard, (2,))
    return for_input.reshape(input.shape), total(grad * standard.reshape(input.shape), others), total(grad, others)


def _group_norm_shapes(
    input_spec: Spec, groups: int, weight_spec: Spec | None, bias_spec: Spec | None
) -> list[Shape] | None:
    shape = input_spec.shape
    is_split = len(shape) > 1 and type(groups) is int and groups > 0 and shape[1] % groups == 0
    if not (is_split and _are_per_channel(input_spec, weight_spec, bias_spec)):
        return None
    return [shape, (shape[0], groups, 1), (shape[0], groups, 1)]


@op(
    **_TRAITS,
    gradient={("input", "weight", "bias"): _group_norm_gradients},
    residuals=2,
    strides=formats.channels_last_if_any,
    shape=_group_norm_shapes,
)
def _native_group_norm(
    input: Array, groups: int, weight: Array | None, bias: Array | None, eps: float, saved_as: dtypes.dtype
) -> tuple[Array, Array, Array]:
    if input.ndim < 2 or groups <= 0 or input.shape[1] % groups:
        raise RuntimeError(
            f"group_norm: an input of shape {list(input.shape)} has no channel dimension "
            f"that splits into {groups} equal groups"
        )
    require_per_channel(input, weight=weight, bias=bias)
    grouped = _grouped(input, groups)
    mean, variance = moments(grouped, (2,))
    scale = rsqrt(variance + eps)
    standard = ((grouped - mean) * scale).reshape(input.shape)
    return _affine_by_channel(standard, weight, bias), rounded_to(mean, saved_as), rounded_to(scale, saved_as)


def normalized_groups(input: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    result = _native_group_norm(input, groups, weight, bias, eps, statistics_dtype(input, weight, bias))
    return _with_dtype_of(input, result, weight, bias)


@composite()
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Any:
    if input.ndim > 1 and input.numel() == input.size(1) == num_groups:
        raise ValueError(
            f"Group statistics need more than one value, but an input of shape {list(input.shape)} "
            f"has one for each of {num_groups} groups"
        )
    return normalized_groups(input, num_groups, weight, bias, eps)
