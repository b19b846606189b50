"""Batch normalization over the batches of all ranks."""

from __future__ import annotations

from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.inspection import promote_types
from clorch._operators.joining import cat
from clorch._operators.statistics import var_mean
from clorch._runtime.ir import dtypes
from clorch.autograd import Function
from clorch.autograd.grad_mode import no_grad
from clorch.distributed._groups import ProcessGroup
from clorch.distributed._meeting import flat


class _SumOverRanks(Function):
    @staticmethod
    def forward(ctx: Any, vector: Tensor, group: ProcessGroup) -> Tensor:
        ctx.group = group
        meeting = group._meet(f"SyncBatchNorm of {len(vector) // 2} channels", vector.device)
        return meeting.all_reduce(flat(vector), "SUM")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return _SumOverRanks.apply(grad, ctx.group), None


def synced_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: Any,
    eps: float,
    group: ProcessGroup,
) -> Tensor:
    channels, dims = input.shape[1], [0, *range(2, input.ndim)]
    for name, tensor in (("running_mean", running_mean), ("weight", weight)):
        if tensor is not None and len(tensor) != channels:
            raise RuntimeError(f"The input has {channels} channels, but {name} has {len(tensor)}")
    x = input.to(promote_types(input.dtype, dtypes.float32))
    own_count, by_channel = x.numel() // channels, (channels, *[1] * (input.ndim - 2))
    own_variance, own_mean = var_mean(x, dims, correction=0) if own_count else [x.sum(dims)] * 2
    # Raw moments add up over ranks. In float64 they keep the variance of data that lies far from zero.
    own_mean = own_mean.double()
    moments = cat([own_mean, own_variance + own_mean.square(), own_mean.new_ones(1)]) * own_count
    total, squares, count = _SumOverRanks.apply(moments, group).split([channels, channels, 1])
    mean = total / count
    variance = (squares / count - mean.square()).clamp(min=0)
    if running_mean is not None and running_var is not None:
        with no_grad():
            running_mean.add_(momentum * (mean - running_mean))
            running_var.add_(momentum * (variance * count / (count - 1) - running_var))
    scale = (variance + eps).rsqrt().to(x.dtype)
    output = (x - mean.to(x.dtype).view(by_channel)) * (scale if weight is None else scale * weight).view(by_channel)
    result: Tensor = (output if bias is None else output + bias.view(by_channel)).to(input.dtype)
    return result
