"""Making DTensors: from a tensor, from a module's parameters, and from nothing."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tensor import formats
from clorch._core.tensor.base import Tensor
from clorch._operators import factories, sampling
from clorch._runtime.ir import dtypes
from clorch.distributed._movements import broadcast
from clorch.distributed.device_mesh import DeviceMesh, _default_mesh
from clorch.distributed.tensor import _on_devices
from clorch.distributed.tensor._dtensor import DTensor, on_mesh
from clorch.distributed.tensor._moves import moved
from clorch.distributed.tensor._parts import from_whole
from clorch.distributed.tensor._placing import checked_placing
from clorch.distributed.tensor.placement_types import Placement
from clorch.nn.modules.module import Module
from clorch.nn.parameter import Parameter

Function = Callable[..., Any]
Placements = Sequence[Placement] | None


def distribute_tensor(
    tensor: Tensor,
    device_mesh: DeviceMesh | None = None,
    placements: Placements = None,
    *,
    src_data_rank: int | None = 0,
) -> DTensor:
    """Divide the tensor that the mesh's rank `src_data_rank` has. With None, each rank takes a part of its own."""
    placing = checked_placing(device_mesh or _default_mesh(), placements, tensor.shape)
    if not tensor.is_leaf:
        raise RuntimeError("distribute_tensor() takes a leaf, and this tensor was computed. Pass its detach()")
    if isinstance(tensor, DTensor):
        if tensor._placing != placing:
            raise ValueError("This is a DTensor with another mesh or other placements already. Use redistribute()")
        return tensor
    whole = on_mesh(tensor.detach(), placing.mesh).clone(memory_format=formats.contiguous_format)
    if src_data_rank is not None and not (whole.is_meta or placing.mesh._is_local):
        for group in placing.mesh.get_all_groups():
            broadcast(whole, group=group, group_src=src_data_rank)
    distributed: DTensor = from_whole(whole, placing).requires_grad_(tensor.requires_grad)
    return distributed


def distribute_module(
    module: Module,
    device_mesh: DeviceMesh | None = None,
    partition_fn: Function | None = None,
    input_fn: Function | None = None,
    output_fn: Function | None = None,
) -> Module:
    """`partition_fn(name, module, mesh)` divides parameters, and all other ones and the buffers are replicated.

    `input_fn(module, inputs, mesh)` and `output_fn(module, outputs, mesh)` run around each call.
    """
    mesh = device_mesh or _default_mesh()
    if getattr(module, "_distribute_module_applied", False):
        raise RuntimeError(f"distribute_module() may be applied only once to this {type(module).__name__}")
    before, after = (each and _with_mesh(each, mesh) for each in (input_fn, output_fn))
    for name, inner in module.named_modules():
        if partition_fn is not None:
            partition_fn(name, inner, mesh)
        _replicate_the_rest(inner, mesh)
    if before:
        module.register_forward_pre_hook(before)
    if after:
        module.register_forward_hook(lambda module, inputs, outputs: after(module, outputs))
    vars(module)["_distribute_module_applied"] = True
    return module


def _with_mesh(function: Function, mesh: DeviceMesh) -> Function:
    count = len(inspect.signature(function).parameters)
    if count not in (2, 3):
        raise ValueError(
            f"input_fn and output_fn take a module, its inputs or outputs and a mesh, not {count} arguments"
        )
    return lambda module, given: function(*(module, given, mesh)[-count:])


def _replicate_the_rest(module: Module, mesh: DeviceMesh) -> None:
    for name, parameter in module._parameters.items():
        if parameter is not None and not isinstance(parameter, DTensor):
            module._parameters[name] = Parameter(distribute_tensor(parameter.data, mesh), parameter.requires_grad)
    for name, buffer in module._buffers.items():
        if buffer is not None and not isinstance(buffer, DTensor):
            module._buffers[name] = distribute_tensor(buffer, mesh)


def _factory(make: Function, is_random: bool = False) -> Function:
    def create(
        *size: Any,
        dtype: dtypes.dtype | None = None,
        layout: formats.layout = formats.strided,
        requires_grad: bool = False,
        device_mesh: DeviceMesh | None = None,
        placements: Placements = None,
    ) -> Any:
        if layout is not formats.strided:
            raise NotImplementedError(f"A DTensor is strided, not {layout}")
        mesh = device_mesh or _default_mesh()
        placing = checked_placing(
            mesh, placements, size[0] if len(size) == 1 and not isinstance(size[0], int) else size
        )
        if is_random:  # Equal seeds give the numbers of one device.
            return from_whole(make(placing.shape, dtype=dtype, device=mesh._device()), placing).requires_grad_(
                requires_grad
            )
        part = moved(make(placing.own_shape, dtype=dtype, device=mesh._device()), placing.completed, placing)
        if mesh._is_local:
            _on_devices.keep_divided(part, placing)
        return placing.holding(part).requires_grad_(requires_grad)

    create.__name__ = create.__qualname__ = make.__name__
    create.__doc__ = f"`torch.{make.__name__}` for a DTensor of the given whole size."
    return create


empty, ones, zeros = map(_factory, (factories.empty, factories.ones, factories.zeros))
rand, randn = _factory(sampling.rand, is_random=True), _factory(sampling.randn, is_random=True)


def full(size: Sequence[int], fill_value: Any, **options: Any) -> Any:
    """`torch.full` for a DTensor of the given whole size. The options are those of `zeros`."""
    return _factory(lambda shape, **given: factories.full(shape, fill_value, **given))(size, **options)
