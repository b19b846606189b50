"""Tensors of which each rank of a mesh holds a part."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.distributed.device_mesh import DeviceMesh as DeviceMesh
from clorch.distributed.device_mesh import init_device_mesh as init_device_mesh
from clorch.distributed.tensor._dtensor import DTensor, distribute_tensor
from clorch.distributed.tensor.placement_types import Partial, Placement, Replicate, Shard

__all__ = ["DTensor", "Partial", "Placement", "Replicate", "Shard", "distribute_tensor"]

__getattr__ = _missing_names(__name__)
