"""The boxes of a tensor that this process holds: all of it, a rank's part, or one for each local device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._checkpointing.tree import Array
from clorch._core.tensor import formats
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host, value_of, wrap
from clorch._runtime.execute import spreading
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.layout import spec_of
from clorch._runtime.memory.value import Value, from_host_as
from clorch._runtime.system.deferred import jax
from clorch.distributed.checkpoint._boxes import Box
from clorch.distributed.tensor import DTensor, Replicate
from clorch.distributed.tensor._utils import compute_local_shape_and_global_offset

# What the other ranks hold of a Partial tensor whose first rank has it all. With other reductions, all have it all.
_IDENTITIES = {"sum": 0, "bxor": 0, "product": 1}


def is_dense(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout is formats.strided


def is_outside(tensor: Tensor) -> bool:
    return isinstance(tensor, DTensor) and _is_over_ranks(tensor) and tensor.device_mesh.get_coordinate() is None


def _is_over_ranks(tensor: DTensor) -> bool:
    """On a mesh of local devices, this process holds the whole."""
    return not tensor.device_mesh._is_local


def local(tensor: Tensor) -> Tensor:
    """A plain tensor over the memory that this rank holds."""
    return tensor._own_part() if isinstance(tensor, DTensor) else tensor.detach()


def _own_box(tensor: Tensor) -> Box:
    if not isinstance(tensor, DTensor):
        return Box.whole(tensor.shape)
    sizes, offsets = compute_local_shape_and_global_offset(tensor.shape, tensor.device_mesh, tensor.placements)
    return Box(tuple(offsets), tuple(sizes))


def _device_box(index: tuple[slice, ...], shape: tuple[int, ...]) -> Box:
    spans = [range(size)[part] for part, size in zip(index, shape, strict=True)]
    return Box(tuple(span.start for span in spans), tuple(map(len, spans)))


def held(tensor: Tensor) -> dict[Box, Callable[[], Array]]:
    """For each box, what brings it to the host. The array may be the tensor's own memory."""
    if is_outside(tensor):
        return {}
    if isinstance(tensor, DTensor) and any(each.is_partial() for each in tensor.placements):
        placements = [Replicate() if each.is_partial() else each for each in tensor.placements]
        tensor = tensor.detach().redistribute(placements=placements)
    if not (box := _own_box(tensor)).volume:
        return {}
    if _sharding(tensor) is not None:
        array = value_of(local(tensor)).array()
        if spreading.sharding_of(array) is not None:
            shards = array.addressable_shards
            return {_device_box(each.index, box.sizes): functools.partial(np.asarray, each.data) for each in shards}
    return {box: functools.partial(on_host, local(tensor))}


def _sharding(tensor: Tensor) -> Any:
    """How its storage is divided over local devices, if it is all of that."""
    storage = tensor._storage
    return storage.sharding if tuple(tensor.shape) == storage.layout.shape else None


def wanted(tensor: Tensor) -> list[Box]:
    if (sharding := _sharding(tensor)) is None:
        return [_own_box(tensor)]
    shape = tuple(tensor.shape)
    return list({_device_box(index, shape): None for index in sharding.addressable_devices_indices_map(shape).values()})


def assembled(like: Tensor, arrays: dict[Box, Array], dtype: dtypes.dtype) -> Tensor:
    """What goes into `local(like)`, from the boxes that it `wanted`."""
    if (sharding := _sharding(like)) is not None:
        shape = tuple(like.shape)
        with jax.enable_x64(True):
            spread = jax.make_array_from_callback(
                shape, sharding, lambda index: arrays[_device_box(index or (), shape)]
            )
        return wrap(Value(spec_of(shape, dtype, like.device), spread))
    (array,) = arrays.values()
    if isinstance(like, DTensor) and _is_over_ranks(like):
        for placement, at in zip(like.placements, like.device_mesh.get_coordinate() or (), strict=True):
            if at and (identity := _IDENTITIES.get(getattr(placement, "reduce_op", ""))) is not None:
                array = np.full_like(array, identity)
    return wrap(from_host_as(array, dtype))


def made_real(meta: Tensor, part: Tensor) -> Tensor:
    """What takes the place of a tensor on the meta device."""
    if not isinstance(meta, DTensor):
        return part.to(devices.CPU, meta.dtype)
    part = part.to(meta.device_mesh._device(), meta.dtype)
    return DTensor.from_local(part, meta.device_mesh, meta.placements, shape=meta.shape, stride=meta.stride())
