"""Modes that see every operator, and helpers for subclasses that define `__torch_dispatch__`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._dispatching import modes
from clorch._dispatching.calls import Call, tensors_in
from clorch._dispatching.tags import Tag
from clorch._runtime.record.threads import hiding, this_thread

__all__ = [
    "BaseTorchDispatchMode",
    "TorchDispatchMode",
    "is_in_torch_dispatch_mode",
    "is_traceable_wrapper_subclass",
    "is_traceable_wrapper_subclass_type",
    "return_and_correct_aliasing",
    "transform_subclass",
]


class TorchDispatchMode:
    """While it is entered, its `__torch_dispatch__` carries out every operator of this thread, below autograd."""

    def __init__(self, _dispatch_key: Any = None) -> None:
        if _dispatch_key is not None:
            raise NotImplementedError(f"A mode runs below autograd, and cannot run at {_dispatch_key}")

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_dispatch__")

    def __enter__(self) -> Self:
        if getattr(self.__torch_dispatch__, "__self__", None) is not self:
            raise RuntimeError("A mode's __torch_dispatch__ must be a plain method, not a class method or a static one")
        _push_mode(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _pop_mode()

    @classmethod
    def push(cls, *args: Any, **kwargs: Any) -> Self:
        return cls(*args, **kwargs)

    @classmethod
    def is_infra_mode(cls) -> bool:
        return False


class BaseTorchDispatchMode(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def _push_mode(mode: TorchDispatchMode) -> None:
    this_thread().push(modes.Mode(mode))


def _pop_mode() -> Any:
    if (mode := this_thread().dispatcher) is None:
        raise RuntimeError("No dispatch mode has been entered")
    this_thread().remove(mode)
    return mode.handler


def _get_current_dispatch_mode_stack() -> list[Any]:
    return [mode.handler for mode in modes.entered()]


def _get_current_dispatch_mode() -> Any:
    return next(reversed(_get_current_dispatch_mode_stack()), None)


def is_in_torch_dispatch_mode(include_infra_modes: bool = True) -> bool:
    return any(include_infra_modes or not each.is_infra_mode() for each in _get_current_dispatch_mode_stack())


@contextlib.contextmanager
def _disable_current_modes() -> Iterator[list[Any]]:
    handlers = _get_current_dispatch_mode_stack()
    with hiding(*modes.entered()):
        yield handlers


def is_traceable_wrapper_subclass_type(t: type) -> bool:
    return issubclass(t, Tensor) and hasattr(t, "__tensor_flatten__") and hasattr(t, "__tensor_unflatten__")


def is_traceable_wrapper_subclass(t: object) -> bool:
    return is_traceable_wrapper_subclass_type(type(t))


def transform_subclass(
    t: Any, callback: Callable[[str, Any], Any], outer_size: Any = None, outer_stride: Any = None
) -> Any:
    """A wrapper like `t` around what `callback` makes of each of its inner tensors."""
    names, context = t.__tensor_flatten__()
    inner = {name: callback(name, getattr(t, name)) for name in names}
    size, stride = t.size() if outer_size is None else outer_size, t.stride() if outer_stride is None else outer_stride
    return type(t).__tensor_unflatten__(inner, context, size, stride)


def return_and_correct_aliasing(func: Any, args: Sequence[Any], kwargs: dict[str, Any] | None, out: Any) -> Any:
    """What a wrapper's handler should return: the arguments that the operator wrote to, or else `out`."""
    written, returns = Call(func, tuple(args), kwargs or {}).written(), func._schema.returns
    if func.is_view:
        for view in tensors_in(out):
            view._storage = args[0]._storage
    if not written or not returns or not all(each.is_write or func.namespace == "clorch" for each in returns):
        return out
    if Tag.inplace_view in func.tags:  # type: ignore[attr-defined]
        with modes.no_dispatch():
            func(*args, **(kwargs or {}))
    return written[0] if len(returns) == 1 else tuple(written)


__getattr__ = missing_names(__name__)
