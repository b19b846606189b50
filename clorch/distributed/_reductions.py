"""The collectives that combine the ranks' tensors."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch.distributed import _programs
from clorch.distributed._arguments import described, described_parts, require_parts, require_whole
from clorch.distributed._groups import ProcessGroup, joined
from clorch.distributed._meeting import flat, store
from clorch.distributed._work import Work, delivered, handle

__all__ = ["ReduceOp", "all_reduce", "reduce", "reduce_scatter", "reduce_scatter_single", "reduce_scatter_tensor"]


class ReduceOp(enum.Enum):
    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR, PREMUL_SUM = range(9)

    def __call__(self, factor: float | Tensor) -> _ScaledSum:
        """`ReduceOp.PREMUL_SUM(factor)` multiplies this rank's tensor before the sum."""
        if self is not ReduceOp.PREMUL_SUM:
            raise RuntimeError(f"Only PREMUL_SUM takes a factor, not {self.name}")
        return _ScaledSum(factor)


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # In PyTorch, the class of the members.


@dataclasses.dataclass
class _ScaledSum:
    factor: float | Tensor


def _operand(tensor: Tensor, op: Any) -> tuple[Tensor, str]:
    """The vector to send, and the name of the reduction."""
    if isinstance(op, _ScaledSum):
        return (flat(tensor) * op.factor).detach().to(tensor.dtype), "SUM"
    if not isinstance(op, ReduceOp) or op is ReduceOp.PREMUL_SUM:
        raise TypeError(f"op must be a ReduceOp, and PREMUL_SUM needs its factor, but got {op!r}")
    if tensor.is_complex() and op not in (ReduceOp.SUM, ReduceOp.AVG):
        raise ValueError(f"Complex tensors can be summed or averaged, but have no {op}")
    if tensor.is_floating_point() and op in (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR):
        raise RuntimeError(f"{op} is for integers and booleans, not {tensor.dtype}")
    return flat(tensor), op.name


def _reduced(group: ProcessGroup, caller: str, tensor: Tensor, op: Any) -> Tensor:
    contents = described(tensor)
    vector, name = _operand(tensor, op)
    meeting = group._meet(f"{caller} ({name}) of {contents}", tensor.device, waits=False)
    return meeting.start_for(tensor, _programs.all_reduce, vector, name)


def all_reduce(tensor: Tensor, op: Any = ReduceOp.SUM, group: Any = None, async_op: bool = False) -> Work | None:
    """Replace `tensor` with the combination of all ranks' tensors, which has the same bits everywhere."""
    if not (group := joined(group, "all_reduce")):
        return None
    return delivered(async_op, tensor, _reduced(group, "all_reduce", tensor, op))


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: Any = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """As `all_reduce`, but only the tensor of `dst` changes."""
    if not (group := joined(group, "reduce")):
        return None
    root = group._rank_of("dst", dst, group_dst)
    result = _reduced(group, f"reduce to {root}", tensor, op)
    delivered(False, tensor if group.rank() == root else result, result)
    return handle(async_op, tensor)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: Any = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Combine the ranks' inputs, and give each rank one equal part of the result."""
    if not (group := joined(group, "reduce_scatter_tensor")):
        return None
    require_whole(input, output, group.size())
    vector, name = _operand(input, op)
    meeting = group._meet(f"reduce_scatter ({name}) of {described(input)}", input.device, waits=False)
    return delivered(async_op, output, meeting.start_for(output, _programs.reduce_scatter, vector, name))


reduce_scatter_single = reduce_scatter_tensor


def reduce_scatter(
    output: Tensor, input_list: list[Tensor], op: Any = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> Work | None:
    """Give rank `i` the combination of all ranks' `input_list[i]`. The parts' sizes may differ."""
    if not (group := joined(group, "reduce_scatter")):
        return None
    require_parts(input_list, output, group.size(), "input_list", only=group.rank())
    sizes, whole = [part.numel() for part in input_list], cat([flat(part) for part in input_list])
    if len(set(sizes)) == 1:
        return reduce_scatter_tensor(output, whole, op, group, async_op)
    vector, name = _operand(whole, op)
    meeting = group._meet(f"reduce_scatter ({name}) of {described_parts(input_list)}", output.device)
    store(output, meeting.all_reduce(vector, name).split(sizes)[group.rank()])
    return handle(async_op, output)
