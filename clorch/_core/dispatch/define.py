"""The two ways to define an op, `@op` and `@composite`, and the forms that both derive."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from clorch._core.dispatch.calls import Composite, Entry, KernelOp, Operator, Subscript
from clorch._core.dispatch.destinations import Form
from clorch._core.dispatch.planner import Planner
from clorch._core.dispatch.remembering import Remembering
from clorch._core.dispatch.traits import Traits
from clorch._core.dispatch.updating import InPlace
from clorch._core.tensor.base import Tensor

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)


def op(forms: Form = Form.FUNCTION, *, name: str | None = None, **declared: Any) -> Callable[[Function], Function]:
    """Define an op from a pure function of arrays. `declared` are the fields of `Traits`."""
    traits = Traits(**declared)
    forms |= Form.ELEMENTWISE if traits.pointwise and Form.OUT in forms else Form.FUNCTION

    def define(body: Function) -> Function:
        op_name = name or body.__name__.lstrip("_")
        return _publish(KernelOp(Planner(op_name, body, traits), forms), op_name)

    return define


def composite(forms: Form = Form.FUNCTION, *, name: str | None = None) -> Callable[[_F], Function]:
    """Define an op from a function of tensors: a view, a choice between overloads, or a few other ops."""

    def define(body: Function) -> Function:
        op_name = name or body.__name__.lstrip("_")
        return _publish(Composite(body, op_name, forms), op_name)

    return define


def by_layout(forms: Form = Form.FUNCTION, *, name: str | None = None) -> Callable[[_F], Function]:
    """Define a composite whose checks look at its tensors' layouts and its other arguments, and at nothing else.

    If it returns a `View` or a `Delegation`, later calls of the same kind do not run it.
    """

    def define(body: Function) -> Function:
        op_name = name or body.__name__.lstrip("_")
        return _publish(Remembering(body, op_name, forms), op_name)

    return define


def subscript(function: _F) -> _F:
    """Make a function `Tensor.__getitem__`, for the keys that hold more than ints, slices, None and `...`."""
    call = _function_of(Subscript(function))
    setattr(Tensor, function.__name__, call)
    return cast(_F, call)


def overridable(function: _F) -> _F:
    """A plain function, whose calls a mode or a tensor subclass may take over."""
    return cast(_F, _function_of(Entry(function)))


def method(function: _F) -> _F:
    """Add a plain function to Tensor under its own name."""
    function = overridable(function)
    setattr(Tensor, function.__name__, function)
    return function


def binary_operator(function: Function, general: Function) -> None:
    """Add `general` to Tensor under its own name. Where the operand is a tensor or a number, it must be `function`."""
    setattr(Tensor, general.__name__, _function_of(Operator(entry_of(function) or Entry(function), general)))


def tensor_property(setter: Function | None = None, deleter: Function | None = None) -> Callable[[_F], _F]:
    """Add a property to Tensor, named as its getter is."""

    def define(getter: _F) -> _F:
        gives_tensor = getter.__annotations__["return"] in ("Tensor", "Any")
        setattr(Tensor, getter.__name__, property(overridable(getter) if gives_tensor else getter, setter, deleter))
        return getter

    return define


def alias(function: Function, name: str) -> Function:
    """Give an op's methods a second name."""
    for suffix in ("", "_"):
        if function.__name__ + suffix in vars(Tensor):
            setattr(Tensor, name + suffix, vars(Tensor)[function.__name__ + suffix])
    return function


def in_place(function: Function, forms: Form = Form.FUNCTION) -> Function:
    """The form of an op that writes its result to its first argument."""
    call = _function_of(InPlace(entry_of(function) or Entry(function), function, forms))
    call.__name__ = call.__qualname__ = function.__name__ + "_"
    return call


def entry_of(function: Function) -> Entry | None:
    # `functools.wraps` copies the attribute to functions that do more.
    entry: Entry | None = getattr(function, "_entry", None)
    return entry if isinstance(entry, Entry) and entry.function is function else None


def _function_of(entry: Entry) -> Function:
    """A Python function in both builds, so that `inspect`, pickle and tracebacks see the same."""
    enter = entry.call

    @functools.wraps(entry.body)
    def call(*args: Any, **kwargs: Any) -> Any:
        return enter(args, kwargs)

    entry.function, vars(call)["_entry"] = call, entry
    return call


def _publish(entry: Entry, name: str) -> Function:
    call, forms = _function_of(entry), entry.forms
    call.__name__ = name
    if "<locals>" in call.__qualname__:  # Pickle finds a function by this name.
        call.__qualname__ = name
    if Form.METHOD in forms:
        setattr(Tensor, name, call)
    if Form.INPLACE in forms:
        setattr(Tensor, name + "_", in_place(call, forms))
    return call
