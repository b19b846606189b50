"""A user's hooks on saved tensors: `pack_hook(tensor)` is stored, and `unpack_hook` turns that back into a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clorch._core.tape.graph import attach, edge_of
from clorch._core.tape.saved import Packed, packed, packing
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, is_hollow, value_of, with_class, wrap
from clorch._runtime.memory.value import Value, without_data
from clorch._runtime.record.threads import this_thread


def packed_tensor(tensor: Tensor) -> Packed | Value:
    return packed(_value_of(tensor), tensor)


def _value_of(tensor: Tensor) -> Value:
    return without_data(tensor._layout.spec) if is_hollow(tensor) else value_of(tensor)


class PackedByHook(Packed):
    def __init__(
        self,
        pack_hook: Callable[[Tensor], Any],
        unpack_hook: Callable[[Any], Tensor],
        value: Value,
        tensor: Tensor | None,
    ) -> None:
        self.unpack_hook, self.spec = unpack_hook, value.spec
        shown = wrap(value) if tensor is None else _shown(tensor, value)
        version, recording = shown._counter and shown._counter[0], this_thread().grad
        try:
            this_thread().grad = False
            with packing(None):
                self.stored = pack_hook(shown)
        finally:
            this_thread().grad = recording
        if shown._counter and shown._counter[0] != version:
            raise RuntimeError("pack_hook wrote to the tensor that it was given. Write to a clone() of it instead")

    def unpack_tensor(self) -> Tensor:
        tensor = self.unpack_hook(self.stored)
        if not isinstance(tensor, Tensor):
            raise TypeError(f"unpack_hook returned {type(tensor)}, not a tensor")
        return tensor

    def unpack(self) -> Value:
        tensor = self.unpack_tensor()
        if tensor.shape != self.spec.shape:
            raise RuntimeError(f"unpack_hook returned shape {list(tensor.shape)}, not {list(self.spec.shape)}")
        return value_of(tensor.to(self.spec.device, self.spec.dtype))


def _shown(tensor: Tensor, value: Value) -> Tensor:
    """A tensor that an op may write to is shown as a copy, since an in-place op saves what it then overwrites."""
    if is_hollow(tensor) or (tensor._requires_grad and tensor._node is None):
        return tensor
    copy = wrap(value, dense_layout(tensor))
    copy = tensor._placing.holding(copy) if tensor._placing else with_class(copy, type(tensor))
    vars(copy).update(vars(tensor))
    if tensor._node is not None and (edge := edge_of(tensor)) is not None:
        attach(copy, *edge)
    return copy


class SavedTensor:
    """One of the tensors that a node has saved, as `grad_fn._raw_saved_self` and its like give it."""

    def __init__(self) -> None:
        raise RuntimeError("Only autograd makes a SavedTensor. Take one from an attribute such as _raw_saved_self")

    def unpack(self) -> Tensor | None:
        raise NotImplementedError

    def _stored(self) -> Any:
        raise NotImplementedError

    def _store(self, packed: PackedByHook) -> None:
        raise NotImplementedError

    def register_hooks(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        """Store `pack_hook(tensor)` from now on."""
        if not callable(pack_hook) or not callable(unpack_hook):
            raise TypeError("register_hooks() takes two functions")
        if isinstance(self._stored(), Packed):
            raise RuntimeError("This saved tensor has hooks already, or belongs to a checkpoint")
        tensor = self.unpack()
        if tensor is None:
            raise RuntimeError("No tensor is saved here, so there is nothing for hooks to pack")
        self._store(PackedByHook(pack_hook, unpack_hook, _value_of(tensor), tensor))
