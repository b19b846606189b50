"""A parameter as scripts see it: the same object as before, whose data is now this rank's part, flattened.

It is a plain tensor, so its `numel`, its norm and its optimizer's state are this rank's own. The DTensor that
`fully_shard` gathers is a view of it.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import devices
from clorch._runtime.ir.layout import packed_strides
from clorch.autograd.grad_mode import enable_grad, no_grad
from clorch.distributed.device_mesh import DeviceMesh
from clorch.distributed.tensor import DTensor, Replicate, Shard
from clorch.distributed.tensor._utils import compute_local_shape_and_global_offset
from clorch.nn import Module

# A module, and the name of a parameter in it.
Place = tuple[Module, str]

# What stands in for parameters now. Wrappers inside one another can share a module, and the latest prevails.
_shown: dict[Place, dict[Part, Tensor]] = {}
# The ids of the parameters whose data is whole for now.
_summoned: set[int] = set()


def is_sharded(parameter: Tensor) -> bool:
    # Lightning reads this attribute.
    return getattr(parameter, "_fsdp_flattened", False)


def whole_shape(parameter: Any) -> tuple[int, ...]:
    return tuple(parameter._fsdp_shape if is_sharded(parameter) else parameter.shape)


class Part:
    """The mesh's last dimension divides the parameter's first. A scalar counts as one row."""

    def __init__(self, parameter: Any, places: Sequence[Place], mesh: DeviceMesh, home: devices.device) -> None:
        self.parameter, self.places, self.mesh, self.home = parameter, places, mesh, home
        self.name, self.shape = f"{type(places[0][0]).__name__}.{places[0][1]}", whole_shape(parameter)
        self.is_divided = mesh.size(-1) > 1
        self.placements = [*[Replicate()] * (mesh.ndim - 1), Shard(0)]
        self.stored_shape = self.shape or (1,)
        self.box, (self.first_row, *_) = compute_local_shape_and_global_offset(self.stored_shape, mesh, self.placements)
        self.local_shape = (math.prod(self.box),) if self.is_divided else self.shape
        self.linked: Any = None
        if not is_sharded(parameter):
            parameter.grad = None
            parameter.data = self.local_of(parameter.detach()).to(home, copy=True)
            self._mark()
        elif parameter._fsdp_ranks != mesh.mesh.tolist():
            raise ValueError(f"Two wrappers share the parameter '{self.name}', so they must shard over the same ranks")

    def _mark(self) -> None:
        vars(self.parameter).update(_fsdp_flattened=True, _fsdp_shape=self.shape, _fsdp_ranks=self.mesh.mesh.tolist())

    def local_of(self, tensor: Any) -> Tensor:
        """This rank's part of a whole tensor or a DTensor of the parameter's shape."""
        if isinstance(tensor, DTensor):
            if tensor.placements == tuple(self.placements) and self._has_the_ranks(tensor.device_mesh):
                return tensor.to_local().reshape(self.local_shape)
            tensor = tensor.to(tensor.device_mesh.device_type).full_tensor()
        rows: Tensor = tensor.reshape(self.stored_shape)[self.first_row : self.first_row + self.box[0]]
        return rows.reshape(self.local_shape)

    def _has_the_ranks(self, mesh: DeviceMesh) -> bool:
        return bool(mesh.mesh.tolist() == self.mesh.mesh.tolist())

    def _as_dtensor(self, local: Tensor) -> DTensor:
        box, shape = local.detach().reshape(self.box), self.stored_shape
        return DTensor.from_local(box, self.mesh, self.placements, shape=shape, stride=packed_strides(shape))

    def whole_of(self, local: Tensor) -> Tensor:
        """A copy of the whole, on the mesh's device. All ranks must call this."""
        whole = self._as_dtensor(local).full_tensor().reshape(self.shape).detach()
        return whole if self.is_divided else whole.clone()

    def sharded_of(self, local: Tensor) -> Tensor:
        """A DTensor of the parameter's shape. A scalar has no such sharding, and is whole."""
        return self._as_dtensor(local) if self.shape else self.whole_of(local)

    def _link_state(self) -> tuple[Any, ...]:
        return self.parameter._storage, self.parameter._layout, self.parameter._offset, self.parameter.requires_grad

    def needs_shard(self) -> bool:
        """Whether the parameter, its data or its `requires_grad` were replaced since `new_shard`."""
        if self.is_summoned():
            return False
        held = [module._parameters.get(name) for module, name in self.places if (module, name) not in _shown]
        found = next((each for each in held if each is not self.parameter), self.parameter)
        if found is None or found.shape != self.local_shape:
            raise RuntimeError(
                f"The parameter '{self.name}' was removed or reshaped after it was sharded. This rank's part has the "
                f"shape {list(self.local_shape)}. Change values inside summon_full_params(), and shapes before wrapping"
            )
        if found is not self.parameter:
            self.parameter = found
            self._mark()
            self._install(None)
        return bool(self.linked != self._link_state())

    def new_shard(self) -> DTensor:
        """A DTensor that shares the parameter's memory."""
        if self.parameter.device.type != self.home.type:
            raise RuntimeError(
                f"The parameter '{self.name}' was moved to {self.parameter.device}, but is sharded on {self.home}. "
                "Move the model back. For a copy on the CPU, use a state dict with offload_to_cpu=True"
            )
        if not self.parameter.is_contiguous():
            self.parameter.data = self.parameter.data.contiguous()
        shard = self._as_dtensor(self.parameter)
        if self.home.type != self.mesh.device_type:
            shard = shard.to(self.home)
            self.parameter.data = shard.to_local().reshape(self.local_shape)
        self.linked = self._link_state()
        return shard

    def take_gradient(self, shard: Any) -> None:
        if shard.grad is None:  # It is unused, or waits unreduced.
            return
        with no_grad():
            grad, shard.grad = shard.grad.to_local().reshape(self.local_shape).detach(), None
            self.parameter.grad = grad if self.parameter.grad is None else self.parameter.grad.add_(grad)

    def show(self, tensor: Tensor) -> None:
        """Have the modules find `tensor` in place of the parameter, until `hide`."""
        if tensor.ndim > len(self.shape):
            with enable_grad():
                tensor = tensor.view(())
        self._install(tensor)

    def hide(self) -> None:
        if self in _shown.get(self.places[0], ()):
            self._install(None)

    def _install(self, tensor: Tensor | None) -> None:
        for place in self.places:
            shown = {part: each for part, each in _shown.pop(place, {}).items() if part is not self}
            if shown := shown if tensor is None else shown | {self: tensor}:
                _shown[place] = shown
            module, name = place
            module._parameters[name] = next(reversed(shown.values()), self.parameter)

    def is_seen_flattened(self) -> bool:
        return self.is_divided and not self.is_summoned() and self.places[0] not in _shown

    def is_summoned(self) -> bool:
        return id(self.parameter) in _summoned

    @contextlib.contextmanager
    def summoned(self, writes_back: bool, is_kept: bool, on_cpu: bool, with_grads: bool) -> Iterator[None]:
        """In the block, the parameter's data is whole. Without `is_kept`, this rank only helps the others."""
        if self.is_summoned():
            yield
            return
        parameter, local, grad = self.parameter, self.parameter.data, self.parameter.grad
        wholes = [None if each is None else self.whole_of(each) for each in (local, grad if with_grads else None)]
        if not is_kept:
            del wholes
            yield
            return
        parameter.grad = None
        parameter.data, parameter.grad = (each.cpu() if on_cpu and each is not None else each for each in wholes)
        del wholes
        guard = parameter.register_hook(_refuse_backward) if parameter.requires_grad else None
        _summoned.add(id(parameter))
        try:
            yield
        finally:
            _summoned.remove(id(parameter))
            if guard is not None:
                guard.remove()
            whole, whole_grad, parameter.grad = parameter.data, parameter.grad, None
            parameter.data, parameter.grad = local, grad
            if writes_back:
                self._write_back(whole, whole_grad, with_grads)

    def _write_back(self, whole: Tensor, grad: Tensor | None, with_grads: bool) -> None:
        if whole.shape != self.shape:
            raise RuntimeError(f"The sharded parameter '{self.name}' must keep its shape, {list(self.shape)}")
        with no_grad():
            self.parameter.copy_(self.local_of(whole))
            if with_grads:
                self.parameter.grad = None if grad is None else self.local_of(grad).to(self.parameter, copy=True)


def _refuse_backward(grad: Tensor) -> NoReturn:
    raise RuntimeError("A backward pass inside summon_full_params() would not reduce its gradients. Run it outside")
