"""Tensors that are divided over a mesh of ranks, or of local devices."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.distributed.device_mesh import DeviceMesh as DeviceMesh
from clorch.distributed.device_mesh import init_device_mesh as init_device_mesh
from clorch.distributed.tensor._distributing import (
    distribute_module,
    distribute_tensor,
    empty,
    full,
    ones,
    rand,
    randn,
    zeros,
)
from clorch.distributed.tensor._dtensor import DTensor
from clorch.distributed.tensor.placement_types import Partial, Placement, Replicate, Shard

__all__ = [
    "DTensor",
    "Partial",
    "Placement",
    "Replicate",
    "Shard",
    "distribute_module",
    "distribute_tensor",
    "empty",
    "full",
    "ones",
    "rand",
    "randn",
    "zeros",
]

__getattr__ = _missing_names(__name__, {"experimental": "experimental", "parallel": "parallel"})
