"""Private names of `torch.distributed`."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from clorch.distributed import _groups
from clorch.distributed._movements import broadcast
from clorch.nn.modules.module import Module


def _get_default_group() -> _groups.ProcessGroup:
    return _groups.resolved(None)


def _rank_not_in_group(group: Any) -> bool:
    return bool(group == _groups.GroupMember.NON_GROUP_MEMBER)


def _sync_module_states(
    module: Module,
    process_group: _groups.ProcessGroup,
    broadcast_bucket_size: int,
    src: int,
    params_and_buffers_to_ignore: Container[str],
    broadcast_buffers: bool = True,
) -> None:
    """`broadcast_bucket_size` is a speed hint."""
    for name, tensor in (*module.named_parameters(), *(module.named_buffers() if broadcast_buffers else ())):
        if name not in params_and_buffers_to_ignore:
            broadcast(tensor.detach(), group=process_group, group_src=src)
