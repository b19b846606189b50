"""Collectives between processes, on XLA: gloo for CPU tensors and NCCL for GPU tensors."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.distributed import _errors, _groups, _joining, _movements, _objects, _point_to_point, _reductions, _stores
from clorch.distributed._bucket import GradBucket
from clorch.distributed._errors import *
from clorch.distributed._groups import *
from clorch.distributed._joining import *
from clorch.distributed._movements import *
from clorch.distributed._objects import *
from clorch.distributed._point_to_point import *
from clorch.distributed._reductions import *
from clorch.distributed._stores import *
from clorch.distributed._work import Work

__all__ = ["GradBucket", "Work"]
__all__ += _errors.__all__
__all__ += _groups.__all__
__all__ += _joining.__all__
__all__ += _movements.__all__
__all__ += _objects.__all__
__all__ += _point_to_point.__all__
__all__ += _reductions.__all__
__all__ += _stores.__all__

_LAZY = {
    name: name for name in ("algorithms", "checkpoint", "device_mesh", "elastic", "fsdp", "launcher", "optim", "tensor")
}
__getattr__ = _missing_names(__name__, _LAZY | dict.fromkeys(("DeviceMesh", "init_device_mesh"), "device_mesh"))
