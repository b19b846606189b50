"""Where FSDP puts a parameter, which tensor parallelism may have divided already."""

from __future__ import annotations

from typing import Any

from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.tensor._placing import REPLICATE, Placing, placing_of, with_strides_fitted
from clorch.distributed.tensor.placement_types import _StridedShard


def is_sharded_over(mesh: DeviceMesh, parameter: Any) -> bool:
    placing = parameter._placing
    if placing is None or mesh.ndim - 1 not in dict(placing.splits):
        return False
    names = (placing.mesh.mesh_dim_names or ())[: mesh.ndim]
    return bool(placing.mesh == mesh or (names == mesh.mesh_dim_names and placing.mesh[names] == mesh))


def sharded_placing(mesh: DeviceMesh, parameter: Any, dim: int) -> Placing:
    """The last dimension of `mesh` divides what each rank holds of the parameter along `dim`."""
    inner = parameter._placing
    if inner is not None and inner.terms:
        raise ValueError(f"fully_shard() takes no parameter that is Partial, as {inner.placements} is")
    try:
        joint = mesh if inner is None else DeviceMesh._concatenate([mesh, inner.mesh])
    except RuntimeError:
        raise AssertionError(
            f"fully_shard() over {mesh} got a parameter that is {inner.placements} on {inner.mesh}. The two meshes "
            "must be slices of one, along different dimensions"
        ) from None
    placements = [
        *[REPLICATE] * (mesh.ndim - 1),
        _StridedShard(dim, split_factor=1),
        *(inner.placements if inner else ()),
    ]
    return placing_of(joint, tuple(with_strides_fitted(joint, placements)), tuple(parameter.shape))


def gathered_placing(mesh: DeviceMesh, shard: Any) -> Placing | None:
    """How a parameter lies once it is gathered over `mesh`. None if it is then a plain tensor."""
    placing = shard._placing
    if placing is None or placing.mesh.ndim == mesh.ndim:
        return None
    inner = placing.mesh[placing.mesh.mesh_dim_names[mesh.ndim :]]
    return placing_of(inner, placing.placements[mesh.ndim :], placing.shape)
