"""What happens when an op is called, up to its plan. There is one kind of entry for each kind of definition."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from clorch._core.dispatch import overriding
from clorch._core.dispatch.apply import apply
from clorch._core.dispatch.destinations import Form, into, without_autocast
from clorch._core.dispatch.memo import Memo
from clorch._core.dispatch.overriding import applies
from clorch._core.dispatch.plan import Plan
from clorch._core.dispatch.planner import Planner
from clorch._core.dispatch.signature import as_number, frozen, with_pytorch_keywords
from clorch._core.tensor.fields import TensorBase
from clorch._core.tensor.making import if_tensor
from clorch._core.tensor.subscripts import plain_view
from clorch._runtime.ir import dtypes
from clorch._runtime.memory import exhaustion
from clorch._runtime.record.threads import ThreadState, this_thread

Function = Callable[..., Any]
Planned = tuple[Plan, tuple[Any, ...]]


class Entry:
    """Calls `body`, unless a mode or an argument overrides the call. `function` is what scripts know it by."""

    def __init__(self, body: Function, forms: Form = Form.FUNCTION) -> None:
        self.body, self.forms, self.takes_out = body, forms, Form.OUT in forms
        self.function: Any = None

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        state = this_thread()
        if applies(state, args, kwargs):
            return overriding.take_over(self, args, kwargs)
        return self._call(state, args, kwargs)

    def plainly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The call as if nothing overrode it. The ops that it calls in turn may be."""
        return self._call(this_thread(), args, dict(kwargs))

    def _call(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs and self.takes_out and "out" in kwargs:
            return into(kwargs.pop("out"), self.function, self.forms, args, kwargs)
        return self.run(state, args, kwargs)

    def run(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return called(self.body, args, kwargs)

    def planned(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Planned | None:
        """The plan that the call comes to and its operands, if that is known without running anything."""
        return None


def carried_out(state: ThreadState, planned: Planned) -> Any:
    plan = planned[0]
    results = apply(state, plan, planned[1])
    return results[0] if plan.pack is None else plan.pack(results)


def called(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs) if kwargs else function(*args)


class KernelOp(Entry):
    def __init__(self, planner: Planner, forms: Form) -> None:
        Entry.__init__(self, planner.body, forms)
        self.planner, self.signature, self.adapt = planner, planner.signature, planner.traits.adapt
        self.memo = Memo()

    def run(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return carried_out(state, self.planned(state, args, kwargs))

    def planned(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Planned:
        arguments, is_bound = args, False
        if kwargs or len(args) > self.signature.most_positional:
            if self.adapt is not None:
                args, kwargs = self.adapt(args, kwargs)
            arguments, is_bound = self.signature.bind(args, kwargs), True
        if state.autocast is not None:
            arguments, is_bound = arguments if is_bound else self.signature.bind(args, kwargs), True
            arguments = tuple(state.autocast(self.signature.name, arguments) or arguments)
        level, are_operands = self.memo.branch(self.memo.root, dtypes.default), True
        for position in range(len(arguments)):
            argument = arguments[position]
            if self.signature.are_static[position]:
                part, are_operands = argument if type(argument) is int else _describe_static(frozen(argument)), False
            elif isinstance(argument, TensorBase):
                tensor = argument
                part = tensor._layout
            elif argument is self.signature.defaults[position]:
                part, are_operands = ..., False
            else:
                part, are_operands = _describe_operand(argument), are_operands and type(argument) in _PLAIN_NUMBERS
            level = self.memo.branch(level, part)
        plan = self.memo.found(level)
        if plan is None:
            whole = arguments if is_bound else self.signature.bind(args, kwargs)
            plan = self.memo.keep(level, self.planner.plan(whole))
        return plan, arguments if are_operands else self._operands(arguments)

    def _operands(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arguments that are inputs of the kernel."""
        operands = []
        for position in range(len(arguments)):
            argument = arguments[position]
            if self.signature.are_static[position] or argument is self.signature.defaults[position]:
                continue
            if isinstance(argument, (tuple, list)):
                operands += [_as_operand(item) for item in argument if item is not None]
            elif argument is not None:
                operands.append(_as_operand(argument))
        return tuple(operands)


def _as_operand(argument: Any) -> Any:
    return argument if isinstance(argument, TensorBase) or type(argument) in _PLAIN_NUMBERS else as_number(argument)


def _describe_static(static: Any) -> Any:
    return type(static), static  # Otherwise 1, 1.0 and True would share a plan.


def _describe_operand(argument: Any) -> Any:
    tensor = if_tensor(argument)
    if tensor is not None:
        return tensor._layout
    if isinstance(argument, (tuple, list)):
        return tuple([_describe_operand(item) for item in argument])
    number = _as_operand(argument)
    if type(number) is int and not _LEAST_INT <= number <= _GREATEST_INT:
        if 0 < number < 1 << 64:
            return dtypes.uint64
        raise OverflowError(f"int too big to convert: {number}")
    return type(number)


_PLAIN_NUMBERS = frozenset([bool, int, float])
_LEAST_INT, _GREATEST_INT = -(1 << 63), (1 << 63) - 1


class Composite(Entry):
    def __init__(self, body: Function, name: str, forms: Form) -> None:
        Entry.__init__(self, body, forms)
        parameters = inspect.signature(body).parameters
        first = next(iter(parameters.values()))
        self.name, self.accepted = name, frozenset(parameters)
        needs_tensor = first.annotation == "Tensor" and first.kind is not first.VAR_POSITIONAL
        self.leading_tensor: Any = first.name if needs_tensor else None

    def run(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs:
            kwargs = with_pytorch_keywords(kwargs, self.accepted)
        if self.leading_tensor is not None and args and if_tensor(args[0]) is None:
            raise not_a_tensor(self.name, self.leading_tensor, args[0])
        try:
            converted = None if state.autocast is None else state.autocast(self.name, (*args, *kwargs.values()))
            if converted:
                keywords = dict(zip(kwargs, converted[len(args) :], strict=True))
                return without_autocast(self.body, converted[: len(args)], keywords)
            return called(self.body, args, kwargs)
        except MemoryError as error:
            raise exhaustion.translated(error) from None


def not_a_tensor(name: str, parameter: str, argument: Any) -> TypeError:
    return TypeError(f"{name}(): argument '{parameter}' must be Tensor, not {type(argument).__name__}")


class Operator(Entry):
    """One of Python's binary operators. It is `inner` for a tensor or a number, and `body` for anything else."""

    def __init__(self, inner: Entry, body: Function) -> None:
        Entry.__init__(self, body)
        self.inner = inner

    def run(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) == 2 and (if_tensor(args[1]) is not None or type(args[1]) is float or type(args[1]) is int):
            return self.inner.run(state, args, kwargs)
        return called(self.body, args, kwargs)


class Subscript(Entry):
    """`Tensor.__getitem__`. Only a key that holds tensors or sequences needs `body`."""

    def run(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        view = plain_view(args[0], args[1]) if len(args) == 2 and if_tensor(args[0]) is not None else None
        return called(self.body, args, kwargs) if view is None else view
