"""The collectives that move tensors between ranks. They travel as bytes, so every dtype keeps its bits."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch._runtime.record import segment
from clorch.distributed import _programs
from clorch.distributed._arguments import (
    described,
    described_parts,
    require_list,
    require_on_root_only,
    require_parts,
    require_same_type,
    require_whole,
)
from clorch.distributed._groups import ProcessGroup, _seconds, joined
from clorch.distributed._meeting import Meeting, as_bytes, flat, store
from clorch.distributed._work import Work, delivered, handle

__all__ = [
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_single",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "broadcast",
    "gather",
    "monitored_barrier",
    "scatter",
]


def _store_each(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        store(target, source[: target.nbytes])


def padded(data: Tensor, nbytes: int) -> Tensor:
    return data if len(data) == nbytes else cat([data, data.new_zeros(nbytes - len(data))])


def broadcast_together(group: ProcessGroup, purpose: str, tensors: Sequence[Tensor], root: int) -> None:
    """Broadcast tensors that share a device, in one collective."""
    sizes = [tensor.nbytes for tensor in tensors]
    data = cat([as_bytes(tensor) for tensor in tensors]) if group.rank() == root else None
    received = group._meet(purpose, tensors[0].device).broadcast(data, sum(sizes))
    if data is None:
        _store_each(tensors, received.split(sizes))


def broadcast(
    tensor: Tensor, src: int | None = None, group: Any = None, async_op: bool = False, group_src: int | None = None
) -> Work | None:
    """Give every rank's `tensor` the contents that it has on `src`."""
    if not (group := joined(group, "broadcast")):
        return None
    root = group._rank_of("src", src, group_src)
    broadcast_together(group, f"broadcast from {root} of {described(tensor)}", [tensor], root)
    return handle(async_op, tensor)


def _gathered(group: ProcessGroup, caller: str, tensor: Tensor) -> list[Tensor]:
    return group._meet(f"{caller} of {described(tensor)}", tensor.device).rows(_programs.all_gather, as_bytes(tensor))


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False) -> Work | None:
    """Write the tensor of rank `i` to `tensor_list[i]` on every rank. Their sizes may differ."""
    if not (group := joined(group, "all_gather")):
        return None
    require_parts(tensor_list, tensor, group.size(), "tensor_list", only=group.rank())
    meeting = group._meet(f"all_gather of {described_parts(tensor_list)}", tensor.device)
    data = padded(as_bytes(tensor), max(part.nbytes for part in tensor_list))
    _store_each(tensor_list, meeting.rows(_programs.all_gather, data))
    return handle(async_op, *tensor_list)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Work | None:
    """Write all ranks' inputs to the output, one after another."""
    if not (group := joined(group, "all_gather_into_tensor")):
        return None
    require_whole(output_tensor, input_tensor, group.size())
    meeting = group._meet(f"all_gather of {described(input_tensor)}", input_tensor.device, waits=False)
    return delivered(
        async_op, output_tensor, meeting.start_for(output_tensor, _programs.all_gather, flat(input_tensor))
    )


all_gather_single = all_gather_into_tensor


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Write the tensor of rank `i` to `gather_list[i]` on `dst`."""
    if not (group := joined(group, "gather")):
        return None
    root = group._rank_of("dst", dst, group_dst, default=0)
    require_on_root_only(gather_list, group.rank() == root, "gather_list")
    if gather_list:
        require_parts(gather_list, tensor, group.size(), "gather_list")
    parts = _gathered(group, f"gather to {root}", tensor)
    if gather_list:
        _store_each(gather_list, parts)
    return handle(async_op, *(gather_list or ()))


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Write `scatter_list[i]` of `src` to the tensor of rank `i`."""
    if not (group := joined(group, "scatter")):
        return None
    root = group._rank_of("src", src, group_src, default=0)
    require_on_root_only(scatter_list, group.rank() == root, "scatter_list")
    if scatter_list:
        require_parts(scatter_list, tensor, group.size(), "scatter_list")
    meeting = group._meet(f"scatter from {root} of {described(tensor)}", tensor.device)
    if tensor.numel():
        data = cat([*map(as_bytes, scatter_list)]) if scatter_list else meeting.zeros(tensor.nbytes * group.size())
        store(tensor, meeting.run(_programs.reduce_scatter, data, tensor.nbytes, "SUM"))
    return handle(async_op, tensor)


def _exchange(group: ProcessGroup, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> None:
    own, like = group.rank(), inputs[0]
    # Each transfer is counted once by its sender and once by its receiver, so the checksums cancel if they agree.
    checksum = sum(zlib.crc32(f"{own} {peer} {part.nbytes}".encode()) for peer, part in enumerate(inputs))
    checksum -= sum(zlib.crc32(f"{peer} {own} {part.nbytes}".encode()) for peer, part in enumerate(outputs))
    meeting = group._meet(f"all_to_all of {like.dtype}", like.device, [max(part.nbytes for part in inputs), checksum])
    sizes, checksums = zip(*meeting.details, strict=True)
    if sum(checksums):
        raise RuntimeError("all_to_all: the sizes that the ranks send are not those that they expect to receive")
    data = cat([padded(as_bytes(part), max(sizes)) for part in inputs])
    _store_each(outputs, meeting.rows(_programs.all_to_all, data))


def all_to_all(
    output_tensor_list: list[Tensor], input_tensor_list: list[Tensor], group: Any = None, async_op: bool = False
) -> Work | None:
    """Write input `j` of rank `i` to output `i` of rank `j`."""
    if not (group := joined(group, "all_to_all")):
        return None
    like: Any = next(iter(input_tensor_list), None)
    require_list(input_tensor_list, like, group.size(), "input_tensor_list")
    require_list(output_tensor_list, like, group.size(), "output_tensor_list")
    _exchange(group, output_tensor_list, input_tensor_list)
    return handle(async_op, *output_tensor_list)


def _split(tensor: Tensor, sizes: Sequence[int] | None, count: int) -> Sequence[Tensor]:
    if not sizes and len(tensor) % count:
        raise RuntimeError(f"{len(tensor)} rows cannot be shared equally by {count} ranks. Give the split sizes")
    if sizes and len(sizes) != count:
        raise RuntimeError(f"There are {len(sizes)} split sizes for a group of {count} ranks")
    return list(tensor.detach().split(list(sizes or [len(tensor) // count] * count)))


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Work | None:
    """`all_to_all` of the parts of two tensors along their first dimension."""
    if not (group := joined(group, "all_to_all_single")):
        return None
    require_same_type(output, input)
    _exchange(group, _split(output, output_split_sizes, group.size()), _split(input, input_split_sizes, group.size()))
    return handle(async_op, output)


def barrier(
    group: Any = None, async_op: bool = False, device_ids: list[int] | None = None, timeout: timedelta | None = None
) -> Work | None:
    """Finish this rank's pending work, and wait for all ranks."""
    if not (group := joined(group, "barrier")):
        return None
    segment.synchronize()
    Meeting(group._ranks, _seconds(timeout, group._seconds), "barrier", group=group._label)
    return handle(async_op)


def monitored_barrier(group: Any = None, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
    """`barrier`, whose error names all the ranks that were late, as `wait_all_ranks` asks."""
    barrier(group, timeout=timeout)
