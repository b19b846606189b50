"""A sharded module on the tape: where its backward pass begins and ends, and what is saved of its parameters."""

from __future__ import annotations

import types
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from clorch._core.tape.graph import Grads, edge_of
from clorch._core.tape.hooks import RemovableHandle, add_hook
from clorch._core.tape.node import Edge, Node
from clorch._core.tape.saved import Packed, Packer
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, over, value_of
from clorch._runtime.ir.layout import Layout, layout_of
from clorch._runtime.memory.storage import Storage
from clorch._runtime.memory.value import Value
from clorch.distributed.fsdp import _order
from clorch.distributed.fsdp._placings import gathered_placing
from clorch.distributed.tensor._dispatch import dispatch
from clorch.distributed.tensor._dtensor import DTensor
from clorch.distributed.tensor._parts import fitted, from_part, part_of
from clorch.distributed.tensor._placing import Placing
from clorch.nn.parameter import Parameter

if TYPE_CHECKING:
    from clorch.distributed.fsdp._unit import Unit


class ShardsBackward(Node):
    """Launches the reduction of the whole parameters' gradients. It is older than a call's nodes, so it runs last."""

    runs_without_gradients = True

    def __init__(self, unit: Unit) -> None:
        self.delivery = _order.calls.spare_node or DeliveryBackward(())
        self.delivery.edges = [edge_of(shard) for shard in unit.shards]
        _order.calls.spare_node = DeliveryBackward(()) if _order.calls.depth else None
        super().__init__([(self.delivery, 0)])
        self.unit, self.output_count = unit, len(unit.shards)

    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        self.delivery.finish = self.unit.end_backward(grads)
        return (None,)


class DeliveryBackward(Node):
    """Waits for that, and hands the shards their gradients. It is made early, so that another unit runs between."""

    runs_without_gradients = True
    finish: Callable[[], Grads] | None = None

    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        finish, self.finish = self.finish, None
        return [None] * len(wanted) if finish is None else finish()


class UnshardBackward(Node):
    """Follows an output. Its second edge makes every rank reach the reduction, whichever parameters it used."""

    def __init__(self, edge: Edge, end: ShardsBackward) -> None:
        super().__init__((edge, (end, 0)))
        self.unit = end.unit

    def pull_back(self, grads: Grads, wanted: tuple[bool, ...]) -> Grads:
        self.unit.begin_backward()
        return grads[0], None


class _Regathered(Packed):
    """What the tape keeps of a whole parameter, or of a view of one."""

    def __init__(self, unit: Unit, index: int, window: Layout, offset: int) -> None:
        self.unit, self.index, self.window, self.offset = unit, index, window, offset

    def unpack(self) -> Value:
        self.unit.gather_for_backward()
        return self.unit.wholes[self.index]._storage.read(self.window, self.offset)


class _WatchedStorage(Storage):
    """Tells its unit which values were read from it."""

    __slots__ = ("index", "unit")
    index: int
    unit: Unit

    def read(self, window: Layout, offset: int) -> Value:
        value = super().read(window, offset)
        self.unit.regathered[value] = _Regathered(self.unit, self.index, window, offset)
        return value


class _Whole(Parameter):
    """A gathered parameter. Its `grad` is the shard's, so that clearing or clipping it has its effect."""

    _shard: Any
    _place: tuple[Unit, int]

    @property
    def _grad(self) -> Any:
        return self._shard._grad

    @_grad.setter
    def _grad(self, grad: Any) -> None:
        self._shard._grad = grad

    grad = _grad

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> RemovableHandle:
        """The hook sees this rank's gradient before the reduction. This object serves every later gathering too."""
        if not self._shard.requires_grad:
            raise RuntimeError("A parameter that does not require a gradient cannot have a hook for it")
        unit, index = self._place
        unit.hooked[index] = self
        self._post_accumulate_grad_hooks = self._post_accumulate_grad_hooks or OrderedDict()
        return add_hook(self._post_accumulate_grad_hooks, hook)

    def _through_hooks(self, part: Tensor) -> Tensor | None:
        shard, placing = self._shard, self._placing
        self._shard = types.SimpleNamespace(_grad=part.clone() if placing is None else from_part(part.clone(), placing))
        try:
            for hook in list((self._post_accumulate_grad_hooks or {}).values()):
                hook(self)
            return None if self._grad is None else plain_gradient(self._grad, placing)
        finally:
            self._shard = shard

    def _take_elements(self, other: Tensor) -> None:
        self._storage, self._layout, self._offset = other._storage, other._layout, other._offset


def plain_gradient(grad: Tensor, placing: Placing | None) -> Tensor:
    """This rank's part of the gradient of a gathered parameter that is placed so."""
    return detached(grad if placing is None else part_of(fitted(grad, placing), placing))


class _WholeDTensor(_Whole, DTensor):
    """The same for one that tensor parallelism divides."""

    __torch_function__: Any = staticmethod(dispatch)


def whole_parameter(unit: Unit, index: int, data: Tensor) -> Tensor:
    value = value_of(data)
    storage = _WatchedStorage(value, layout_of(value.spec))
    storage.unit, storage.index = unit, index
    placing = gathered_placing(unit.exchange.mesh, unit.shards[index])
    whole = over(storage, storage.layout, cls=_Whole if placing is None else _WholeDTensor)
    if index in unit.hooked:
        unit.hooked[index]._take_elements(whole)
        whole = unit.hooked[index]
    whole._placing, whole._shard, whole._place = placing, unit.shards[index], (unit, index)
    value_of(whole)  # Ops take a storage's own value without reading it.
    return whole


def packer(regathered: weakref.WeakKeyDictionary[Value, Packed], outer: Packer | None) -> Packer:
    return lambda value, tensor: regathered.get(value) or (value if outer is None else outer(value, tensor))
