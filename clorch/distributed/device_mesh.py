"""A grid of ranks, or of this process's own devices where there is no process group."""

from __future__ import annotations

import functools
import math
import os
import threading
import weakref
import zlib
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


def _refuse_override(backend_override: Any) -> None:
    if backend_override is not None:
        raise NotImplementedError("A mesh takes no backend_override: each tensor's device decides how it travels")


class _MeshResources(threading.local):
    def __init__(self) -> None:
        self.mesh_stack: list[DeviceMesh] = []

    def get_current_mesh(self) -> DeviceMesh:
        if not self.mesh_stack:
            raise RuntimeError("No device mesh was given, and none is active. Pass one, or use `with mesh:`")
        return self.mesh_stack[-1]

    def get_root_mesh(self, device_mesh: DeviceMesh) -> DeviceMesh:
        return device_mesh._get_root_mesh()


_mesh_resources = _MeshResources()


class DeviceMesh:
    """`mesh` holds ranks. In a process with no group and no launcher, it holds indices of local devices."""

    _given_groups: Sequence[ProcessGroup] = ()
    # The mesh that it is a slice of, and for each of its dimensions those of that mesh.
    _root: DeviceMesh | None = None
    _root_dims: tuple[tuple[int, ...], ...]

    def __init__(
        self,
        device_type: str,
        mesh: Any = None,
        *,
        mesh_dim_names: Sequence[str] | None = None,
        backend_override: Any = None,
    ) -> None:
        _refuse_override(backend_override)
        if device_type not in ("cpu", "cuda"):
            raise RuntimeError(f"A mesh's device type is 'cpu' or 'cuda', with no index, but got {device_type!r}")
        if mesh is None:
            raise TypeError("DeviceMesh() needs `mesh`, an array of ranks")
        self._lay_out(device_type, mesh, mesh_dim_names, is_local=not _has_ranks())
        self._require_members()
        if not self._is_local:
            self._choose_gpu()
            self._require_agreement()
            for dim in range(self.ndim):
                self._connect((dim,))

    def _lay_out(self, device_type: str, mesh: Any, names: Sequence[str] | None, is_local: bool) -> None:
        self._device_type, self._is_local = device_type, is_local
        self._members = np.atleast_1d(np.array(mesh.tolist() if isinstance(mesh, Tensor) else mesh, np.int32))
        self._names = None if names is None else tuple(names)
        self._root_dims = tuple([(dim,) for dim in range(self.ndim)])
        # Its slices, the dimensions that `_flatten` has added, and what DTensors on it have worked out.
        self._slices: dict[Any, DeviceMesh] = {}
        self._flattened: dict[str, tuple[int, ...]] = {}
        self._remembered: dict[Any, Any] = {}
        self._identity = device_type, self.shape, self._members.tobytes(), self._names, is_local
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

    def _require_agreement(self) -> None:
        """Ranks that made different groups would wait for one another until the timeout."""
        if self.ndim > 1 and self.size() == _groups.get_world_size():
            checksum = zlib.crc32(self._members.tobytes())
            _groups.resolved(None)._meet(f"the making of a mesh of shape {self.shape} (checksum {checksum:08x})")

    def _connect(self, dims: Sequence[int]) -> None:
        """Make the groups whose ranks differ only along `dims`."""
        known = _known_groups()
        known.setdefault(tuple(range(_groups.get_world_size())), None)
        lines = np.moveaxis(self._members, dims, range(-len(dims), 0)).reshape(-1, math.prod(map(self.size, dims)))
        for ranks in map(tuple, lines.tolist()):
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
        return self._places.get(self.get_rank())

    @functools.cached_property
    def _places(self) -> dict[int, tuple[int, ...]]:
        return {int(member): place for place, member in np.ndenumerate(self._members)}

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
        root, known = self._get_root_mesh(), self._get_root_mesh()._flattened
        dims = [
            known[name] if name in known and name not in self._names else self._root_dims[self._named_dim(name)]
            for name in names
        ]
        return root._slice(tuple(dims), tuple(names))

    def _get_root_mesh(self) -> DeviceMesh:
        return self._root or self

    def _slice(self, dims: tuple[tuple[int, ...], ...], names: tuple[str, ...]) -> DeviceMesh:
        """Of a root. Each of its dimensions joins some of this one's."""
        spanned = [dim for joined in dims for dim in joined]
        if len(set(spanned)) < len(spanned):
            raise KeyError(f"The dimensions {names} of {self} overlap")
        if (dims, names) == (self._root_dims, self._names):
            return self
        if (dims, names) not in self._slices:
            members = self._through_own(spanned).reshape([math.prod(map(self.size, joined)) for joined in dims])
            part = self._slices[dims, names] = self._of(self._device_type, members, names, self._is_local)
            part._root, part._root_dims, part._given_groups = self, dims, self._given_groups
        return self._slices[dims, names]

    def _flatten(self, mesh_dim_name: str | None = None, backend_override: Any = None) -> DeviceMesh:
        """All its dimensions as one, which the root mesh then knows by that name. All ranks must call it."""
        _refuse_override(backend_override)
        root, name = self._get_root_mesh(), mesh_dim_name or "_".join(self._names or ())
        joined = tuple([dim for dims in self._root_dims for dim in dims])
        if name in (root._names or ()) and joined != (root._named_dim(name),):
            raise ValueError(f"{root} has a dimension named {name!r} already")
        if root._flattened.setdefault(name, joined) != joined:
            raise ValueError(f"Other dimensions of {root} were flattened as {name!r} already")
        if not self._is_local:
            root._connect(joined)
        return root._slice((joined,), (name,))

    def _unflatten(
        self, dim: int | str, mesh_sizes: Sequence[int], mesh_dim_names: Sequence[str], backend_override: Any = None
    ) -> DeviceMesh:
        """A mesh with several dimensions in the place of one. All ranks must call it."""
        if self._root is not None and self._root.size() > self.size():
            raise NotImplementedError("Only a mesh of all its root's members can be unflattened")
        at, names = self._dim(dim), self._names or ("",) * self.ndim
        if math.prod(mesh_sizes) != self.size(at):
            raise ValueError(f"A dimension of {self.size(at)} cannot be unflattened to {tuple(mesh_sizes)}")
        members = self._members.reshape(*self.shape[:at], *mesh_sizes, *self.shape[at + 1 :])
        names = (*names[:at], *mesh_dim_names, *names[at + 1 :])
        return DeviceMesh(self._device_type, members, mesh_dim_names=names, backend_override=backend_override)

    @staticmethod
    def _concatenate(device_mesh_list: Sequence[DeviceMesh]) -> DeviceMesh:
        """The slice that has the dimensions of all these slices of one mesh."""
        root = device_mesh_list[0]._get_root_mesh()
        dims = tuple([joined for each in device_mesh_list for joined in each._root_dims])
        spanned = [dim for joined in dims for dim in joined]
        if any(each._get_root_mesh() != root for each in device_mesh_list) or len(set(spanned)) < len(spanned):
            raise RuntimeError(f"{list(device_mesh_list)} must be slices of one mesh along different dimensions")
        return root._slice(dims, tuple([name for each in device_mesh_list for name in each._names or ()]))

    def __enter__(self) -> DeviceMesh:
        """During the block, it is the mesh of calls that name none."""
        _mesh_resources.mesh_stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _mesh_resources.mesh_stack.pop()

    def _coordinate(self) -> tuple[int, ...]:
        coordinate = self.get_coordinate()
        if coordinate is None:
            raise RuntimeError(f"Rank {self.get_rank()} is outside the mesh {self._members.tolist()}")
        return coordinate

    def _through_own(self, dims: Sequence[int]) -> Any:
        others = [index for dim, index in enumerate(self._coordinate()) if dim not in dims]
        return np.moveaxis(self._members, dims, range(-len(dims), 0))[tuple(others)]

    def _line(self, dim: int) -> tuple[int, ...]:
        if (dim,) not in self._remembered:
            self._remembered[dim,] = tuple(self._through_own([dim]).tolist())
        line: tuple[int, ...] = self._remembered[dim,]
        return line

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

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, DeviceMesh) and self._identity == other._identity)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __deepcopy__(self, memo: dict[int, Any]) -> DeviceMesh:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (self._device_type, self._members.tolist(), self._names, self._is_local)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """For a pickle that holds the attributes."""
        self._lay_out(state["_device_type"], state["_members"], state["_names"], state["_is_local"])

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
    if _mesh_resources.mesh_stack:
        return _mesh_resources.get_current_mesh()
    device_type = "cuda" if devices.gpu_count() else "cpu"
    return init_device_mesh(device_type, (_capacity(device_type),))
