"""How tensors are pickled and copied. `copy.copy` goes through the pickling, and so shares the storage."""

from __future__ import annotations

import copy
from collections import OrderedDict
from typing import Any

from clorch import _utils
from clorch._core.dispatch.define import method
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.formats import strided
from clorch._core.tensor.making import over
from clorch._dispatching.wrappers import dispatches
from clorch._runtime.memory.value import Absent
from clorch._runtime.observe import callsite
from clorch._tensor import _rebuild_from_type_v2
from clorch.storage._tensor_methods import untyped_storage
from clorch.storage._thread_options import thread_options
from clorch.storage._typed_storage import NAMED


@method
def __reduce_ex__(self: Tensor, protocol: Any) -> tuple[Any, ...]:
    if type(self).__reduce__ is not object.__reduce__:
        return tuple(self.__reduce__())
    for hook in (self._backward_hooks or {}).values():
        if not hasattr(hook, "__torch_unserializable__"):
            callsite.warn(f"The tensor's backward hook {hook!r} is not saved. Register it again after loading")
    rebuild, arguments = _reduce_data(self)
    state = _utils._get_obj_state(self)
    cls = getattr(self, "_strided_class", type(self))
    if cls is Tensor and not state:
        return rebuild, arguments
    return _rebuild_from_type_v2, (rebuild, cls, arguments, state)


def _reduce_data(tensor: Any) -> tuple[Any, tuple[Any, ...]]:
    if tensor.layout is not strided:
        return _utils._rebuild_sparse_tensor, (tensor.layout, tensor._saved_parts())
    layout = tensor._layout
    if dispatches(tensor) and tensor._storage.shared is None and isinstance(tensor._storage.value.source, Absent):
        geometry = (layout.dtype, layout.shape, layout.strides, tensor._offset, tensor.layout, layout.device)
        return _utils._rebuild_wrapper_subclass, (type(tensor), *geometry, tensor.requires_grad)
    if tensor.is_meta:
        if thread_options.skip_data:
            callsite.warn("A meta tensor is saved with no storage, so skip_data reserves no room for it")
        arguments = (layout.dtype, layout.shape, layout.strides, tensor.requires_grad)
        return _utils._rebuild_meta_tensor_no_storage, arguments
    window: tuple[Any, ...] = (tensor._offset, layout.shape, layout.strides, tensor.requires_grad, OrderedDict())
    flags = [{"conj" if layout.dtype.is_complex else "neg": True}] if layout.flipped else []
    if layout.dtype in NAMED["cpu"]:
        return _utils._rebuild_tensor_v2, (tensor.storage(), *window, *flags)
    return _utils._rebuild_tensor_v3, (untyped_storage(tensor), *window, layout.dtype, *flags)


@method
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if self.grad_fn is not None:
        raise RuntimeError(
            "deepcopy takes only graph leaves, and this tensor was computed by "
            f"{self.grad_fn.name()}: copy its detach() instead"
        )
    cell = copy.deepcopy(untyped_storage(self), memo)._cell
    twin = memo[id(self)] = over(cell, self._layout, self._offset, type(self))
    twin._requires_grad = self._requires_grad
    if self._grad is not None:
        twin._grad = copy.deepcopy(self._grad, memo)
    state = _utils._get_obj_state(self)
    return _utils._set_obj_state(twin, copy.deepcopy(state, memo)) if state else twin


@method
def module_load(self: Tensor, other: Tensor, assign: bool = False) -> Any:
    """What takes this tensor's place when `other` is loaded into it from a state dict."""
    return other.detach() if assign else self.copy_(other).detach()
