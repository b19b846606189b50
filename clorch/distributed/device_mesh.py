"""A grid of ranks, or of this process's own devices where there is no process group."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch import cuda
from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch._runtime.ir import devices
from clorch._runtime.ir.layout import packed_strides
from clorch._runtime.system import backends
from clorch.distributed import _groups, _joining
from clorch.distributed._groups import ProcessGroup

__all__ = ["DeviceMesh", "init_device_mesh"]
__getattr__ = missing_names(__name__)

# For each default group, the groups that meshes have made, by their ranks.
_made: weakref.WeakKeyDictionary[ProcessGroup, dict[tuple[int, ...], Any]] = weakref.WeakKeyDictionary()


def _known_groups() -> dict[tuple[int, ...], Any]:
    return _made.setdefault(_groups.resolved(None), {})


def _has_ranks() -> bool:
    """Whether a mesh is one of ranks. Under a launcher, this joins the job."""
    if not _groups.is_initialized() and "RANK" in os.environ:
        _joining.init_process_group()
    return _groups.is_initialized()


def _local_devices(device_type: str) -> list[Any]:
    if device_type == "cuda":
        return devices.gpus()
    return backends.host_devices()


def _capacity(device_type: str) -> int:
    return _groups.get_world_size() if _has_ranks() else len(_local_devices(device_type))


class DeviceMesh:
    """`mesh` holds ranks. In a process with no group and no launcher, it holds indices of local devices."""

    _given_groups: Sequence[ProcessGroup] = ()

    def __init__(
        self,
        device_type: str,
        mesh: Any = None,
        *,
        mesh_dim_names: Sequence[str] | None = None,
        backend_override: Any = None,
    ) -> None:
        if backend_override is not None:
            raise NotImplementedError("A mesh takes no backend_override: each tensor's device decides how it travels")
        if device_type not in ("cpu", "cuda"):
            raise RuntimeError(f"A mesh's device type is 'cpu' or 'cuda', with no index, but got {device_type!r}")
        if mesh is None:
            raise TypeError("DeviceMesh() needs `mesh`, an array of ranks")
        self._lay_out(device_type, mesh, mesh_dim_names, is_local=not _has_ranks())
        self._require_members()
        if not self._is_local:
            self._choose_gpu()
            self._connect()

    def _lay_out(self, device_type: str, mesh: Any, names: Sequence[str] | None, is_local: bool) -> None:
        self._device_type, self._is_local = device_type, is_local
        self._members = np.atleast_1d(np.array(mesh.tolist() if isinstance(mesh, Tensor) else mesh, np.int32))
        self._names = None if names is None else tuple(names)
        if self._names is not None and not len(set(self._names)) == len(self._names) == self.ndim:
            raise RuntimeError(f"A mesh of shape {self.shape} needs {self.ndim} distinct names, but got {self._names}")

    @classmethod
    def _of(cls, device_type: str, mesh: Any, names: Sequence[str] | None, is_local: bool = False) -> DeviceMesh:
        """A mesh whose groups exist already."""
        made = object.__new__(cls)
        made._lay_out(device_type, mesh, names, is_local)
        return made

    def _require_members(self) -> None:
        members, capacity = self._members.ravel().tolist(), _capacity(self._device_type)
        if not members or len(set(members)) < len(members):
            raise RuntimeError(f"A mesh needs at least one member, and each only once, but got {members}")
        if min(members) < 0 or max(members) >= capacity:
            found = f"the world size is {capacity}"
            if self._is_local:
                found = f"this process has {capacity} '{self._device_type}' devices and no process group"
                found += ". Start ranks with `python -m clorch.distributed.run`"
                found += ", or set JAX_NUM_CPU_DEVICES" if self._device_type == "cpu" else ""
            raise RuntimeError(f"The mesh {self._members.tolist()} does not fit: {found}")

    def _choose_gpu(self) -> None:
        if self._device_type == "cuda" and not devices.is_accelerator_in_use():
            cuda.set_device(_groups.get_node_local_rank(self.get_rank()) % max(devices.gpu_count(), 1))

    def _connect(self) -> None:
        known = _known_groups()
        known.setdefault(tuple(range(_groups.get_world_size())), None)
        for dim, size in enumerate(self.shape):
            for ranks in map(tuple, np.moveaxis(self._members, dim, -1).reshape(-1, size).tolist()):
                if ranks not in known:
                    known[ranks] = _groups.new_group(ranks, sort_ranks=False)

    @staticmethod
    def from_group(
        group: ProcessGroup | list[ProcessGroup],
        device_type: str,
        mesh: Any = None,
        *,
        mesh_dim_names: Sequence[str] | None = None,
    ) -> DeviceMesh:
        """A mesh over groups that exist: one, or with `mesh` one for each of its dimensions."""
        groups = group if isinstance(group, list) else [group]
        if mesh is None and isinstance(group, list):
            raise ValueError("from_group() needs `mesh` to arrange a list of groups")
        lines = [tuple(_groups.get_process_group_ranks(each)) for each in groups]
        made = DeviceMesh._of(device_type, lines[0] if mesh is None else mesh, mesh_dim_names)
        if lines != [made._line(dim) for dim in range(made.ndim)]:
            raise ValueError(f"Groups of the ranks {lines} are not the dimensions of {made._members.tolist()}")
        made._given_groups = groups
        return made

    @property
    def device_type(self) -> str:
        return self._device_type

    @property
    def mesh(self) -> Tensor:
        ranks: Tensor = tensor(self._members, device=devices.CPU)
        return ranks

    @property
    def mesh_dim_names(self) -> tuple[str, ...] | None:
        return self._names

    @property
    def ndim(self) -> int:
        return self._members.ndim

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._members.shape)

    def size(self, mesh_dim: int | None = None) -> int:
        return self._members.size if mesh_dim is None else self.shape[mesh_dim]

    def get_rank(self) -> int:
        """This process's global rank. In a mesh of local devices, the process stands for the first."""
        return int(self._members.flat[0]) if self._is_local else _groups.get_rank()

    def get_coordinate(self) -> tuple[int, ...] | None:
        """Where this rank is in the mesh, or None if it is outside."""
        found = np.argwhere(self._members == self.get_rank()).tolist()
        return tuple(found[0]) if found else None

    def get_local_rank(self, mesh_dim: int | str | None = None) -> int:
        return self._coordinate()[self._dim(mesh_dim)]

    def get_group(self, mesh_dim: int | str | None = None) -> ProcessGroup:
        """The ranks that differ from this one only along `mesh_dim`."""
        if self._is_local:
            raise RuntimeError("This is a mesh of one process's own devices, so it has no process groups")
        line = self._line(self._dim(mesh_dim))
        for group in self._given_groups:
            if tuple(group._ranks) == line:
                return group
        if line not in _known_groups():
            raise RuntimeError(f"{self} was made in another job. Make the same mesh in this one first")
        return _groups.resolved(_known_groups()[line])

    def get_all_groups(self) -> list[ProcessGroup]:
        return [self.get_group(dim) for dim in range(self.ndim)]

    def __getitem__(self, mesh_dim_names: str | tuple[str, ...]) -> DeviceMesh:
        """The part of the mesh that spans the named dimensions and holds this rank."""
        if self._names is None:
            raise RuntimeError("A mesh is sliced by name, and this one was given no mesh_dim_names")
        names = (mesh_dim_names,) if isinstance(mesh_dim_names, str) else mesh_dim_names
        part = self._of(self._device_type, self._through_own([*map(self._named_dim, names)]), names, self._is_local)
        part._given_groups = self._given_groups
        return part

    def _coordinate(self) -> tuple[int, ...]:
        coordinate = self.get_coordinate()
        if coordinate is None:
            raise RuntimeError(f"Rank {self.get_rank()} is outside the mesh {self._members.tolist()}")
        return coordinate

    def _through_own(self, dims: Sequence[int]) -> Any:
        others = [index for dim, index in enumerate(self._coordinate()) if dim not in dims]
        return np.moveaxis(self._members, dims, range(-len(dims), 0))[tuple(others)]

    def _line(self, dim: int) -> tuple[int, ...]:
        return tuple(self._through_own([dim]).tolist())

    def _named_dim(self, name: Any) -> int:
        if self._names is None or name not in self._names:
            raise KeyError(f"The mesh has no dimension {name!r}. Its names are {self._names}")
        return self._names.index(name)

    def _dim(self, mesh_dim: int | str | None) -> int:
        if mesh_dim is None and self.ndim > 1:
            raise RuntimeError(f"The mesh has {self.ndim} dimensions, so say which one in `mesh_dim`")
        return self._named_dim(mesh_dim) if isinstance(mesh_dim, str) else range(self.ndim)[mesh_dim or 0]

    def _device(self) -> devices.device:
        """Where this process keeps the mesh's tensors."""
        is_indexed = self._is_local and self._device_type == "cuda"
        return devices.resolve(self.get_rank() if is_indexed else self._device_type)

    def _identity(self) -> tuple[Any, ...]:
        return self._device_type, self.shape, self._members.tobytes(), self._names, self._is_local

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, DeviceMesh) and self._identity() == other._identity())

    def __hash__(self) -> int:
        return hash(self._identity())

    def __deepcopy__(self, memo: dict[int, Any]) -> DeviceMesh:
        return self

    def __repr__(self) -> str:
        sizes = [f"{name}={size}" for name, size in zip(self._names or (), self.shape, strict=False)]
        strides = tuple(
            int(np.diff(self._members, axis=dim).flat[0]) if size > 1 else packed_strides(self.shape)[dim]
            for dim, size in enumerate(self.shape)
        )
        shape = f"({', '.join(sizes)})" if sizes else self.shape
        return f"DeviceMesh({shape}, {self._device_type!r}, stride={strides})"


def init_device_mesh(
    device_type: str,
    mesh_shape: Sequence[int],
    *,
    mesh_dim_names: Sequence[str] | None = None,
    backend_override: Any = None,
) -> DeviceMesh:
    """The first ranks, or the first local devices, in a grid of the given shape. All ranks must call it."""
    members = np.arange(math.prod(mesh_shape)).reshape(mesh_shape)
    return DeviceMesh(device_type, members, mesh_dim_names=mesh_dim_names, backend_override=backend_override)


def _default_mesh() -> DeviceMesh:
    device_type = "cuda" if devices.gpu_count() else "cpu"
    return init_device_mesh(device_type, (_capacity(device_type),))
