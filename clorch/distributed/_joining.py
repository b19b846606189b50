"""`init_process_group`: finding the other ranks, and making the default group."""

from __future__ import annotations

import os
import urllib.parse
import weakref
from datetime import timedelta
from typing import Any

from clorch._runtime.ir import devices
from clorch.distributed import _job, _lockstep
from clorch.distributed._groups import (
    GroupMember,
    ProcessGroup,
    _checked_backend,
    _connected,
    _require_gpu,
    _seconds,
    default_pg_timeout,
    is_initialized,
    is_nccl_available,
    resolved,
)
from clorch.distributed._meeting import say_farewell
from clorch.distributed._roll_call import Port, Venue
from clorch.distributed._stores import FileStore, Store

__all__ = ["init_process_group"]

# A store's port closes, or its file goes, with the group.
_default_stores: weakref.WeakKeyDictionary[ProcessGroup, Store] = weakref.WeakKeyDictionary()


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise ValueError(f"env:// needs the environment variable {name}. `python -m clorch.distributed.run` sets it")
    return os.environ[name]


def _rendezvous(init_method: str, rank: int, size: int, seconds: float) -> tuple[Venue, int, int]:
    url = urllib.parse.urlparse(init_method)
    query = dict(urllib.parse.parse_qsl(url.query))
    rank = int(query.get("rank", -1)) if rank == -1 else rank
    size = int(query.get("world_size", -1)) if size == -1 else size
    if url.scheme == "env":
        rank = int(_variable("RANK")) if rank == -1 else rank
        size = int(_variable("WORLD_SIZE")) if size == -1 else size
        return Port(_variable("MASTER_ADDR").strip("[]"), int(_variable("MASTER_PORT"))), rank, size
    if url.scheme == "file":
        if not url.path or -1 in (rank, size):
            raise ValueError(f"A file:// rendezvous needs a path, a rank and a world size, but got {init_method}")
        store = FileStore(url.path, size)
        store.set_timeout(timedelta(seconds=seconds))
        return Venue(store, url.path), rank, size
    if url.scheme != "tcp":
        raise RuntimeError(f"Ranks cannot meet through {url.scheme}://. Use env://, tcp://host:port or file:///path")
    if not url.hostname or not url.port or -1 in (rank, size):
        raise ValueError(f"A tcp:// rendezvous needs a host, a port, a rank and a world size, but got {init_method}")
    return Port(url.hostname, url.port), rank, size


def _in_store(store: Store, init_method: str | None, rank: int, size: int) -> tuple[Venue, int, int]:
    if init_method is not None:
        raise AssertionError("Give `init_method` or `store`, not both")
    if size <= 0 or rank < 0:
        raise AssertionError(f"With a store, give `rank` and `world_size` too. They are {rank} and {size}")
    if not isinstance(store, Store):
        raise TypeError(f"`store` is a torch.distributed.Store, not {store!r}")
    return Venue(store, f"the {type(store).__name__}"), rank, size


def _get_default_store() -> Store:
    return _default_stores[resolved(None)]


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Store | None = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: devices.DeviceLike | None = None,
) -> None:
    """Wait for all ranks, and make the default group. `timeout` limits this wait and that of each collective."""
    if is_initialized():
        raise ValueError("The default process group exists already. Call destroy_process_group before making another")
    backend = _checked_backend(backend or ("nccl" if is_nccl_available() else "gloo"))
    _require_gpu(device_id)
    seconds = _seconds(timeout, default_pg_timeout.total_seconds())
    if store is None:
        venue, rank, size = _rendezvous(init_method or "env://", rank, world_size, seconds)
    else:
        venue, rank, size = _in_store(store, init_method, rank, world_size)
    if not 0 <= rank < size:
        raise ValueError(f"The rank must be at least 0 and less than the world size {size}, but it is {rank}")
    _job.join(venue, rank, size, seconds, say_farewell)
    GroupMember.WORLD = _connected(ProcessGroup(range(size), rank, backend, seconds, "default_pg"))
    _default_stores[GroupMember.WORLD] = venue.store
    if size > 1:
        _lockstep.cover_optimizer_steps()
