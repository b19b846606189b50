"""The norms under their top-level signatures, and the `native_` forms, which also return their statistics.

`cudnn_enabled` only chooses between PyTorch's kernels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.dispatch.define import overridable
from clorch._operators.neural.instance_normalization import normalized_instances, rms_norm
from clorch._operators.neural.normalization import moments, normalized_batch, normalized_groups, statistics_dtype
from clorch._operators.toolkit import OUT, Array, Tensor, composite, dtypes, op, xp
from clorch._runtime.ir.arrays import rsqrt
from clorch.nn import functional as F
from clorch.nn.utils.weight_norm import _weight_norm, norm_except_dim

__all__ = [
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_no_training",
    "_weight_norm",
    "batch_norm",
    "batch_norm_update_stats",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "native_batch_norm",
    "native_group_norm",
    "native_layer_norm",
    "norm_except_dim",
    "rms_norm",
]


@composite()
def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Any:
    return normalized_batch(input, running_mean, running_var, weight, bias, training, momentum, eps)


@composite()
def batch_norm_update_stats(
    input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, momentum: float
) -> Any:
    """Moves the running statistics, and gives the batch's mean and biased variance."""
    if not input.numel():
        raise RuntimeError(f"batch_norm_update_stats: the input is empty, with shape {list(input.shape)}")
    normalized_batch(input.detach(), running_mean, running_var, None, None, True, momentum, 1.0)
    channels = input.detach().to(dtypes.widened(input.dtype)).transpose(0, 1).flatten(1)
    dtype = statistics_dtype(input, running_mean)
    return channels.mean(1).to(dtype), channels.var(1, correction=0).to(dtype)


@composite()
def instance_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Any:
    return normalized_instances(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


@overridable
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    return F.layer_norm(input, normalized_shape, weight, bias, eps)


@composite()
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Any:
    return normalized_groups(input, num_groups, weight, bias, eps)


@op(portable=True)
def _mean_and_scale(input: Array, axes: tuple[int, ...], eps: float) -> tuple[Array, Array]:
    mean, variance = moments(input, axes)
    return mean if input.size else xp.zeros_like(mean), rsqrt(variance + eps)


def _statistics(input: Tensor, axes: Sequence[int], eps: float, *parameters: Tensor | None) -> list[Any]:
    """The mean and the reciprocal standard deviation."""
    wide, dtype = dtypes.widened(input.dtype), statistics_dtype(input, *parameters)
    return [each.to(dtype) for each in _mean_and_scale(input.to(wide), tuple(axes), eps)]


@composite()
def native_layer_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Any:
    output = F.layer_norm(input, normalized_shape, weight, bias, eps)
    axes = range(input.ndim - len(normalized_shape), input.ndim)
    return output, *_statistics(input.detach(), axes, eps, weight, bias)


@composite()
def native_group_norm(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, N: int, C: int, HxW: int, group: int, eps: float
) -> Any:
    # All three results have gradients, which are added before they are rounded to a half type.
    wide = input.to(dtypes.widened(input.dtype))
    scales, shifts = (
        each.to(wide.dtype) if each is not None and each.dtype is input.dtype else each for each in (weight, bias)
    )
    output = normalized_groups(wide, group, scales, shifts, eps).to(input.dtype)
    statistics = _statistics(wide.reshape(N, group, C // group * HxW), (2,), eps)
    return output, *(each.squeeze(2).to(statistics_dtype(input, weight, bias)) for each in statistics)


@composite(OUT)
def native_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    output = normalized_batch(input, running_mean, running_var, weight, bias, training, momentum, eps)
    statistics = _statistics(input.detach(), (0, *range(2, input.ndim)), eps, weight, bias, running_mean)
    return output, *(each.reshape(-1) if training else each.new_empty(0) for each in statistics)


def _native_batch_norm_legit(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, *args: Any, **kwargs: Any
) -> Any:
    """`native_batch_norm`, but the running statistics may be left out."""
    statistics = (None, None) if len(args) + len(kwargs.keys() - {"out"}) == 3 else ()
    return native_batch_norm(input, weight, bias, *statistics, *args, **kwargs)


def _native_batch_norm_legit_no_training(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> Any:
    return native_batch_norm(input, weight, bias, running_mean, running_var, False, momentum, eps)


def _batch_norm_with_update(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> Any:
    """The last result is cuDNN's workspace, which is empty without cuDNN."""
    results = native_batch_norm(input, weight, bias, running_mean, running_var, True, momentum, eps)
    return *results, input.new_empty(0, dtype=dtypes.uint8)
