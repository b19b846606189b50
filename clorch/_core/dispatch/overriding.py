"""`__torch_function__`: subclasses, other tensor-like types and modes may take over a call."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.record.threads import Interceptor, hiding, this_thread

Function = Callable[..., Any]

# Until a subclass or a mode that overrides exists, no call looks for one.
in_use = False
_has_overriders = False
# While a profiler records: `observer.call(func, args, kwargs)` makes each call for which `observer.is_idle` holds.
_observer: Any = None

_plain_methods: list[str] = []
# What the plain methods were before they got their check.
_unchecked: dict[str, Any] = {}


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


def applies(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a call must go through `dispatch`."""
    observer = _observer
    return (observer is not None and observer.is_idle) or (_has_overriders and is_overridden(args, kwargs))


def is_overridden(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    return bool(this_thread().interceptor or overriders((*args, *kwargs.values())))


def has_foreign_type(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether an argument that is no Tensor overrides. Ops ask this only once they have refused such an argument."""
    return any(not isinstance(found, Tensor) for found in overriders((*args, *kwargs.values())))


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
    raise TypeError(
        f"no implementation found for '{func.__name__}': every __torch_function__ of {types} returned NotImplemented"
    )


def note_plain_method(name: str) -> None:
    """Methods that are no ops get their check when one is first needed, so that they cost nothing until then."""
    _plain_methods.append(name)


def start_looking() -> None:
    global _has_overriders
    _has_overriders = True
    _add_checks()


def observe(observer: Any) -> None:
    """Show every call to `observer`. None ends that, and takes the checks away again if nothing else needs them."""
    global _observer, in_use
    _observer = observer
    if observer is not None:
        _add_checks()
    elif not _has_overriders:
        in_use = False
        while _unchecked:
            name, member = _unchecked.popitem()
            setattr(Tensor, name, member)
            _plain_methods.append(name)


def _add_checks() -> None:
    global in_use
    in_use = True
    while _plain_methods:
        name = _plain_methods.pop()
        member = vars(Tensor)[name]
        _unchecked.setdefault(name, member)
        if isinstance(member, property):
            setattr(Tensor, name, member.getter(_overridable(member.fget)))
        else:
            setattr(Tensor, name, _overridable(member))


def _overridable(function: Any) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return dispatch(call, args, kwargs) if applies(args, kwargs) else function(*args, **kwargs)

    return call
