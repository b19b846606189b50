"""Messages between two ranks. They move in rounds, each a collective of the pair in which either side may send."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch.distributed._arguments import require_tensor
from clorch.distributed._groups import ProcessGroup, _seconds, get_rank, joined
from clorch.distributed._meeting import Meeting, as_bytes, first_caller, store
from clorch.distributed._work import Work

__all__ = ["P2POp", "batch_isend_irecv", "irecv", "isend", "recv", "send"]

_PURPOSE = "send or recv"

_waiting: list[_Transfer] = []
# Messages that came before their receive was posted: the sender, the label and the bytes.
_arrived: list[tuple[int, list[int], Tensor]] = []


class _Transfer(Work):
    """A posted send or receive. Nothing moves until one of this rank's transfers is waited for."""

    def __init__(self, tensor: Tensor, group: ProcessGroup, peer: int | None, tag: int, is_send: bool) -> None:
        require_tensor(tensor)
        if peer == group.rank():
            raise ValueError(f"Rank {get_rank()} cannot exchange messages with itself")
        super().__init__([tensor])
        self.tensor, self.seconds, self.allows_nccl = tensor, group._seconds, group._allows_nccl
        # The ranks that it may be exchanged with, and then the one that it was.
        self.peers = [each for each in group._ranks if each != get_rank()] if peer is None else [group._ranks[peer]]
        self.label = [tag, group._label]
        self.data: Any = as_bytes(tensor) if is_send else None
        _waiting.append(self)

    def is_completed(self) -> bool:
        return self.wait()  # Otherwise a loop that polls would never end.

    def source_rank(self) -> int:
        self.wait()
        return self.peers[0]

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = _seconds(timeout, self.seconds)
        _deliver()
        while self in _waiting:
            # All ranks take their pairs in one order, so a ring of transfers cannot deadlock.
            named = sorted({transfer.peers[0] for transfer in _waiting if len(transfer.peers) == 1})
            for peer in named or [first_caller(self.peers, seconds, _PURPOSE)]:
                _round(peer, seconds)
        return True


def _round(peer: int, seconds: float) -> None:
    posted = [transfer for transfer in _waiting if peer in transfer.peers]
    sends = [transfer for transfer in posted if transfer.data is not None]
    pair, device = sorted([get_rank(), peer]), posted[0].tensor.device
    offer = [sends[0].label, sends[0].tensor.nbytes] if sends else None
    meeting = Meeting(pair, seconds, _PURPOSE, device, offer, allows_nccl=posted[0].allows_nccl)
    if not any(meeting.details):
        raise RuntimeError(f"Ranks {pair} are each waiting to receive from the other, and neither has sent anything")
    for sender, offered in zip(pair, meeting.details, strict=True):
        if offered and sender == peer:
            _arrived.append((peer, offered[0], meeting.broadcast(None, offered[1])))
        elif offered:
            meeting.broadcast(sends[0].data.to(device), offered[1])
            _waiting.remove(sends[0])
    _deliver()


def _deliver() -> None:
    for transfer in [transfer for transfer in _waiting if transfer.data is None]:
        for index, (sender, label, data) in enumerate(_arrived):
            if sender in transfer.peers and label == transfer.label:
                _waiting.remove(transfer)
                transfer.peers = [sender]
                if len(data) != transfer.tensor.nbytes:
                    raise RuntimeError(f"Rank {sender} sent {len(data)} bytes, not {transfer.tensor.nbytes}")
                store(transfer.tensor, _arrived.pop(index)[2].to(transfer.tensor.device))
                break


def isend(tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None) -> Any:
    """Post a send of the tensor's present contents."""
    group = joined(group, "isend")
    return group and _Transfer(tensor, group, group._rank_of("dst", dst, group_dst), tag, is_send=True)


def irecv(tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None) -> Any:
    """Post a receive. Without a sender, it takes the message of whichever rank sends first."""
    if not (group := joined(group, "irecv")):
        return None
    if src is not None or group_src is not None:
        return _Transfer(tensor, group, group._rank_of("src", src, group_src), tag, is_send=False)
    if group.size() == 1:
        raise ValueError("A group of one has no rank to receive from")
    return _Transfer(tensor, group, None, tag, is_send=False)


def send(tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None) -> None:
    if transfer := isend(tensor, dst, group, tag, group_dst):
        transfer.wait()


def recv(tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None) -> int:
    """Wait for a message, and return its sender."""
    transfer = irecv(tensor, src, group, tag, group_src)
    return int(transfer.source_rank()) if transfer else -1


@dataclasses.dataclass
class P2POp:
    """The arguments of an `isend` or an `irecv`."""

    op: Callable[..., Any]
    tensor: Tensor
    peer: int | None = None
    group: Any = None
    tag: int = 0
    group_peer: int | None = None

    def __post_init__(self) -> None:
        if self.op not in (isend, irecv):
            raise ValueError("The `op` of a P2POp is isend or irecv")


def batch_isend_irecv(p2p_op_list: list[P2POp]) -> list[Work]:
    return [each.op(each.tensor, each.peer, each.group, each.tag, each.group_peer) for each in p2p_op_list]
