"""A placing on a mesh of local devices: a constraint inside the program, for which XLA adds the collectives."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, value_of, wrap
from clorch._runtime.memory.spread_values import constrained
from clorch._runtime.system.deferred import jax
from clorch.distributed.device_mesh import DeviceMesh, _local_devices
from clorch.distributed.tensor._placing import Placing


def _axis(root_dim: int) -> str:
    return f"axis_{root_dim}"


@functools.cache
def _grid_of(root: DeviceMesh) -> jax.sharding.Mesh:
    """All the slices of a mesh share it, since XLA carries no division from one grid to another."""
    present = np.array(_local_devices(root.device_type))
    return jax.sharding.Mesh(present[root._members], tuple(map(_axis, range(root.ndim))))


def sharding_of(placing: Placing, leaves_room: bool = False) -> jax.sharding.NamedSharding:
    """JAX divides only evenly, so any other split is left out.

    With `leaves_room`, the root mesh's other dimensions may divide the first dimension, as they do a batch.
    """
    mesh, root = placing.mesh, placing.mesh._get_root_mesh()
    axes: list[Any] = [() for _ in placing.shape]
    for mesh_dim, dim in placing.splits:
        wider = (*axes[dim], *mesh._root_dims[mesh_dim])
        if not placing.shape[dim] % math.prod(map(root.size, wider)):
            axes[dim] = wider
    names: list[Any] = [tuple(map(_axis, each)) or None for each in axes]
    if leaves_room and mesh.size() < root.size() and names and names[0] is None:
        names[0] = jax.sharding.PartitionSpec.UNCONSTRAINED
    return jax.sharding.NamedSharding(_grid_of(root), jax.sharding.PartitionSpec(*names))


def constrained_to(whole: Tensor, placing: Placing) -> Tensor:
    """A copy. A Partial counts as reduced, and XLA puts off or narrows the reduction if it can."""
    value = value_of(whole)
    if not (whole.is_meta or whole.device.type != placing.mesh.device_type) and whole.numel():
        value = constrained(value, sharding_of(placing, leaves_room=True))
    return wrap(value, dense_layout(whole))


def keep_divided(tensor: Tensor, placing: Placing) -> None:
    """Divide a tensor that has its storage to itself, and whatever is written to it later."""
    is_on_mesh = tensor.device.type == placing.mesh.device_type and tensor._layout is tensor._storage.layout
    sharding = sharding_of(placing)
    if is_on_mesh and tensor.numel() and not sharding.is_fully_replicated:
        tensor._storage.keep_spread(sharding)
