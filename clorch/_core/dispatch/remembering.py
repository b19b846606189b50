"""Composite ops whose checks and choices follow from their tensors' layouts, and so are made once for each."""

from __future__ import annotations

from typing import Any

from clorch._core.dispatch.calls import Composite, Function, KernelOp, Planned, carried_out
from clorch._core.dispatch.destinations import Form
from clorch._core.dispatch.memo import Memo
from clorch._core.dispatch.plan import Plan
from clorch._core.dispatch.signature import with_pytorch_keywords
from clorch._core.tensor.fields import TensorBase
from clorch._core.tensor.views import View
from clorch._runtime.ir import dtypes
from clorch._runtime.record.threads import ThreadState

_CONSTANTS = frozenset([bool, float, str, type(None)])


class Delegation:
    """What a body returns in place of `function(*arguments)`, where `function` was defined with `@op`."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.entry: KernelOp = function._entry
        self.arguments = arguments


class _Route:
    """A plan whose operands are the call's arguments at `positions`."""

    def __init__(self, plan: Plan, positions: list[int]) -> None:
        self.plan, self.positions, self.default_dtype = plan, positions, dtypes.default


class Remembering(Composite):
    """A `View` or a `Delegation` that the body returns serves every call with the same layouts and constants."""

    def __init__(self, body: Function, name: str, forms: Form) -> None:
        Composite.__init__(self, body, name, forms)
        self.memo = Memo()

    def run(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        level = self._place_of(args, kwargs)
        known = None if level is None else self.memo.found(level)
        if isinstance(known, View):
            view = known
            return view.take(state, args[0])
        if (planned := _follow(state, known, args)) is not None:
            return carried_out(state, planned)
        returned = Composite.run(self, state, args, kwargs)
        if isinstance(returned, View):
            view = returned if level is None else self.memo.keep(level, returned)
            parent = args[0] if args else with_pytorch_keywords(kwargs, self.accepted)[self.leading_tensor]
            return view.take(state, parent)
        if type(returned) is not Delegation:
            return returned
        delegation = returned
        planned = delegation.entry.planned(state, delegation.arguments, {})
        if level is not None and state.autocast is None and (positions := _positions(planned[1], args)) is not None:
            self.memo.keep(level, _Route(planned[0], positions))
        return carried_out(state, planned)

    def planned(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Planned | None:
        level = self._place_of(args, kwargs)
        return None if level is None else _follow(state, self.memo.found(level), args)

    def _place_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[Any, Any] | None:
        if not args or not isinstance(args[0], TensorBase):
            return None
        level = self.memo.root
        for argument in args:
            if isinstance(argument, TensorBase):
                tensor: Any = argument
                part = tensor._layout
            elif (part := _constant(argument)) is None:
                return None
            level = self.memo.branch(level, part)
        for keyword, argument in kwargs.items():
            if (part := _constant(argument)) is None:
                return None
            level = self.memo.branch(self.memo.branch(level, keyword), part)
        return level


def _follow(state: ThreadState, known: Any, args: tuple[Any, ...]) -> Planned | None:
    if type(known) is not _Route or state.autocast is not None:
        return None
    route = known
    if route.default_dtype is not dtypes.default:
        return None
    return route.plan, tuple([args[position] for position in route.positions])


def _positions(operands: tuple[Any, ...], args: tuple[Any, ...]) -> list[int] | None:
    """None unless each operand is a tensor that is exactly one of the arguments."""
    positions = []
    for operand in operands:
        found = [position for position, argument in enumerate(args) if argument is operand]
        if len(found) != 1 or not isinstance(operand, TensorBase):
            return None
        positions += found
    return positions


def _constant(argument: Any) -> Any:
    """The argument as a part of a key, or None if it cannot be one."""
    if type(argument) is int:
        return argument
    if type(argument) in _CONSTANTS:
        return type(argument), argument
    if not isinstance(argument, (tuple, list)):
        return None
    for item in argument:
        if type(item) is not int:
            return None
    return argument if isinstance(argument, tuple) else tuple(argument)
