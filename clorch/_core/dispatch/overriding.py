"""Who may take over a call: first modes and types with `__torch_function__`, then dispatchers and hollow tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.formats import strided
from clorch._core.tensor.making import is_hollow
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.record.threads import Interceptor, ThreadState, hiding, this_thread

Function = Callable[..., Any]

# While a profiler records: `observer.call(func, args, kwargs)` makes each call for which `observer.is_idle` holds.
_observer: Any = None


# Asking a class for an attribute that it lacks is slow, and these are most of the other arguments.
_PLAIN = frozenset(
    [Tensor, int, float, bool, str, slice, dict, type(None), type(...), dtypes.dtype, devices.device, np.ndarray]
)


class Mode(Interceptor):
    """A `TorchFunctionMode` on the stack."""

    def __init__(self, handler: Any) -> None:
        self.handler = handler


def disabled(func: Function, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None) -> Any:
    """The `__torch_function__` of a subclass, such as Parameter, whose ops return plain tensors."""
    with without_subclasses():
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def without_subclasses() -> Iterator[None]:
    previous, this_thread().subclasses_override = this_thread().subclasses_override, False
    try:
        yield
    finally:
        this_thread().subclasses_override = previous


def without_modes() -> contextlib.AbstractContextManager[None]:
    return hiding(*[each for each in this_thread().transforms if isinstance(each, Mode)])


def overriders(arguments: Iterable[Any]) -> list[Any]:
    """One argument of each type that overrides, subclasses before their parents."""
    found: list[Any] = []
    for argument in arguments:
        for item in argument if isinstance(argument, tuple | list) else (argument,):
            kind = type(item)
            if kind is Tensor or getattr(kind, "__torch_function__", disabled) is disabled:
                continue
            if not isinstance(item, Tensor) and hasattr(kind, "untyped_storage"):
                continue  # One of PyTorch's own tensors would only call us back.
            if (this_thread().subclasses_override or not isinstance(item, Tensor)) and kind not in map(type, found):
                found.insert(
                    next((i for i, seen in enumerate(found) if isinstance(item, type(seen))), len(found)), item
                )
    return found


def applies(state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call must go through `take_over`."""
    if state.interceptor is not None or state.dispatcher is not None or (_observer is not None and _observer.is_idle):
        return True
    return _may_override(args, True) or (bool(kwargs) and _may_override(kwargs.values(), True))


def _may_override(arguments: Iterable[Any], looks_inside: bool) -> bool:
    for argument in arguments:
        kind = type(argument)
        if kind in _PLAIN:
            continue
        if isinstance(argument, (tuple, list)):
            if looks_inside and _may_override(argument, False):
                return True
        elif getattr(kind, "__torch_function__", disabled) is not disabled or is_hollow(argument):
            return True
    return False


def take_over(entry: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    state, given = this_thread(), (*args, *kwargs.values())
    if state.interceptor is not None or (_observer is not None and _observer.is_idle) or overriders(given):
        return dispatch(entry.function, args, kwargs)
    return past_functions(entry, args, kwargs)


def past_functions(entry: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The rest of a call, once no `__torch_function__` is left to ask."""
    state, given = this_thread(), (*args, *kwargs.values())
    if state.dispatcher is not None:
        return state.dispatcher.take_over(entry, args, kwargs)
    items = [item for each in given for item in (each if isinstance(each, tuple | list) else (each,))]
    hollow = [item for item in items if is_hollow(item) and (state.subclasses_dispatch or item.layout is not strided)]
    if not hollow:
        return entry.plainly(args, kwargs)
    # A wrapper may hold a sparse tensor, and not the other way round.
    return min(hollow, key=lambda tensor: tensor.layout is not strided)._take_over(entry, args, kwargs)


def is_overridden(arguments: Sequence[Any]) -> bool:
    return bool(this_thread().interceptor or overriders(arguments))


def dispatch(func: Function, args: Sequence[Any], kwargs: dict[str, Any], relevant: Iterable[Any] | None = None) -> Any:
    if (observer := _observer) is not None and observer.is_idle:
        return observer.call(func, args, kwargs)
    found = overriders((*args, *kwargs.values()) if relevant is None else relevant)
    types = tuple(map(type, found))
    if (mode := this_thread().interceptor) is not None:
        with hiding(mode):
            result = mode.handler.__torch_function__(func, types, args, kwargs)
        if result is not NotImplemented:
            return result
    for overrider in found:
        result = overrider.__torch_function__(func, types, args, kwargs)
        if result is not NotImplemented:
            return result
    if func.__name__.endswith("__") and hasattr(Tensor, f"__r{func.__name__[2:]}"):  # Python asks the other operand.
        return NotImplemented
    raise TypeError(
        f"no implementation found for '{func.__name__}': every __torch_function__ of {types} returned NotImplemented"
    )


def observe(observer: Any) -> None:
    """Show every call to `observer`. None ends that."""
    global _observer
    _observer = observer
