"""DTensor. Its storage and layout are those of this rank's part, and its shape is that of the whole."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.dispatch import overriding
from clorch._core.tape.graph import Closure, attach, edge_of, is_differentiable
from clorch._core.tape.node import named
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, over
from clorch._core.tensor.size import Size
from clorch._core.transforms.tangents import is_dual
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.layout import packed_strides
from clorch._runtime.record.threads import this_thread
from clorch.distributed._movements import broadcast
from clorch.distributed.device_mesh import DeviceMesh, _default_mesh
from clorch.distributed.tensor import _exchanges
from clorch.distributed.tensor._gathered import GatheredCopy
from clorch.distributed.tensor._likeness import Likeness
from clorch.distributed.tensor._placing import Placing
from clorch.distributed.tensor.placement_types import Partial, Placement, Replicate, Shard
from clorch.nn.parameter import Parameter
from clorch.serialization import add_safe_globals

_REDUCTIONS = ("sum", "avg", "min", "max", "product")


class DTensor(Tensor):
    """A tensor that is divided over the ranks of a mesh. A gradient has the placements of its tensor."""

    __module__ = "clorch.distributed.tensor"
    # The rules import this module, so the class gets its own when the first instance is made.
    __torch_function__: Any = overriding.disabled

    _placing: Placing
    _placed_grad: Tensor | None = None
    # For a view of a sharded tensor: what it really views.
    _origin: GatheredCopy | None = None
    _likeness = Likeness.SAME
    # The term of a reduction that this rank would hold in PyTorch, if it is known.
    _term: Tensor | None = None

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
        _refuse_grad_placements(grad_placements)
        if isinstance(local_tensor, DTensor):
            raise RuntimeError("from_local() takes this rank's plain tensor, but got a DTensor")
        if (shape is None) != (stride is None):
            raise RuntimeError("from_local() takes `shape` and `stride` together, or neither")
        mesh = device_mesh or _default_mesh()
        kept = placements and [Replicate() if isinstance(each, Partial) else each for each in placements]
        placing = Placing.checked(mesh, kept, local_tensor.shape if shape is None else shape)
        placing = placing if shape is not None else _evenly_enlarged(placing)
        if local_tensor.shape != placing.windows()[-1][0]:
            raise RuntimeError(
                f"This rank's part of a tensor of shape {list(placing.shape)} has shape "
                f"{list(placing.windows()[-1][0])}, but got {list(local_tensor.shape)}"
            )
        local = _on_mesh(local_tensor, mesh)
        for mesh_dim, placement in enumerate(placements or placing.placements):
            if isinstance(placement, Partial):
                local = _completed(local, mesh, mesh_dim, placement.reduce_op)
            elif run_check and placement.is_replicate():
                broadcast(local, group=mesh.get_group(mesh_dim), group_src=0)
        tensor = from_part(local, placing)
        if any(isinstance(each, Partial) for each in placements or ()):
            tensor._likeness = Likeness.SLICE if placing.splits else Likeness.TERM
            tensor._term = _on_mesh(local_tensor, mesh).detach()
        return tensor

    def to_local(self, *, grad_placements: Sequence[Placement] | None = None) -> Tensor:
        """This rank's part, which shares its memory."""
        _refuse_grad_placements(grad_placements)
        if self._likeness is Likeness.SAME:
            return self._held()
        if self._term is None or (this_thread().grad and self.requires_grad):
            raise NotImplementedError(
                "clorch gathered this DTensor to compute it, where PyTorch may leave each rank a part of its own, so "
                "that part cannot be read. Use full_tensor(), or redistribute() it first"
            )
        return self._term

    def _held(self) -> Tensor:
        """What this rank holds in clorch."""
        self._require_current()
        placing = self._placing
        return _linked(detached(self), self, "ToLocalBackward", lambda grad: from_part(grad, placing))

    def _require_current(self) -> None:
        if self._origin is not None:
            self._origin.require_current()

    def full_tensor(self, *, grad_placements: Sequence[Placement] | None = None) -> Tensor:
        """The whole as a plain tensor. Every rank of the mesh must call this."""
        _refuse_grad_placements(grad_placements)
        self._require_current()
        placing = self._placing
        return _linked(placing.whole_of(self), self, "FullTensorBackward", lambda grad: from_whole(grad, placing))

    def redistribute(
        self,
        device_mesh: DeviceMesh | None = None,
        placements: Sequence[Placement] | None = None,
        *,
        async_op: bool = False,
        forward_dtype: dtypes.dtype | None = None,
        backward_dtype: dtypes.dtype | None = None,
    ) -> DTensor:
        """The same tensor with other placements. It is gathered on the way."""
        if placements is None:
            raise RuntimeError("redistribute() needs the new placements")
        if device_mesh not in (None, self.device_mesh) or backward_dtype is not None:
            raise NotImplementedError("redistribute() takes no other mesh, and no backward_dtype")
        placing, converted = Placing.checked(self.device_mesh, placements, self.shape), self.to(dtype=forward_dtype)
        if placing == self._placing:
            return from_part(converted._held(), placing)
        return from_whole(converted.full_tensor(), placing)

    @property
    def device_mesh(self) -> DeviceMesh:
        return self._placing.mesh

    @property
    def placements(self) -> tuple[Placement, ...]:
        return self._placing.placements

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
        return self.shape if dim is None else self.shape[self._existing_dim(dim)]

    def stride(self, dim: int | None = None) -> Any:
        strides = packed_strides(self._placing.shape)
        return strides if dim is None else strides[self._existing_dim(dim)]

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
        self._placing = data._placing
        self._take_provenance(data)

    def detach(self) -> DTensor:
        return self._twin(self)

    def _twin(self, part: Tensor, cls: type[DTensor] | None = None) -> DTensor:
        twin = _holding(part, self._placing, cls or DTensor)
        twin._take_provenance(self)
        return twin

    def _take_provenance(self, other: DTensor) -> None:
        self._origin, self._likeness, self._term = other._origin, other._likeness, other._term

    def _as_parameter(self) -> DTensor:
        return self._twin(self, _DTensorParameter)

    def _shard_alike(self, whole: Tensor) -> DTensor:
        """A plain tensor of this one's shape, placed as this one is."""
        return from_whole(whole, self._placing)

    @property
    def _grad(self) -> Any:
        return self._placed_grad

    @_grad.setter
    def _grad(self, grad: Tensor | None) -> None:
        # The backward pass stores a first gradient as a plain tensor with this one's layout.
        self._placed_grad = _holding(grad, self._placing) if type(grad) is Tensor else grad

    def backward(self, gradient: Any = None, *args: Any, **kwargs: Any) -> None:
        self.full_tensor().backward(gradient if gradient is None else gradient.full_tensor(), *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if not self.is_leaf:
            raise RuntimeError("deepcopy takes only graph leaves, and this DTensor was computed: copy its detach()")
        twin = memo[id(self)] = _holding(self.detach()._held().clone(), self._placing, type(self))
        twin._likeness = self._likeness
        twin._requires_grad, twin._grad = self._requires_grad, copy.deepcopy(self._grad, memo)
        return twin

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        mesh, part = self.device_mesh, self.detach()._held().requires_grad_(self.requires_grad)
        grid = mesh.device_type, mesh._members.tolist(), mesh.mesh_dim_names
        return _rebuild, (part, grid, dict(self._placing.splits), self._placing.shape, isinstance(self, Parameter))

    def __repr__(self) -> str:
        self._require_current()
        return f"DTensor(local_tensor={detached(self)}, device_mesh={self.device_mesh}, placements={self.placements})"

    def __format__(self, format_spec: str) -> str:
        return format(self.full_tensor(), format_spec) if format_spec else repr(self)


class _DTensorParameter(DTensor, Parameter):
    """What `Parameter` makes of a DTensor."""


@functools.cache
def _take_over_ops() -> None:
    from clorch.distributed.tensor import _rules

    DTensor.__torch_function__ = staticmethod(_rules.dispatch)
    add_safe_globals([_rebuild])


def _holding(part: Tensor, placing: Placing, cls: type[DTensor] = DTensor) -> DTensor:
    _take_over_ops()
    tensor: Any = detached(part, cls)
    tensor._placing = placing
    held: DTensor = tensor
    return held


def _linked(result: Any, source: Tensor, node: str, backward: Callable[[Any], Tensor]) -> Any:
    if this_thread().levels and is_dual(source):
        raise NotImplementedError("Forward mode does not pass through a DTensor")
    if this_thread().grad and is_differentiable(result.dtype) and (edge := edge_of(source)) is not None:
        attach(result, named(Closure, node)(edge, backward))
    return result


def follow(tensor: DTensor, part: Tensor) -> DTensor:
    """Give `tensor` the history of its plain part."""
    followed: DTensor = _linked(tensor, part, "FromLocalBackward", _local_gradient)
    return followed


def _local_gradient(grad: Tensor) -> Tensor:
    return grad._held() if isinstance(grad, DTensor) else grad


def from_part(part: Tensor, placing: Placing) -> DTensor:
    return follow(_holding(part, placing), part)


def from_whole(whole: Tensor, placing: Placing) -> DTensor:
    """Keep this rank's part of a tensor that all ranks have."""
    tensor: DTensor = _linked(_holding(placing.part_of(whole), placing), whole, "ShardBackward", DTensor.full_tensor)
    return tensor


def _evenly_enlarged(placing: Placing) -> Placing:
    shape = list(placing.shape)
    for mesh_dim, dim in placing.splits:
        shape[dim] *= placing.mesh.size(mesh_dim)
    return placing._replace(shape=tuple(shape))


def _completed(term: Tensor, mesh: DeviceMesh, mesh_dim: int, op: str) -> Tensor:
    if op not in _REDUCTIONS:
        raise ValueError(f"Partial's reduce_op is one of {_REDUCTIONS}, not {op!r}")
    if this_thread().grad and term.requires_grad:
        raise NotImplementedError("A Partial tensor has no gradient in clorch. Pass its detach()")
    return _exchanges.reduced(mesh.get_group(mesh_dim), f"the {op} of a Partial tensor", [term], op.upper())[0]


def _refuse_grad_placements(given: Any) -> None:
    if given is not None:
        raise NotImplementedError("A gradient always has the placements of its DTensor. Drop grad_placements")


def _on_mesh(tensor: Tensor, mesh: DeviceMesh) -> Tensor:
    return tensor if tensor.is_meta or tensor.device.type == mesh.device_type else tensor.to(mesh._device())


def _rebuild(part: Tensor, grid: Any, splits: dict[int, int], shape: Sequence[int], is_parameter: bool) -> Any:
    mesh = DeviceMesh._of(*grid)
    placements = [Shard(splits[dim]) if dim in splits else Replicate() for dim in range(mesh.ndim)]
    placing = Placing.checked(mesh, placements, shape)
    return _holding(part, placing, _DTensorParameter if is_parameter else DTensor).requires_grad_(part.requires_grad)


def distribute_tensor(
    tensor: Tensor,
    device_mesh: DeviceMesh | None = None,
    placements: Sequence[Placement] | None = None,
    *,
    src_data_rank: int | None = 0,
) -> DTensor:
    """Divide the tensor that the mesh's rank `src_data_rank` has. With None, each rank takes a part of its own."""
    placing = Placing.checked(device_mesh or _default_mesh(), placements, tensor.shape)
    if not tensor.is_leaf:
        raise RuntimeError("distribute_tensor() takes a leaf, and this tensor was computed. Pass its detach()")
    if isinstance(tensor, DTensor):
        if tensor._placing != placing:
            raise ValueError("This is a DTensor with another mesh or other placements already. Use redistribute()")
        return tensor
    whole = _on_mesh(tensor.detach(), placing.mesh).clone()
    for group in placing.mesh.get_all_groups() if src_data_rank is not None and not whole.is_meta else ():
        broadcast(whole, group=group, group_src=src_data_rank)
    distributed: DTensor = from_whole(whole, placing).requires_grad_(tensor.requires_grad)
    return distributed
