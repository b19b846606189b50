"""The collectives on Python objects. They use pickle, so every rank must be trusted."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host, wrap
from clorch._operators.construction import tensor
from clorch._runtime.memory.value import from_host
from clorch.distributed import _programs
from clorch.distributed._arguments import require_on_root_only
from clorch.distributed._groups import ProcessGroup, joined
from clorch.distributed._point_to_point import recv, send

__all__ = [
    "all_gather_object",
    "broadcast_object_list",
    "gather_object",
    "recv_object_list",
    "scatter_object_list",
    "send_object_list",
]

_SMALLEST_MESSAGE = 1024


def _room_for(nbytes: int) -> int:
    """Each size is a program to compile, so sizes are powers of two. Pickle ignores the padding."""
    return max(_SMALLEST_MESSAGE, 1 << (nbytes - 1).bit_length())


def _tensor(data: bytes, nbytes: int) -> Tensor:
    return wrap(from_host(np.frombuffer(data.ljust(nbytes), np.uint8)))


def _loaded(data: Tensor) -> Any:
    return pickle.loads(on_host(data).tobytes())


def _fill(target: list[Any], objects: list[Any]) -> None:
    if len(target) != len(objects):
        raise ValueError(f"The list has room for {len(target)} objects, but {len(objects)} arrived")
    target[:] = objects


def _gathered(group: ProcessGroup, purpose: str, obj: Any) -> list[Tensor]:
    data = pickle.dumps(obj)
    meeting = group._meet(purpose, detail=_room_for(len(data)))
    return meeting.rows(_programs.all_gather, _tensor(data, max(meeting.details)))


def gathered_objects(group: ProcessGroup, purpose: str, obj: Any) -> list[Any]:
    return [*map(_loaded, _gathered(group, purpose, obj))]


def _from_root(group: ProcessGroup, caller: str, obj: Any, root: int) -> Any:
    data = pickle.dumps(obj) if group.rank() == root else b""
    meeting = group._meet(f"{caller} from {root}", detail=_room_for(len(data)))
    nbytes = meeting.details[root]
    return _loaded(meeting.broadcast(_tensor(data, nbytes) if data else None, nbytes))


def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    if group := joined(group, "all_gather_object"):
        _fill(object_list, gathered_objects(group, "all_gather_object", obj))


def gather_object(
    obj: Any,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Any = None,
    group_dst: int | None = None,
) -> None:
    if group := joined(group, "gather_object"):
        root = group._rank_of("dst", dst, group_dst, default=0)
        require_on_root_only(object_gather_list, group.rank() == root, "object_gather_list")
        parts = _gathered(group, f"gather_object to {root}", obj)
        if object_gather_list:
            _fill(object_gather_list, [*map(_loaded, parts)])


def broadcast_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, device: Any = None, group_src: int | None = None
) -> None:
    if group := joined(group, "broadcast_object_list"):
        root = group._rank_of("src", src, group_src, default=0)
        objects = _from_root(group, "broadcast_object_list", list(object_list), root)
        if group.rank() != root:
            _fill(object_list, objects)


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int | None = None,
    group: Any = None,
    group_src: int | None = None,
) -> None:
    """Put object `i` of `src` first in the output list of rank `i`."""
    if group := joined(group, "scatter_object_list"):
        root, objects = group._rank_of("src", src, group_src, default=0), scatter_object_input_list or []
        if not scatter_object_output_list or (group.rank() == root and len(objects) != group.size()):
            raise ValueError("scatter_object_list needs room for one object, and on the source one for each rank")
        parts = [*map(pickle.dumps, objects)] if group.rank() == root else None
        scatter_object_output_list[0] = pickle.loads(
            _from_root(group, "scatter_object_list", parts, root)[group.rank()]
        )


def send_object_list(
    object_list: list[Any],
    dst: int | None = None,
    group: Any = None,
    device: Any = None,
    group_dst: int | None = None,
    use_batch: bool = False,
) -> None:
    data = pickle.dumps(list(object_list))
    nbytes = _room_for(len(data))
    send(tensor(nbytes, device="cpu"), dst, group, group_dst=group_dst)
    send(_tensor(data, nbytes), dst, group, group_dst=group_dst)


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Any = None,
    device: Any = None,
    group_src: int | None = None,
    use_batch: bool = False,
) -> int:
    nbytes = tensor(0, device="cpu")
    sender = recv(nbytes, src, group, group_src=group_src)
    if sender >= 0:
        data = _tensor(b"", int(nbytes))
        recv(data, sender, group)
        _fill(object_list, _loaded(data))
    return sender
