"""Which part of a tensor this rank holds, and the moves between the part and the whole. None records a gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.checks import wrap_dim
from clorch._core.tensor.making import detached, value_of, wrap
from clorch._runtime.ir.layout import Shape
from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.tensor import _exchanges
from clorch.distributed.tensor.placement_types import Placement, Replicate, Shard


class Placing(NamedTuple):
    mesh: DeviceMesh
    placements: tuple[Placement, ...]
    shape: Shape

    @classmethod
    def checked(cls, mesh: DeviceMesh, placements: Sequence[Placement] | None, shape: Sequence[int]) -> Placing:
        if mesh._is_local:
            raise NotImplementedError(
                "A DTensor needs a mesh of ranks, and this one holds local devices. On such a mesh, fully_shard "
                "spreads ordinary tensors"
            )
        if placements is None:
            return cls.replicated(mesh, shape)
        if len(placements) != mesh.ndim:
            raise ValueError(f"A mesh of {mesh.ndim} dimensions needs as many placements, but got {list(placements)}")
        if not all(isinstance(each, Shard | Replicate) for each in placements):
            raise NotImplementedError(f"A DTensor is kept as Shard or Replicate, not as {list(placements)}")
        if not shape and any(each.is_shard() for each in placements):
            raise IndexError("A 0-dim tensor has no dimension to shard")
        wrapped = [Shard(wrap_dim(each.dim, len(shape))) if isinstance(each, Shard) else each for each in placements]
        return cls(mesh, tuple(wrapped), tuple(shape))

    @classmethod
    def replicated(cls, mesh: DeviceMesh, shape: Sequence[int]) -> Placing:
        return cls(mesh, (Replicate(),) * mesh.ndim, tuple(shape))

    @property
    def splits(self) -> list[tuple[int, int]]:
        """Each dimension of the mesh that divides the tensor, with the dimension that it divides."""
        return [(mesh_dim, each.dim) for mesh_dim, each in enumerate(self.placements) if isinstance(each, Shard)]

    def windows(self) -> list[tuple[Shape, Shape]]:
        """The shape and offset of the whole, and then of what is left to this rank after each split."""
        shape, offset = list(self.shape), [0] * len(self.shape)
        found = [(self.shape, tuple(offset))]
        for mesh_dim, dim in self.splits:
            index = self.mesh.get_local_rank(mesh_dim)
            start, shape[dim] = _exchanges.own_range(shape[dim], self.mesh.size(mesh_dim), index)
            offset[dim] += start
            found.append((tuple(shape), tuple(offset)))
        return found

    def part_of(self, whole: Tensor) -> Tensor:
        """A copy, which does not keep the whole alive."""
        value = value_of(whole)
        if not self.splits:
            return wrap(value)
        if not whole.is_meta:
            value.array()  # A slice of a pending value could come out as a NumPy view.
        shape, offset = self.windows()[-1]
        window = tuple(slice(start, start + size) for start, size in zip(offset, shape, strict=True))
        return wrap(value_of(wrap(value)[window]))

    def whole_of(self, part: Tensor) -> Tensor:
        """A collective, unless the tensor is replicated."""
        part = detached(part)
        if part.is_meta:
            whole: Tensor = part.new_empty(self.shape)
            return whole
        for (mesh_dim, dim), (shape, _) in zip(self.splits[::-1], self.windows()[-2::-1], strict=True):
            purpose = f"the gathering of a DTensor of shape {list(self.shape)}"
            (part,) = _exchanges.gathered(self.mesh.get_group(mesh_dim), purpose, [part], [shape], [dim])
        return wrap(value_of(part))
