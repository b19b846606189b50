"""From a sharding strategy and process groups to the mesh that `fully_shard` takes."""

from __future__ import annotations

import os
import weakref
from typing import Any

from clorch._runtime.ir import devices
from clorch.distributed import ProcessGroup, _groups, all_gather_object, get_process_group_ranks, new_group
from clorch.distributed.device_mesh import DeviceMesh, init_device_mesh
from clorch.distributed.fsdp.api import ShardingStrategy

HYBRID = (ShardingStrategy.HYBRID_SHARD, ShardingStrategy._HYBRID_SHARD_ZERO2)

# For each job, the meshes that were made of groups, so that a model's wrappers share one.
_made: weakref.WeakKeyDictionary[ProcessGroup, dict[Any, DeviceMesh]] = weakref.WeakKeyDictionary()


def mesh_for(strategy: ShardingStrategy, group: Any, given: DeviceMesh | None, device_type: str) -> DeviceMesh:
    """The last dimension divides the parameters, and one before it holds replicas."""
    if group is not None and given is not None:
        raise ValueError("Pass either process_group or device_mesh, not both")
    world = _groups.resolved(None)
    if strategy in HYBRID and given is not None:
        if given.ndim != 2:
            raise ValueError(f"{strategy.name} needs a device_mesh of two dimensions, but got {given}")
        return given
    if given is not None:
        if given.ndim == 1 and strategy is not ShardingStrategy.NO_SHARD:
            return given
        group = given.get_group(0)
    if strategy in HYBRID and group is not None and not (isinstance(group, tuple) and len(group) == 2):
        raise ValueError(f"{strategy.name} takes a pair of groups, to shard and to replicate over, not {group!r}")
    if strategy not in HYBRID:
        group = _groups.resolved(group)
    made, key = _made.setdefault(world, {}), (strategy is ShardingStrategy.NO_SHARD, group, device_type)
    if key not in made:
        made[key] = _new_mesh(*key)
    return made[key]


def _new_mesh(only_replicates: bool, group: Any, device_type: str) -> DeviceMesh:
    if only_replicates:
        return _grid(new_group([_groups.get_rank()], use_local_synchronization=True), group, device_type)
    if isinstance(group, tuple):
        return _grid(group[0], group[1], device_type)
    if group is not None:
        return DeviceMesh.from_group(group, device_type)
    world_size = _groups.get_world_size()
    on_machine = min(int(os.environ.get("LOCAL_WORLD_SIZE", 0)) or devices.gpu_count() or 1, world_size)
    if world_size % on_machine:
        raise ValueError(f"{world_size} ranks do not fill machines of {on_machine}. Pass a device_mesh")
    shape = world_size // on_machine, on_machine
    return init_device_mesh(device_type, shape, mesh_dim_names=("replicate", "shard"))


def _grid(sharding: ProcessGroup, replicas: ProcessGroup, device_type: str) -> DeviceMesh:
    rows: list[Any] = [None] * replicas.size()
    all_gather_object(rows, get_process_group_ranks(sharding), replicas)
    return DeviceMesh.from_group([replicas, sharding], device_type, rows, mesh_dim_names=("replicate", "shard"))
