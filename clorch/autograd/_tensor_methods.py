"""The part of Tensor's interface that concerns autograd."""

from __future__ import annotations

import inspect
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NoReturn

from clorch._core.dispatch.define import composite, method, tensor_property
from clorch._core.dispatch.destinations import Form
from clorch._core.tape.graph import (
    AccumulateGrad,
    gradient_holders,
    is_differentiable,
    lost_history_error,
    refresh_view,
)
from clorch._core.tape.hooks import RemovableHandle, add_hook
from clorch._core.tape.node import Node
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, is_hollow, over
from clorch._runtime.ir import dtypes
from clorch._runtime.memory.value import Absent
from clorch._runtime.observe import callsite
from clorch._runtime.record.threads import this_thread
from clorch.autograd import _backward


@method
def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    if not isinstance(requires_grad, bool):
        raise TypeError(f"requires_grad must be a bool, not {type(requires_grad).__name__}")
    if not self.is_leaf:
        if not requires_grad:
            raise RuntimeError(
                "requires_grad can be changed only on a leaf, and this tensor was computed. Use detach() instead."
            )
    elif requires_grad and not is_differentiable(self.dtype):
        raise RuntimeError(f"A {self.dtype} tensor cannot require grad: that takes a floating point or complex dtype")
    if requires_grad and self._counter is None and not self._requires_grad and not this_thread().inference:
        raise RuntimeError("A tensor made in inference mode can come to require grad only in that mode. Use a clone()")
    self._requires_grad = requires_grad
    return self


def _refuse_deletion(self: Tensor) -> NoReturn:
    raise RuntimeError("This attribute of a tensor cannot be deleted")


@tensor_property(setter=inspect.unwrap(requires_grad_), deleter=_refuse_deletion)
def requires_grad(self: Tensor) -> bool:
    if self._base is not None:
        refresh_view(self)
    return self._requires_grad


@tensor_property()
def grad_fn(self: Tensor) -> Node | None:
    refresh_view(self)
    if self._history_is_lost:
        raise lost_history_error(self)
    return self._node


@tensor_property()
def is_leaf(self: Tensor) -> bool:
    refresh_view(self)
    return self._node is None


@tensor_property()
def volatile(self: Tensor) -> bool:
    callsite.warn("No tensor is volatile any more. Use torch.no_grad()")
    return False


@tensor_property()
def output_nr(self: Tensor) -> int:
    return self._output_index


def _accumulator_of(leaf: Tensor) -> Node | None:
    return None if leaf._accumulator is None else leaf._accumulator()


def _grad_dtype(tensor: Tensor) -> dtypes.dtype | None:
    node = _accumulator_of(tensor)
    return tensor.dtype if node is None or node.grad_dtype is None else node.grad_dtype or None


def _require_leaf(tensor: Tensor) -> None:
    if not tensor.is_leaf:
        raise RuntimeError("Only a leaf has a grad_dtype")


def _set_grad_dtype(self: Tensor, dtype: dtypes.dtype | None) -> None:
    if dtype is not None and not isinstance(dtype, dtypes.dtype):
        raise RuntimeError(f"grad_dtype takes a dtype or None, not {type(dtype).__name__}")
    _require_leaf(self)
    if dtype is not None and self._grad is not None and self._grad.dtype is not dtype:
        raise RuntimeError(f"The gradient is {self._grad.dtype} already. Set grad to None before choosing {dtype}")
    node = _accumulator_of(self) or AccumulateGrad(self)
    node.grad_dtype, gradient_holders[id(self)] = dtype or False, self
    self._accumulator = lambda: node  # type: ignore[assignment]  # The choice lives on the node, so that must stay.


@tensor_property(setter=_set_grad_dtype)
def grad_dtype(self: Tensor) -> dtypes.dtype | None:
    """What a leaf's gradients are converted to. None leaves them as they come."""
    _require_leaf(self)
    return _grad_dtype(self)


def _set_grad(self: Tensor, grad: Any) -> None:
    if grad is not None:
        if not isinstance(grad, Tensor):
            raise TypeError(f"grad takes a tensor or None, not {type(grad).__name__}")
        if grad is self:
            raise RuntimeError("A tensor cannot be its own grad")
        if grad.shape != self.shape or grad.device is not self.device or _grad_dtype(self) not in (None, grad.dtype):
            raise RuntimeError(
                f"A gradient of {grad.dtype} {list(grad.shape)} on {grad.device} does not fit a tensor of "
                f"{self.dtype} {list(self.shape)} on {self.device}"
            )
        if self._accumulator is None:
            gradient_holders[id(self)] = self
    self._grad = grad


@tensor_property(setter=_set_grad, deleter=lambda self: _set_grad(self, None))
def grad(self: Tensor) -> Tensor | None:
    if self._grad is None and self._node is not None and not self._retains_grad:
        callsite.warn(
            "This tensor is not a leaf, so its .grad is None. backward() fills it only "
            "after a call of .retain_grad() on it"
        )
    return self._grad


def _lacks_elements(tensor: Tensor) -> bool:
    return (
        is_hollow(tensor)
        and not tensor.is_meta
        and type(tensor._storage.value.source) is Absent
        and tensor._storage.shared is None
    )


def _set_data(self: Tensor, data: Any) -> None:
    if not isinstance(data, Tensor):
        raise TypeError(f"data takes a tensor, not {type(data).__name__}")
    if self._requires_grad and not is_differentiable(data.dtype):
        raise RuntimeError("This tensor requires grad, so its new data needs a floating point or complex dtype")
    if data.layout is not self.layout or _lacks_elements(data) != _lacks_elements(self):
        raise RuntimeError(
            f"The data of a {self.layout} {type(self).__name__} cannot be a {data.layout} {type(data).__name__}"
        )
    self._storage.tell_watchers()
    if data._layout is not self._layout or data._offset != self._offset:
        self._tangents = None
    if data._storage is not self._storage:
        self._base, self._unwritable_because, self._history_is_lost = None, None, False
    self._storage, self._layout, self._offset = data._storage, data._layout, data._offset


@tensor_property(setter=_set_data, deleter=_refuse_deletion)
def data(self: Tensor) -> Tensor:
    if not is_hollow(self) and this_thread().dispatcher is None:
        return over(self._storage, self._layout, self._offset)
    alias: Tensor = self.detach()
    alias._counter = None if this_thread().inference else [0]
    return alias


@composite(Form.METHOD)
def detach(input: Tensor) -> Tensor:
    return detached(input)


@method
def detach_(input: Tensor) -> Tensor:
    if input._base is not None:
        raise RuntimeError("detach_() does not work on a view. Use detach().")
    if input._node is not None:
        input._storage.tell_watchers()
    input._node, input._output_index, input._requires_grad, input._tangents = None, 0, False, None
    return input


@method
def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    _backward.backward(self, gradient, retain_graph, create_graph, inputs=inputs)


@method
def retain_grad(self: Tensor) -> None:
    if not self.requires_grad:
        raise RuntimeError("retain_grad() needs a tensor that requires grad")
    node = self._node
    if node is not None:
        self._retains_grad, gradient_holders[id(self)] = True, self
        node.retained = {**(node.retained or {}), self._output_index: weakref.ref(self)}


@tensor_property()
def retains_grad(self: Tensor) -> bool:
    return self._retains_grad


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Any]) -> RemovableHandle:
    if not self.requires_grad:
        raise RuntimeError("A hook would never run on this tensor, which does not require grad")
    node = self._node
    if node is None:
        self._backward_hooks = self._backward_hooks or OrderedDict()
        return add_hook(self._backward_hooks, hook)
    node.tensor_hooks = node.tensor_hooks or {}
    return add_hook(node.tensor_hooks.setdefault(self._output_index, OrderedDict()), hook)


@method
def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    if not self.requires_grad or not self.is_leaf:
        raise RuntimeError("post accumulate grad hooks can only be registered on leaf tensors that require gradient")
    self._post_accumulate_grad_hooks = self._post_accumulate_grad_hooks or OrderedDict()
    return add_hook(self._post_accumulate_grad_hooks, hook)
