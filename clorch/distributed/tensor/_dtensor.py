"""DTensor. Its storage and layout are those of this process's part, and its shape is that of the whole."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

from clorch._core.dispatch import overriding
from clorch._core.support.renamed import names_that_left
from clorch._core.tensor import formats
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, over
from clorch._core.tensor.size import Size
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.layout import Layout, Shape, packed_strides
from clorch._runtime.record.threads import this_thread
from clorch.distributed._meeting import Arrival
from clorch.distributed._movements import broadcast
from clorch.distributed.device_mesh import DeviceMesh, _default_mesh
from clorch.distributed.tensor import _parts
from clorch.distributed.tensor._parts import from_part, part_of, redistributed
from clorch.distributed.tensor._placing import Placing, checked_placing
from clorch.distributed.tensor.placement_types import Partial, Placement, Replicate, Shard, _NormPartial, _StridedShard
from clorch.nn.parameter import Parameter
from clorch.serialization import add_safe_globals


class DTensor(Tensor):
    """A tensor that is divided over a mesh."""

    __module__ = "clorch.distributed.tensor"
    # The rules import this module, so the class gets its own when the first instance is made.
    __torch_function__: Any = overriding.disabled

    _placing: Placing
    # Those of the whole, unless it is contiguous.
    _strides: Shape | None = None
    # For a view: the DTensor that its gradient goes through, and the version at which its own history was right.
    _viewed: DTensor | None = None
    _seen_version = 0
    # For a view that cuts across the parts: the copy that it really views.
    _origin: Any = None
    # It was gathered for want of a rule, so PyTorch might have kept it divided.
    _is_surprising = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("A DTensor is made by DTensor.from_local() or distribute_tensor()")

    @staticmethod
    def from_local(
        local_tensor: Tensor,
        device_mesh: DeviceMesh | None = None,
        placements: Sequence[Placement] | None = None,
        *,
        run_check: bool = False,
        shape: Sequence[int] | None = None,
        stride: Sequence[int] | None = None,
        grad_placements: Sequence[Placement] | None = None,
    ) -> DTensor:
        """Without `shape`, the parts must all have one size. `run_check` broadcasts what is replicated."""
        if isinstance(local_tensor, DTensor):
            raise RuntimeError("from_local() takes this rank's plain tensor, but got a DTensor")
        if (shape is None) != (stride is None):
            raise RuntimeError("from_local() takes `shape` and `stride` together, or neither")
        mesh = device_mesh or _default_mesh()
        placing = checked_placing(mesh, placements, local_tensor.shape if shape is None else shape)
        placing = placing if shape is not None or mesh._is_local else _evenly_enlarged(placing)
        if local_tensor.shape != placing.own_shape:
            raise RuntimeError(
                f"This rank's part of a tensor of shape {list(placing.shape)} has shape {list(placing.own_shape)}, "
                f"but got {list(local_tensor.shape)}"
            )
        local = on_mesh(local_tensor, mesh)
        for mesh_dim, placement in enumerate(placing.placements if run_check and not mesh._is_local else ()):
            if placement.is_replicate():
                broadcast(local, group=mesh.get_group(mesh_dim), group_src=0)
        tensor: DTensor = from_part(local, placing, _given_for_gradient(placing, grad_placements))
        if stride is not None:
            tensor._take_strides(tuple(stride))
        return tensor

    def to_local(self, *, grad_placements: Sequence[Placement] | None = None) -> Tensor:
        """This rank's part, which shares its memory. `grad_placements` say what the part's gradient will be."""
        if self.device_mesh._is_local and self.device_mesh.size() > 1 and self._placing != self._placing.whole:
            raise NotImplementedError(
                f"This process drives all devices of the mesh, so no one part of a DTensor that is {self.placements} "
                "is its own. Start ranks with torchrun, pass use_local_output=False, or call full_tensor()"
            )
        if self._is_surprising:
            raise NotImplementedError(
                "clorch gathered this DTensor to compute it, where PyTorch may leave each rank a part of its own. "
                "Use full_tensor(), redistribute() it first, or look at its placements"
            )
        return part_of(self, self._placing, _given_for_gradient(self._placing, grad_placements))

    def full_tensor(self, *, grad_placements: Sequence[Placement] | None = None) -> Tensor:
        """The whole as a plain tensor. Every rank of the mesh must call this."""
        whole = _arrived(redistributed(self, self._placing.whole))
        return part_of(whole, whole._placing, _given_for_gradient(whole._placing, grad_placements))

    def redistribute(
        self,
        device_mesh: DeviceMesh | None = None,
        placements: Sequence[Placement] | None = None,
        *,
        async_op: bool = False,
        forward_dtype: dtypes.dtype | None = None,
        backward_dtype: dtypes.dtype | None = None,
    ) -> DTensor:
        """The same tensor with other placements. It travels as `forward_dtype`, and its gradient as the other."""
        if placements is None:
            raise RuntimeError("redistribute() needs the new placements")
        if device_mesh not in (None, self.device_mesh):
            raise NotImplementedError("redistribute() cannot take a tensor to another mesh")
        placing = checked_placing(self.device_mesh, placements, self.shape)
        if not placing.terms.items() <= self._placing.terms.items():
            raise RuntimeError(f"redistribute() makes no new Partial, as {self.placements} to {placements} would")
        result: DTensor = redistributed(self, placing, forward_dtype, backward_dtype)
        return result if async_op else _arrived(result)

    @property
    def device_mesh(self) -> DeviceMesh:
        return self._placing.mesh

    @property
    def placements(self) -> tuple[Placement, ...]:
        self._is_surprising = False
        return self._placing.placements

    @property
    def _spec(self) -> Placing:
        return self._placing

    @property
    def _local_tensor(self) -> Tensor:
        return self.detach().to_local()

    @property
    def shape(self) -> Size:
        return Size(self._placing.shape)

    @property
    def nbytes(self) -> int:
        return self.numel() * self.itemsize

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self._placing.shape[self._existing_dim(dim)]

    def stride(self, dim: int | None = None) -> Any:
        strides = self._strides or packed_strides(self._placing.shape)
        return strides if dim is None else strides[self._existing_dim(dim)]

    def _take_strides(self, strides: Shape) -> None:
        self._strides = None if strides == packed_strides(self._placing.shape) else strides

    def _whole_layout(self) -> Layout:
        return self._layout.restrided(self._placing.shape, self.stride())

    def is_contiguous(self, memory_format: formats.memory_format = formats.contiguous_format) -> bool:
        return formats.is_in_format(self._whole_layout(), memory_format)

    def numel(self) -> int:
        return math.prod(self._placing.shape)

    nelement = numel

    def __len__(self) -> int:
        return self._placing.shape[0] if self.ndim else super().__len__()

    @property
    def data(self) -> DTensor:
        return self._twin(over(self._storage, self._layout, self._offset))

    @data.setter
    def data(self, data: Any) -> None:
        if not isinstance(data, DTensor):
            raise RuntimeError(f"The data of a DTensor can only be replaced by a DTensor, not by {type(data).__name__}")
        vars(Tensor)["data"].fset(self, data)
        self._placing, self._viewed = data._placing, None
        self._take_provenance(data)

    def detach(self) -> DTensor:
        return self._twin(self)

    def _twin(self, part: Tensor, cls: type[DTensor] | None = None) -> DTensor:
        twin: DTensor = self._placing.holding(part, cls)
        twin._take_provenance(self)
        return twin

    def _take_provenance(self, other: DTensor) -> None:
        self._strides, self._origin, self._is_surprising = other._strides, other._origin, other._is_surprising

    def _own_part(self) -> Any:
        return part_of(self.detach())

    def _as_parameter(self) -> DTensor:
        return self._twin(self, _DTensorParameter)

    def _shard_alike(self, whole: Tensor) -> DTensor:
        """A plain tensor of this one's shape, placed as this one is."""
        alike: DTensor = _parts.from_whole(whole, self._placing)
        return alike

    def _add_to_grad(self, grad: Tensor) -> None:
        """A Partial gradient stays so, which spares a collective for each backward pass that adds to it."""
        grad, earlier = _parts.fitted(grad, self._placing), self._grad
        if earlier is None:
            self._grad = from_part(part_of(grad).clone(), grad._placing)
        elif this_thread().grad or (grad._placing.terms and grad._placing != earlier._placing):
            self._grad = earlier + grad
        else:
            earlier.add_(grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if not self.is_leaf:
            raise RuntimeError("deepcopy takes only graph leaves, and this DTensor was computed: copy its detach()")
        twin = memo[id(self)] = self._twin(self._own_part().clone(), type(self))
        twin._origin, twin._requires_grad, twin._grad = None, self._requires_grad, copy.deepcopy(self._grad, memo)
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        mesh, part = self.device_mesh, self._own_part().requires_grad_(self.requires_grad)
        if mesh._is_local:
            return (Parameter(part, part.requires_grad) if isinstance(self, Parameter) else part).__reduce_ex__(
                protocol
            )
        grid = mesh.device_type, mesh._members.tolist(), mesh.mesh_dim_names
        stored = {at: _stored(each) for at, each in enumerate(self._placing.placements) if not each.is_replicate()}
        return _rebuild, (part, grid, stored, self._placing.shape, isinstance(self, Parameter))

    def __repr__(self) -> str:
        part = self._own_part()
        text = part.item() if not part.ndim and not part.is_meta else part
        return f"DTensor(local_tensor={text}, device_mesh={self.device_mesh}, placements={self.placements})"

    def __format__(self, format_spec: str) -> str:
        return format(self.full_tensor(), format_spec) if format_spec else repr(self)


class _DTensorParameter(DTensor, Parameter):
    """What `Parameter` makes of a DTensor."""


@functools.cache
def _ready_class() -> type[DTensor]:
    from clorch.distributed.tensor import _dispatch

    DTensor.__torch_function__ = staticmethod(_dispatch.dispatch)
    return DTensor


Placing.tensor_class = _ready_class


def _arrived(tensor: DTensor) -> DTensor:
    """So that a failed collective raises at its own line."""
    if isinstance(source := tensor._storage.value.source, Arrival):
        source.run()
    return tensor


def _given_for_gradient(placing: Placing, placements: Sequence[Placement] | None) -> Placing:
    if placements is None:
        return placing.completed
    return checked_placing(placing.mesh, placements, placing.shape)


def _evenly_enlarged(placing: Placing) -> Placing:
    shape = list(placing.shape)
    for mesh_dim, dim in placing.splits:
        shape[dim] *= placing.mesh.size(mesh_dim)
    return checked_placing(placing.mesh, placing.placements, shape)


def on_mesh(tensor: Tensor, mesh: DeviceMesh) -> Tensor:
    return tensor if tensor.is_meta or tensor.device.type == mesh.device_type else tensor.to(mesh._device())


def _stored(placement: Any) -> Any:
    """A Shard is its dimension, a _StridedShard that and its factor, a Partial its op, and a norm's its order."""
    if isinstance(placement, Partial):
        return float(placement.norm_type) if isinstance(placement, _NormPartial) else placement.reduce_op
    return placement.dim if isinstance(placement, Shard) else (placement.dim, placement.split_factor)


def _restored(stored: Any) -> Placement:
    if isinstance(stored, str | float):
        return Partial(stored) if isinstance(stored, str) else _NormPartial(norm_type=stored)
    return Shard(stored) if isinstance(stored, int) else _StridedShard(stored[0], split_factor=stored[1])


def _rebuild(part: Tensor, grid: Any, stored: dict[int, Any], shape: Sequence[int], is_parameter: bool) -> Any:
    mesh = DeviceMesh._of(*grid)
    placements = [_restored(stored[dim]) if dim in stored else Replicate() for dim in range(mesh.ndim)]
    tensor = checked_placing(mesh, placements, shape).holding(
        detached(part), _DTensorParameter if is_parameter else None
    )
    return tensor.requires_grad_(part.requires_grad)


add_safe_globals([_rebuild])
__getattr__ = names_that_left(__name__, "clorch.distributed.tensor._distributing", "distribute_tensor")
