"""What happens when an op is called, up to its plan. There is one kind of entry for each kind of definition."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.dispatch import destinations, overriding
from clorch._core.dispatch.apply import apply
from clorch._core.dispatch.destinations import Form, into, require_no_overlap, tensor_operands, without_autocast
from clorch._core.dispatch.overriding import applies
from clorch._core.dispatch.plan import Plan
from clorch._core.dispatch.planner import Planner
from clorch._core.dispatch.signature import as_number, frozen, with_pytorch_keywords
from clorch._core.tape.graph import forget_view_hooks
from clorch._core.tape.node import next_sequence_number
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import if_tensor
from clorch._core.tensor.mutation import assign, before_shared_update, forgive_overwriting
from clorch._runtime.ir import dtypes
from clorch._runtime.memory import exhaustion
from clorch._runtime.record.threads import ThreadState, this_thread

Function = Callable[..., Any]

_MOST_PLANS_PER_OP = 4096
# The in-place ops that accept a tensor whose elements repeat, as after `expand`, and what they then do.
on_expanded: dict[str, Function] = {}


class Entry:
    """Calls `body`, unless a mode or an argument overrides the call. `function` is what scripts know it by."""

    def __init__(self, body: Function, forms: Form = Form.FUNCTION) -> None:
        self.body, self.forms, self.takes_out = body, forms, Form.OUT in forms
        self.function: Any = None

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        state = this_thread()
        if applies(state, args, kwargs):
            return overriding.dispatch(self.function, args, kwargs)
        if kwargs and self.takes_out and "out" in kwargs:
            return into(kwargs.pop("out"), self.function, self.forms, args, kwargs)
        return self.run(state, args, kwargs)

    def run(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _called(self.body, args, kwargs)


def _called(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs) if kwargs else function(*args)


class KernelOp(Entry):
    def __init__(self, planner: Planner, forms: Form) -> None:
        Entry.__init__(self, planner.body, forms)
        self.planner, self.signature, self.adapt = planner, planner.signature, planner.traits.adapt
        self.plans: dict[Any, Plan] = {}

    def run(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments, is_bound = args, False
        if kwargs or len(args) > self.signature.most_positional:
            if self.adapt is not None:
                args, kwargs = self.adapt(args, kwargs)
            arguments, is_bound = self.signature.bind(args, kwargs), True
        if state.autocast is not None:
            arguments, is_bound = arguments if is_bound else self.signature.bind(args, kwargs), True
            arguments = tuple(state.autocast(self.signature.name, arguments) or arguments)
        operands: list[Any] = []
        key = self._describe(arguments, operands)
        plan = self.plans.get(key)
        if plan is None:
            plan = self.plans[key] = self.planner.plan(arguments if is_bound else self.signature.bind(args, kwargs))
            if len(self.plans) > _MOST_PLANS_PER_OP:
                self.plans.pop(next(iter(self.plans)), None)
        results = apply(state, plan, operands)
        return results[0] if plan.pack is None else plan.pack(results)

    def _describe(self, arguments: tuple[Any, ...], operands: list[Any]) -> tuple[Any, ...]:
        """What decides the plan. `operands` gains the arguments that are inputs of its kernel."""
        key: list[Any] = [dtypes.default]
        for position in range(len(arguments)):
            argument = arguments[position]
            if argument is self.signature.defaults[position]:
                key.append(...)
            elif self.signature.are_static[position]:
                key.append(argument if type(argument) is int else _describe_static(frozen(argument)))
            elif isinstance(argument, (tuple, list)):
                key.append(tuple([_describe_operand(item, operands) for item in argument]))
            else:
                key.append(_describe_operand(argument, operands))
        return tuple(key)


def _describe_static(static: Any) -> Any:
    return type(static), static  # Otherwise 1, 1.0 and True would share a plan.


def _describe_operand(argument: Any, operands: list[Any]) -> Any:
    tensor = if_tensor(argument)
    if tensor is not None:
        operands.append(tensor)
        return tensor._layout
    if argument is None:
        return None
    number = argument if type(argument) is float or type(argument) is int else as_number(argument)
    if type(number) is int and not _LEAST_INT <= number <= _GREATEST_INT:
        raise OverflowError(f"int too big to convert: {number}")
    operands.append(number)
    return type(number)


_LEAST_INT, _GREATEST_INT = -(1 << 63), (1 << 63) - 1


class Composite(Entry):
    def __init__(self, body: Function, name: str, forms: Form) -> None:
        Entry.__init__(self, body, forms)
        parameters = inspect.signature(body).parameters
        first = next(iter(parameters.values()))
        self.name, self.accepted = name, frozenset(parameters)
        needs_tensor = first.annotation == "Tensor" and first.kind is not first.VAR_POSITIONAL
        self.leading_tensor = first.name if needs_tensor else None

    def run(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs:
            kwargs = with_pytorch_keywords(kwargs, self.accepted)
        if self.leading_tensor is not None and args and if_tensor(args[0]) is None:
            raise _not_a_tensor(self.name, self.leading_tensor, args[0])
        try:
            converted = None if state.autocast is None else state.autocast(self.name, (*args, *kwargs.values()))
            if converted:
                keywords = dict(zip(kwargs, converted[len(args) :], strict=True))
                return without_autocast(self.body, converted[: len(args)], keywords)
            return _called(self.body, args, kwargs)
        except MemoryError as error:
            raise exhaustion.translated(error) from None


def _not_a_tensor(name: str, parameter: str, argument: Any) -> TypeError:
    return TypeError(f"{name}(): argument '{parameter}' must be Tensor, not {type(argument).__name__}")


class InPlace(Entry):
    """Writes the result of `body` to the first argument."""

    def __init__(self, body: Function, forms: Form) -> None:
        Entry.__init__(self, body, forms & ~Form.OUT)
        self.name, self.is_selective = body.__name__ + "_", bool(forms & (Form.SEPARATE_TARGET | Form.ANY_TARGET))

    def run(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not args and "input" in kwargs:
            args = (kwargs.pop("input"),)
        target = if_tensor(args[0]) if args else None
        if target is None:
            raise _not_a_tensor(self.name, "input", args[0] if args else None)
        if not target._layout.dense and target._layout.is_expanded and self.name in on_expanded:
            return _called(on_expanded[self.name], args, kwargs)
        if target._storage.shared is not None:
            before_shared_update(args[1:])
        if target._base is not None and target._node is not None and target._unwritable_because is None:
            forget_view_hooks(target)
        with target._storage.lock():
            self._update(state, target, args[1:], kwargs)
        return target

    def _update(self, state: ThreadState, target: Tensor, others: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        since = next_sequence_number()
        earlier = target.clone() if self.is_selective and target._storage.shared is not None else None
        args = (target if earlier is None else earlier,) + others  # noqa: RUF005 - compiled, this makes no list
        result = (
            _called(self.body, args, kwargs) if state.autocast is None else without_autocast(self.body, args, kwargs)
        )
        if _may_overlap(target, others) or (kwargs and _may_overlap(target, list(kwargs.values()))):
            require_no_overlap(target, tensor_operands(others, kwargs), self.forms)
        stored = destinations.fitted(result, target)
        assign(target, stored, earlier)
        if stored._node is not None:
            forgive_overwriting(target, result, stored._node, since)


def _may_overlap(target: Tensor, arguments: Sequence[Any]) -> bool:
    for argument in arguments:
        tensor = if_tensor(argument)
        if isinstance(argument, (tuple, list)) if tensor is None else tensor._storage is target._storage:
            return True
    return False


class Operator(Entry):
    """One of Python's binary operators. It is `inner` for a tensor or a number, and `body` for anything else."""

    def __init__(self, inner: Entry, body: Function) -> None:
        Entry.__init__(self, body)
        self.inner = inner

    def run(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) == 2 and (if_tensor(args[1]) is not None or type(args[1]) is float or type(args[1]) is int):
            return self.inner.run(state, args, kwargs)
        return _called(self.body, args, kwargs)
