"""The spec of a divided tensor: its mesh, placements and whole shape, and the box that this process holds."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.checks import wrap_dim
from clorch._core.tensor.making import detached
from clorch._runtime.ir.layout import Shape, packed_strides
from clorch.distributed._exchanges import own_range
from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.tensor.placement_types import Partial, Placement, Replicate, Shard, _StridedShard

# A dimension of the mesh, and the dimension of the tensor that it divides.
Split = tuple[int, int]

REPLICATE, SUM, AVERAGE = Replicate(), Partial("sum"), Partial("avg")
_REDUCTIONS = ("sum", "avg", "min", "max", "product", "band", "bor", "bxor")
_MOST_REMEMBERED = 4096


class Placing:
    """Made by `placing_of`. A process that drives a whole mesh of local devices holds the whole tensor."""

    # Gives DTensor, whose module needs this one.
    tensor_class: ClassVar[Callable[[], type[Tensor]]]

    def __init__(self, mesh: DeviceMesh, placements: tuple[Placement, ...], shape: Shape) -> None:
        self.mesh, self.placements, self.shape = mesh, placements, shape
        self._hash = hash((mesh, placements, shape))
        # In the order in which they apply.
        self.splits: list[Split] = [
            (mesh_dim, each.dim)
            for kind in (Shard, _StridedShard)
            for mesh_dim, each in enumerate(placements)
            if isinstance(each, kind)
        ]
        self.terms = {mesh_dim: each for mesh_dim, each in enumerate(placements) if isinstance(each, Partial)}
        self.own_shape, self.offset = self.box_after([] if mesh._is_local else self.splits)

    def box_after(self, splits: Sequence[Split]) -> tuple[Shape, Shape]:
        """The shape and offset of what these splits leave to this rank."""
        shape, offset = list(self.shape), [0] * len(self.shape)
        for mesh_dim, dim in splits:
            start, shape[dim] = own_range(shape[dim], self.mesh.size(mesh_dim), self.mesh.get_local_rank(mesh_dim))
            offset[dim] += start
        return tuple(shape), tuple(offset)

    def holding(self, part: Tensor, cls: type[Tensor] | None = None) -> Any:
        """A DTensor outside the graph. With this the core puts together one that it has taken apart."""
        default = Placing.tensor_class()
        tensor = detached(part, cls or default)
        tensor._placing = self
        if not part._layout.contiguous:
            tensor._take_strides(packed_strides(self.shape, part._layout.order))
        return tensor

    def divides(self, dim: int) -> bool:
        return any(dim == divided for _, divided in self.splits)

    def is_even(self, dims: Sequence[int] | None = None) -> bool:
        """Whether all parts have one size along `dims`, or along every dimension."""
        pieces = [1] * len(self.shape)
        for mesh_dim, dim in self.splits:
            pieces[dim] *= self.mesh.size(mesh_dim)
        return not any(self.shape[dim] % pieces[dim] for dim in (range(len(pieces)) if dims is None else dims))

    def with_placements(self, placements: Sequence[Placement]) -> Placing:
        return placing_of(self.mesh, tuple(placements), self.shape)

    @functools.cached_property
    def completed(self) -> Placing:
        """With its reductions carried out."""
        return self.with_placements([REPLICATE if each.is_partial() else each for each in self.placements])

    @functools.cached_property
    def whole(self) -> Placing:
        return replicated_on(self.mesh, self.shape)

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Placing) or self._hash != other._hash:
            return self is other
        return (self.mesh, self.placements, self.shape) == (other.mesh, other.placements, other.shape)

    def __hash__(self) -> int:
        return self._hash


def placing_of(mesh: DeviceMesh, placements: tuple[Placement, ...], shape: Shape) -> Placing:
    found: Placing | None = mesh._remembered.get((placements, shape))
    if found is None:
        found = Placing(mesh, placements, tuple(shape))
        remember(mesh, (placements, found.shape), found)
    return found


def remember(mesh: DeviceMesh, key: object, value: object) -> None:
    """An equal mesh may have other groups, so each keeps its own."""
    if len(mesh._remembered) >= _MOST_REMEMBERED:
        mesh._remembered.clear()
    mesh._remembered[key] = value


def replicated_on(mesh: DeviceMesh, shape: Sequence[int]) -> Placing:
    return placing_of(mesh, (REPLICATE,) * mesh.ndim, tuple(shape))


def checked_placing(mesh: DeviceMesh, placements: Sequence[Placement] | None, shape: Sequence[int]) -> Placing:
    """For what a script gave."""
    if placements is None:
        return replicated_on(mesh, shape)
    if len(placements) != mesh.ndim:
        raise ValueError(f"A mesh of {mesh.ndim} dimensions needs as many placements, but got {list(placements)}")
    wrapped = [_checked(each, len(shape)) for each in placements]
    if wrapped != with_strides_fitted(mesh, wrapped):
        raise NotImplementedError(
            f"A rank's part is one box, so a _StridedShard's split_factor must be the number of pieces that later "
            f"Shards make of its dimension. That is not so in {wrapped}"
        )
    return placing_of(mesh, tuple(wrapped), tuple(shape))


def _checked(placement: Placement, ndim: int) -> Placement:
    if isinstance(placement, Partial) and placement.reduce_op not in _REDUCTIONS:
        raise ValueError(f"Partial's reduce_op is one of {_REDUCTIONS}, not {placement.reduce_op!r}")
    if isinstance(placement, Partial | Replicate):
        return placement
    if not isinstance(placement, Shard | _StridedShard):
        raise TypeError(f"A placement is a Shard, a Replicate or a Partial, not {placement!r}")
    if not ndim:
        raise IndexError("A 0-dim tensor has no dimension to shard")
    return along(placement, wrap_dim(placement.dim, ndim))


def along(placement: Shard | _StridedShard, dim: int) -> Shard | _StridedShard:
    """The same kind of split, of another dimension."""
    return Shard(dim) if isinstance(placement, Shard) else _StridedShard(dim, split_factor=placement.split_factor)


def with_strides_fitted(mesh: DeviceMesh, placements: Sequence[Placement]) -> list[Placement]:
    """Each `_StridedShard` gets the factor that the later placements imply, or becomes a Shard if there is none."""
    fitted = list(placements)
    for mesh_dim, each in enumerate(placements):
        if isinstance(each, _StridedShard):
            later = [mesh.size(at) for at in range(mesh_dim + 1, mesh.ndim) if placements[at].is_shard(each.dim)]
            fitted[mesh_dim] = _StridedShard(each.dim, split_factor=math.prod(later)) if later else Shard(each.dim)
    return fitted
