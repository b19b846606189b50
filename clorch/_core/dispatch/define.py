"""The two ways to define an op, `@op` and `@composite`, and the forms that both derive."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from clorch._core.dispatch import apply, overriding, planner
from clorch._core.dispatch.destinations import Form, fitted, into, require_no_overlap, tensor_operands, without_autocast
from clorch._core.dispatch.plan import Plan
from clorch._core.dispatch.signature import Role, Signature, as_number, frozen, with_pytorch_keywords
from clorch._core.tape import graph
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.mutation import assign, before_shared_update, forgive_overwriting
from clorch._runtime.ir import dtypes
from clorch._runtime.memory import exhaustion
from clorch._runtime.record.threads import this_thread

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

_MOST_PLANS_PER_OP = 4096
_STATIC = Role.STATIC
# The in-place ops that accept a tensor whose elements repeat, as after `expand`, and what they then do.
on_expanded: dict[str, Function] = {}
_layout_of = operator.attrgetter("_layout")


def op(forms: Form = Form.FUNCTION, *, name: str | None = None, **declared: Any) -> Callable[[Function], Function]:
    """Define an op from a pure function of arrays. `declared` are the fields of `planner.Traits`."""
    traits = planner.Traits(**declared)
    forms |= Form.ELEMENTWISE if traits.pointwise and Form.OUT in forms else Form.FUNCTION

    def define(body: Function) -> Function:
        op_name = name or body.__name__.lstrip("_")
        signature, is_public = Signature(body, op_name), bool(forms) or not body.__name__.startswith("_")
        most_positional, leading_operands = signature.most_positional, signature.leading_operands
        plans: dict[Any, Plan] = {}

        @functools.wraps(body)
        def call(*args: Any, **kwargs: Any) -> Any:
            if overriding.in_use and overriding.applies(args, kwargs):
                return overriding.dispatch(call, args, kwargs)
            if not kwargs and len(args) <= leading_operands and this_thread().autocast is None:
                # What `_describe` gives for tensors and floats. Any other argument makes a key that no plan has.
                key: tuple[Any, ...] = (dtypes.default,)
                for argument in args:
                    key += (argument._layout if isinstance(argument, Tensor) else type(argument) is float and float,)
                plan = plans.get(key)
                if plan is not None:
                    return apply.call(plan, args)
            arguments = args
            if kwargs or len(args) > most_positional:
                if "out" in kwargs and Form.OUT in forms:
                    return into(kwargs.pop("out"), call, forms, args, kwargs)
                if traits.adapt is not None:
                    args, kwargs = traits.adapt(args, kwargs)
                arguments = signature.bind(args, kwargs)
            if this_thread().autocast is not None:
                arguments = signature.bind(args, kwargs) if arguments is args else arguments
                arguments = this_thread().autocast(op_name, arguments) or arguments
            key, operands = _describe(signature, arguments)
            plan = plans.get(key)
            if plan is None:
                if is_public and overriding.has_foreign_type(args, kwargs):
                    return overriding.dispatch(call, args, kwargs)
                whole = signature.bind(args, kwargs) if arguments is args else arguments
                plan = plans[key] = planner.build(body, signature, traits, whole)
                if len(plans) > _MOST_PLANS_PER_OP:
                    plans.pop(next(iter(plans)), None)
            return apply.call(plan, operands)

        return _publish(call, op_name, forms)

    return define


def composite(forms: Form = Form.FUNCTION, *, name: str | None = None) -> Callable[[_F], Function]:
    """Define an op from a function of tensors: a view, a choice between overloads, or a few other ops."""

    def define(body: Function) -> Function:
        op_name = name or body.__name__.lstrip("_")
        parameters = inspect.signature(body).parameters
        accepted, first = frozenset(parameters), next(iter(parameters.values()))
        needs_tensor = first.annotation == "Tensor" and first.kind is not first.VAR_POSITIONAL

        @functools.wraps(body)
        def call(*args: Any, **kwargs: Any) -> Any:
            if overriding.in_use and overriding.applies(args, kwargs):
                return overriding.dispatch(call, args, kwargs)
            if kwargs:
                if "out" in kwargs and Form.OUT in forms:
                    return into(kwargs.pop("out"), call, forms, args, kwargs)
                kwargs = with_pytorch_keywords(kwargs, accepted)
            try:
                if needs_tensor and args and not isinstance(args[0], Tensor):
                    raise TypeError(
                        f"{op_name}(): argument '{first.name}' must be Tensor, not {type(args[0]).__name__}"
                    )
                if this_thread().autocast is not None and (
                    converted := this_thread().autocast(op_name, (*args, *kwargs.values()))
                ):
                    keywords = dict(zip(kwargs, converted[len(args) :], strict=True))
                    return without_autocast(body, converted[: len(args)], keywords)
                return body(*args, **kwargs)
            except (TypeError, AttributeError):
                if not overriding.has_foreign_type(args, kwargs):
                    raise
            except MemoryError as error:
                raise exhaustion.translated(error) from None
            return overriding.dispatch(call, args, kwargs)

        return _publish(call, op_name, forms)

    return define


def method(function: _F) -> _F:
    """Add a plain function to Tensor under its own name."""
    setattr(Tensor, function.__name__, function)
    overriding.note_plain_method(function.__name__)
    return function


def tensor_property(setter: Function | None = None, deleter: Function | None = None) -> Callable[[_F], _F]:
    """Add a property to Tensor, named as its getter is."""

    def define(getter: _F) -> _F:
        setattr(Tensor, getter.__name__, property(getter, setter, deleter))
        if getter.__annotations__["return"] in ("Tensor", "Any"):
            overriding.note_plain_method(getter.__name__)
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
    is_selective = bool(forms & (Form.SEPARATE_TARGET | Form.ANY_TARGET))

    @functools.wraps(function)
    def call(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        if overriding.in_use and overriding.applies((input, *args), kwargs):
            return overriding.dispatch(call, (input, *args), kwargs)
        if not isinstance(input, Tensor):
            raise TypeError(f"{call.__name__}(): argument 'input' must be Tensor, not {type(input).__name__}")
        storage = input._storage
        if not input._layout.dense and input._layout.is_expanded and call.__name__ in on_expanded:
            return on_expanded[call.__name__](input, *args, **kwargs)
        if storage.shared is not None:
            before_shared_update(args)
        if input._base is not None and input._node is not None and input._unwritable_because is None:
            graph.forget_view_hooks(input)
        with storage.lock():
            since = graph.next_sequence_number()
            source = input.clone() if is_selective and storage.shared is not None else input
            result = without_autocast(function, (source, *args), kwargs)
            for argument in (*args, *kwargs.values()) if kwargs else args:
                if argument._storage is storage if isinstance(argument, Tensor) else type(argument) in (tuple, list):
                    require_no_overlap(input, tensor_operands(args, kwargs), forms)
            stored = fitted(result, input)
            assign(input, stored, None if source is input else source)
            if stored._node is not None:
                forgive_overwriting(input, result, stored._node, since)
        return input

    call.__name__ = call.__qualname__ = function.__name__ + "_"
    return call


def _publish(call: Function, name: str, forms: Form) -> Function:
    call.__name__ = name
    if "<locals>" in call.__qualname__:  # Pickle finds a function by this name.
        call.__qualname__ = name
    if Form.METHOD in forms:
        setattr(Tensor, name, call)
    if Form.INPLACE in forms:
        setattr(Tensor, name + "_", in_place(call, forms))
    return call


def _describe(signature: Signature, arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], list[Any]]:
    """What decides the plan, and the arguments that are inputs of its kernel."""
    key: list[Any] = [dtypes.default]
    operands: list[Any] = []
    position = -1
    for argument in arguments:
        position += 1
        if argument is signature.defaults[position]:
            key.append(...)
        elif signature.roles[position] is _STATIC:
            static = argument if type(argument) is int else frozen(argument)
            key.append((type(static), static))  # Otherwise 1, 1.0 and True would share a plan.
        elif isinstance(argument, Tensor):
            key.append(argument._layout)
            operands.append(argument)
        elif type(argument) is float:
            key.append(float)
            operands.append(argument)
        elif isinstance(argument, (tuple, list)):
            key.append(_describe_sequence(argument, operands))
        else:
            key.append(_describe_operand(argument, operands))
    return tuple(key), operands


def _describe_sequence(items: Sequence[Any], operands: list[Any]) -> tuple[Any, ...]:
    if all(map(isinstance, items, itertools.repeat(Tensor))):
        operands += items
        return tuple(map(_layout_of, items))
    return tuple([_describe_operand(item, operands) for item in items])


def _describe_operand(argument: Any, operands: list[Any]) -> Any:
    if isinstance(argument, Tensor):
        operands.append(argument)
        return argument._layout
    if argument is None:
        return None
    number = argument if type(argument) is float else as_number(argument)
    if type(number) is int and not -(2**63) <= number < 2**63:
        raise OverflowError(f"int too big to convert: {number}")
    operands.append(number)
    return type(number)
