"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, SupportsIndex

import clorch
from clorch._core import overriding
from clorch._core.missing import missing_names
from clorch._core.tensor import Tensor, detached

__all__ = ["Buffer", "Parameter"]


def _initial_data(data: Tensor | None, kind: str) -> Tensor:
    if data is None:
        data = clorch.empty(0)
    if not isinstance(data, Tensor):
        raise TypeError(f"{kind}() takes a tensor, not {type(data).__name__}")
    return data


class Parameter(Tensor):
    """A trainable leaf that shares its memory with `data`. Ops on it return plain tensors."""

    __torch_function__ = overriding.disabled

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        return detached(_initial_data(data, cls.__name__), cls).requires_grad_(requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        if id(self) not in memo:
            memo[id(self)] = type(self)(self.data.clone(), self.requires_grad)
        return memo[id(self)]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        from clorch import _utils

        arguments: tuple[Any, ...] = (self.data, self.requires_grad, OrderedDict())
        if state := _utils._get_obj_state(self):
            return _utils._rebuild_parameter_with_state, (*arguments, state)
        return _utils._rebuild_parameter, arguments

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class _BufferType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and getattr(instance, "_is_buffer", False)


class Buffer(Tensor, metaclass=_BufferType):
    """Marks a plain tensor as state that is not trained. `persistent=False` keeps it out of `state_dict()`."""

    __torch_function__ = overriding.disabled

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        data = _initial_data(data, cls.__name__)
        buffer = detached(data).requires_grad_(data.requires_grad)
        buffer.persistent, buffer._is_buffer = persistent, True
        return buffer


__getattr__ = missing_names(__name__)
