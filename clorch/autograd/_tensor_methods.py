"""The part of Tensor's interface that concerns autograd."""

from __future__ import annotations

import inspect
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from clorch._core.dispatch.define import composite, method, tensor_property
from clorch._core.dispatch.destinations import Form
from clorch._core.tape.graph import gradient_holders, is_differentiable, refresh_view
from clorch._core.tape.hooks import RemovableHandle, add_hook
from clorch._core.tape.node import Node
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, over
from clorch._runtime.observe import callsite
from clorch.autograd import _backward


@method
def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    if not isinstance(requires_grad, bool):
        raise TypeError(f"requires_grad must be a bool, not {type(requires_grad).__name__}")
    if self.grad_fn is not None:
        if not requires_grad:
            raise RuntimeError(
                "requires_grad can be changed only on a leaf, and this tensor was computed. Use detach() instead."
            )
    elif requires_grad and not is_differentiable(self.dtype):
        raise RuntimeError(f"A {self.dtype} tensor cannot require grad: that takes a floating point or complex dtype")
    self._requires_grad = requires_grad
    return self


@tensor_property(setter=inspect.unwrap(requires_grad_))
def requires_grad(self: Tensor) -> bool:
    if self._base is not None:
        refresh_view(self)
    return self._requires_grad


@tensor_property()
def grad_fn(self: Tensor) -> Node | None:
    refresh_view(self)
    return self._node


@tensor_property()
def is_leaf(self: Tensor) -> bool:
    return self.grad_fn is None


@tensor_property()
def output_nr(self: Tensor) -> int:
    return self._output_index


def _set_grad(self: Tensor, grad: Any) -> None:
    if grad is not None:
        if not isinstance(grad, Tensor):
            raise TypeError(f"grad takes a tensor or None, not {type(grad).__name__}")
        if grad is self:
            raise RuntimeError("A tensor cannot be its own grad")
        if grad._layout.spec is not self._layout.spec:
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


def _set_data(self: Tensor, data: Any) -> None:
    if not isinstance(data, Tensor):
        raise TypeError(f"data takes a tensor, not {type(data).__name__}")
    if self._requires_grad and not is_differentiable(data.dtype):
        raise RuntimeError("This tensor requires grad, so its new data needs a floating point or complex dtype")
    self._storage.tell_watchers()
    if data._layout is not self._layout or data._offset != self._offset:
        self._tangents = None
    if data._storage is not self._storage:
        self._base, self._unwritable_because, self._history_is_lost = None, None, False
    self._storage, self._layout, self._offset = data._storage, data._layout, data._offset


@tensor_property(setter=_set_data)
def data(self: Tensor) -> Tensor:
    return over(self._storage, self._layout, self._offset)


@composite(Form.METHOD)
def detach(input: Tensor) -> Tensor:
    return detached(input)


@method
def detach_(input: Tensor) -> Tensor:
    if input._base is not None:
        raise RuntimeError("detach_() does not work on a view. Use detach().")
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
