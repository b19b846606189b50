"""The module where libraries look for the arithmetic of shards."""

from __future__ import annotations

from collections.abc import Sequence

from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.tensor._placing import checked_placing
from clorch.distributed.tensor.placement_types import Placement


def compute_local_shape_and_global_offset(
    global_shape: Sequence[int], mesh: DeviceMesh, placements: Sequence[Placement], skip_offset: bool = False
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape of this rank's part, and where in the whole tensor it starts."""
    placing = checked_placing(mesh, placements, global_shape)
    return placing.own_shape, () if skip_offset else placing.offset
