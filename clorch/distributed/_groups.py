"""Process groups: the default one, and subsets of it."""

from __future__ import annotations

import collections
import os
import warnings
import zlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, ClassVar

from clorch._core.support.renamed import names_that_left
from clorch._runtime.ir import devices
from clorch.distributed._meeting import Meeting

__all__ = [
    "Backend",
    "GroupMember",
    "ProcessGroup",
    "default_pg_timeout",
    "destroy_process_group",
    "get_backend",
    "get_default_backend_for_device",
    "get_global_rank",
    "get_group_rank",
    "get_node_local_rank",
    "get_process_group_ranks",
    "get_rank",
    "get_world_size",
    "group",
    "is_available",
    "is_backend_available",
    "is_gloo_available",
    "is_initialized",
    "is_mpi_available",
    "is_nccl_available",
    "is_torchelastic_launched",
    "new_group",
    "new_subgroups",
    "new_subgroups_by_enumeration",
]

default_pg_timeout = timedelta(minutes=30)

# How many groups each list of ranks has formed. Its members all count alike.
_formed: collections.Counter[tuple[int, ...]] = collections.Counter()


class Backend(str):
    """A backend's name. CPU tensors travel by gloo whichever is named."""

    GLOO, NCCL, MPI = "gloo", "nccl", "mpi"
    default_device_backend_map: ClassVar = {"cpu": GLOO, "cuda": NCCL}

    def __new__(cls, name: str) -> Any:
        if not isinstance(name, str):
            raise ValueError(f"A backend's name is a string, not {name!r}")
        return name.lower()


class ProcessGroup:
    """Some ranks, this one among them, that call collectives together."""

    def __init__(self, ranks: Sequence[int], own: int, backend: str, seconds: float, description: str) -> None:
        self._ranks, self._own, self._backend, self._seconds = list(ranks), own, backend, seconds
        self.group_desc, self._allows_nccl = description, "nccl" in backend
        _formed[tuple(ranks)] += 1
        self._label = zlib.crc32(repr((self._ranks, _formed[tuple(ranks)])).encode())

    def rank(self) -> int:
        return self._ranks.index(self._own)

    def size(self) -> int:
        return len(self._ranks)

    def name(self) -> str:
        return self._backend

    def _meet(
        self, purpose: str, device: devices.device = devices.CPU, detail: Any = None, waits: bool = True
    ) -> Meeting:
        return Meeting(self._ranks, self._seconds, purpose, device, detail, self._label, self._allows_nccl, waits)

    def _rank_of(self, name: str, global_rank: int | None, group_rank: int | None, default: int | None = None) -> int:
        """The rank in this group that the arguments `name` and `group_name` stand for."""
        if global_rank is not None and group_rank is not None:
            raise ValueError(f"Give `{name}` or `group_{name}`, not both")
        if group_rank is not None:
            get_global_rank(self, group_rank)
            return group_rank
        global_rank = default if global_rank is None else global_rank
        if global_rank is None:
            raise ValueError(f"Give either `{name}` or `group_{name}`")
        return get_group_rank(self, global_rank)


class GroupMember:
    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100


group = GroupMember
_live: set[ProcessGroup] = set()


def resolved(group: Any) -> ProcessGroup:
    if GroupMember.WORLD is None:
        raise ValueError("There is no default process group yet. Call init_process_group first")
    if group is not None and not (isinstance(group, ProcessGroup) and group in _live):
        raise ValueError(f"The group {group!r} was destroyed, or does not include this rank")
    return group or GroupMember.WORLD


def joined(group: Any, caller: str) -> ProcessGroup | None:
    """The group, or None with a warning on a rank outside it."""
    if group != GroupMember.NON_GROUP_MEMBER:
        return resolved(group)
    warnings.warn(f"{caller} does nothing on rank {get_rank()}, which is outside the group", stacklevel=3)
    return None


def is_available() -> bool:
    return True


def is_gloo_available() -> bool:
    return True


def is_nccl_available() -> bool:
    return devices.gpu_count() > 0


def is_mpi_available() -> bool:
    return False


def is_backend_available(backend: str) -> bool:
    return Backend(backend) == "gloo" or (Backend(backend) == "nccl" and is_nccl_available())


def get_default_backend_for_device(device: str | devices.device) -> str:
    kind = devices.device(device).type
    if kind not in ("cpu", "cuda"):
        raise ValueError(f"No backend carries tensors on {kind}")
    return "gloo" if kind == "cpu" else "nccl"


def is_initialized() -> bool:
    return GroupMember.WORLD is not None


def is_torchelastic_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _checked_backend(backend: str) -> str:
    names = {part.rpartition(":")[2] for part in Backend(backend).split(",")}
    if not names <= {"gloo", "nccl"}:
        raise ValueError(f"clorch has the backends 'gloo' and 'nccl', not {backend!r}")
    if names == {"nccl"} and not is_nccl_available():
        raise RuntimeError("The 'nccl' backend needs a GPU, and JAX finds none. Use 'gloo'")
    return Backend(backend)


def _seconds(timeout: timedelta | None, default: float) -> float:
    if timeout is not None and not isinstance(timeout, timedelta):
        raise TypeError(f"`timeout` is a datetime.timedelta, not {timeout!r}")
    return default if timeout is None else timeout.total_seconds()


def _require_gpu(device_id: devices.DeviceLike | None) -> None:
    """Naming the GPU only lets PyTorch connect early."""
    named = None if device_id is None else devices.device(device_id)
    if named is not None and (named.type != "cuda" or named.index is None or named.index >= devices.gpu_count()):
        raise ValueError(f"device_id is one of the {devices.gpu_count()} GPUs with its index, not {named}")


def _connected(group: ProcessGroup) -> ProcessGroup:
    if group.size() > 1:
        group._meet("the start of a group")
    _live.add(group)
    return group


def destroy_process_group(group: Any = None) -> None:
    """Forget a group, or all of them. The connections stay, and serve a later group of the same ranks."""
    if group == GroupMember.NON_GROUP_MEMBER:
        return
    if resolved(group) is GroupMember.WORLD:
        _live.clear()
        GroupMember.WORLD = None
    _live.discard(group)


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: devices.DeviceLike | None = None,
    sort_ranks: bool = True,
) -> Any:
    """A group of the given ranks. The others call this too, and get `GroupMember.NON_GROUP_MEMBER`."""
    world = resolved(None)
    ranks = world._ranks if ranks is None else sorted(ranks) if sort_ranks else list(ranks)
    if len(set(ranks)) < len(ranks) or not set(ranks) <= set(world._ranks):
        raise ValueError(f"A group's ranks must be distinct and within the world size {world.size()}, not {ranks}")
    _require_gpu(device_id)
    settings = _checked_backend(backend or world._backend), _seconds(timeout, world._seconds), group_desc or "undefined"
    if not use_local_synchronization:
        world._meet("new_group")
    if world._own not in ranks:
        return None if use_local_synchronization else GroupMember.NON_GROUP_MEMBER
    return _connected(ProcessGroup(ranks, world._own, *settings))


def new_subgroups(
    group_size: int | None = None,
    group: Any = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    group_desc: str | None = None,
) -> tuple[Any, list[Any]]:
    """Split a group into runs of `group_size` ranks, by default one for each GPU. Returns this rank's, and all."""
    ranks, size = get_process_group_ranks(group), devices.gpu_count() if group_size is None else group_size
    if size <= 0 or len(ranks) % size:
        raise ValueError(f"The world size {len(ranks)} must be divisible by a positive group_size, not by {size}")
    runs = [ranks[start : start + size] for start in range(0, len(ranks), size)]
    return new_subgroups_by_enumeration(runs, timeout, backend, group_desc=group_desc)


def new_subgroups_by_enumeration(
    ranks_per_subgroup_list: Sequence[Sequence[int]],
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    group_desc: str | None = None,
) -> tuple[Any, list[Any]]:
    """A group for each list of ranks. Returns this rank's, or None if it is in no list, and all."""
    listed = [rank for ranks in ranks_per_subgroup_list for rank in ranks]
    if not ranks_per_subgroup_list or len(set(listed)) < len(listed):
        raise ValueError(f"There must be subgroups, and no rank may be in two of them: {ranks_per_subgroup_list}")
    groups = [new_group(ranks, timeout, backend, group_desc=group_desc) for ranks in ranks_per_subgroup_list]
    return next((each for each in groups if isinstance(each, ProcessGroup)), None), groups


def get_rank(group: Any = None) -> int:
    return -1 if group == GroupMember.NON_GROUP_MEMBER else resolved(group).rank()


def get_world_size(group: Any = None) -> int:
    return -1 if group == GroupMember.NON_GROUP_MEMBER else resolved(group).size()


def get_backend(group: Any = None) -> str:
    return resolved(group).name()


def get_process_group_ranks(group: Any) -> list[int]:
    return list(resolved(group)._ranks)


def get_global_rank(group: Any, group_rank: int) -> int:
    if not 0 <= group_rank < resolved(group).size():
        raise ValueError(f"A group of {resolved(group).size()} has no rank {group_rank}")
    return resolved(group)._ranks[group_rank]


def get_group_rank(group: Any, global_rank: int) -> int:
    if global_rank not in resolved(group)._ranks:
        raise ValueError(f"Rank {global_rank} is outside the group {resolved(group)._ranks}")
    return resolved(group)._ranks.index(global_rank)


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    found = os.environ.get("LOCAL_RANK", fallback_rank)
    if found is None:
        raise RuntimeError("LOCAL_RANK is not in the environment, and no fallback_rank was given")
    return int(found)


__getattr__ = names_that_left(__name__, "clorch.distributed._joining", "init_process_group")
