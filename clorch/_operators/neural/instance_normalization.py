"""Normalization by statistics of one sample: instance, root mean square and local response."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.support.limits import finfo
from clorch._core.tensor.mutation import assign
from clorch._operators.neural import normalization_loops
from clorch._operators.neural.normalization import (
    affine,
    group_norm,
    mean_over,
    normalized_batch,
    require_per_channel,
    require_statistics,
    statistic_shape,
    trailing_axes,
)
from clorch._operators.shapes import checked
from clorch._operators.toolkit import (
    BOOLEAN,
    INTEGRAL,
    Array,
    Promote,
    Tensor,
    checks,
    composite,
    dtypes,
    formats,
    op,
    xp,
)
from clorch._runtime.ir.arrays import rsqrt
from clorch._runtime.ir.layout import Shape, Spec

__all__ = ["instance_norm", "local_response_norm", "rms_norm"]


def normalized_instances(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Any:
    if not use_input_stats:
        return normalized_batch(input, running_mean, running_var, weight, bias, False, momentum, eps).contiguous()
    require_statistics(running_mean, running_var, True)
    if input.numel() == 0:
        return group_norm(input, max(input.size(1), 1), weight, bias, eps).contiguous()
    # Each sample's channels become channels of their own, in a batch of one.
    samples, channels = input.size(0), input.size(1)
    require_per_channel(input, running_mean=running_mean, running_var=running_var, weight=weight, bias=bias)
    means, variances, weights, biases = (
        None if each is None else each.repeat(samples) for each in (running_mean, running_var, weight, bias)
    )
    instances = input.reshape(1, samples * channels, -1)
    output = normalized_batch(instances, means, variances, weights, biases, True, momentum, eps)
    for statistic, updated in ((running_mean, means), (running_var, variances)):
        if statistic is not None and updated is not None:
            assign(statistic.data, updated.detach().view(samples, channels).mean(0))
    return output.contiguous().view(input.shape)


@composite()
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    if use_input_stats and math.prod(input.shape[2:]) == 1:
        raise ValueError(
            f"Instance statistics need two or more spatial elements, but the input has shape {input.shape}"
        )
    return normalized_instances(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


def _rms_norm_gradients(
    grad: Array, residuals: Sequence[Array], input: Array, weight: Array | None, shape: Sequence[int]
) -> tuple[Array, Array]:
    (scale,), axes = residuals, trailing_axes(input, shape)
    standard, inner = input * scale, affine(grad, weight, None)
    return scale * (inner - standard * mean_over(inner * standard, axes)), grad * standard


@checked
def _rms_norm_shapes(input_spec: Spec, shape: Shape, weight_spec: Spec | None) -> list[Shape]:
    return [input_spec.shape, statistic_shape(input_spec, shape, weight_spec)]


@op(
    promote=Promote.COMMON,
    portable=True,
    refuses=(BOOLEAN, INTEGRAL),
    gradient={("input", "weight"): _rms_norm_gradients},
    residuals=1,
    strides=formats.channels_last_if_any,
    saves=("input", "weight"),
    shape=_rms_norm_shapes,
    loops=normalization_loops.RMS_NORM,
)
def _rms_norm(input: Array, shape: Sequence[int], weight: Array | None, eps: float) -> tuple[Array, Array]:
    scale = rsqrt(mean_over(input * input, trailing_axes(input, shape, weight)) + eps)
    return affine(input * scale, weight, None), scale


@composite()
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Any:
    shape = checks.sizes((normalized_shape,), "normalized_shape")
    if input.ndim < len(shape) and (weight is None or weight.shape == shape):
        raise ValueError(f"Expected an input of at least {len(shape)} dimensions, but got {input.ndim}")
    if not (input.is_floating_point() or input.is_complex()):
        raise NotImplementedError(f'"rms_norm" not implemented for {input.dtype}')
    eps = finfo(dtypes.widened(input.dtype)).eps if eps is None else eps
    return _rms_norm(input, shape, weight, eps).to(input.dtype)


@op(promote=Promote.COMMON, portable=True, linear=True)
def _mean_of_neighbours(input: Array, size: int) -> Array:
    """The mean of `size` channels around each, with zeros beyond the ends."""
    padded = xp.pad(input, [(0, 0), (size // 2, (size - 1) // 2)] + [(0, 0)] * (input.ndim - 2))
    total = sum(padded[:, start : start + input.shape[1]] for start in range(size))
    return total // size if np.issubdtype(input.dtype, np.integer) else total / size


@composite()
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Any:
    if input.ndim < 3:
        raise ValueError(f"Expected an input of at least 3 dimensions, but got {input.ndim}")
    if input.numel() == 0:
        return input
    if size < 1:
        raise RuntimeError(f"size must be positive, but got {size}")
    return input / (_mean_of_neighbours(input * input, size) * alpha + k) ** beta
