"""`Variable`, which older scripts wrap their tensors in."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from clorch._core.tape import engine
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached, is_hollow

__all__ = ["Variable"]


class _Engine:
    def queue_callback(self, callback: Callable[[], Any]) -> None:
        """Call this when the backward pass that is running has finished."""
        if engine.passes.current is None:
            raise RuntimeError("queue_callback() works only during a backward pass")
        engine.passes.current.callbacks.append(callback)


class _VariableMeta(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableMeta):
    """Every tensor is an instance. Calling it gives a new leaf over the same data."""

    _execution_engine = _Engine()

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False) -> Any:
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"Variable() takes a tensor, not {type(data).__name__}")
        if volatile:
            warnings.warn("Variable() ignores volatile. Use torch.no_grad()", stacklevel=2)
            if requires_grad:
                raise ValueError("volatile=True contradicts requires_grad=True")
        data = Tensor() if data is None else data
        return (data.detach() if is_hollow(data) or data._placing else detached(data)).requires_grad_(
            bool(requires_grad)
        )
