"""`torch.distributed.nn`: collectives that return their result, and carry gradients back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch import distributed
from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat, stack
from clorch.autograd import Function
from clorch.distributed import ReduceOp
from clorch.distributed._functional_collectives import all_to_all_single


class _AllReduce(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Any, op: Any, group: Any) -> Any:
        ctx.way_back = op, group
        result = tensor.contiguous().clone()
        distributed.all_reduce(result, op, group)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return _AllReduce.apply(*grads, *ctx.way_back), None, None


class _AllGather(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Any, group: Any) -> Any:
        ctx.group = group
        parts = [tensor.new_empty(tensor.shape) for _ in range(distributed.get_world_size(group))]
        distributed.all_gather(parts, tensor.contiguous(), group)
        return tuple(parts)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return all_to_all_single(stack(grads), None, None, ctx.group).sum(0), None


class _Broadcast(Function):
    @staticmethod
    def forward(ctx: Any, tensor: Any, src: int, group: Any) -> Any:
        ctx.src, ctx.group = src, group
        result = tensor.clone()
        distributed.broadcast(result, src, group)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        total = all_reduce(grads[0], group=ctx.group)
        return total if distributed.get_rank() == ctx.src else total.new_zeros(total.shape), None, None


def all_reduce(tensor: Tensor, op: Any = ReduceOp.SUM, group: Any = None) -> Any:
    return _AllReduce.apply(tensor, op, group)


def all_gather(tensor: Tensor, group: Any = None) -> Any:
    return _AllGather.apply(tensor, group)


def broadcast(tensor: Tensor, src: int, group: Any = None) -> Any:
    return _Broadcast.apply(tensor, src, group)


def _process_group(group: Any, tag: str) -> Any:
    if tag:
        raise NotImplementedError("clorch does not find groups by tag. Pass the group itself")
    return group.get_group() if hasattr(group, "get_group") else group


def all_gather_tensor(self: Tensor, gather_dim: int, group: Any, tag: str = "") -> Tensor:
    """`group` is a process group, or a mesh of one dimension."""
    return cat(all_gather(self, _process_group(group, tag)), gather_dim)


def permute_tensor(self: Tensor, src_dst: Sequence[int], group: Any, tag: str = "") -> Any:
    """Rank `i` sends its tensor to rank `src_dst[i]`."""
    group = _process_group(group, tag)
    own, ranks = distributed.get_rank(group), range(distributed.get_world_size(group))
    sent = [len(self) * (rank == src_dst[own]) for rank in ranks]
    return all_to_all_single(self, [len(self) * (src_dst[rank] == own) for rank in ranks], sent, group)
