"""Gives each of PyTorch's operators its kernel, which is nearly always the function of the same name."""

from __future__ import annotations

import functools
from typing import Any

from clorch._core.dispatch.calls import Entry
from clorch._core.dispatch.define import entry_of, in_place
from clorch._core.dispatch.destinations import Form, into
from clorch._dispatching import backward_kernels, decompositions, functions, primitives
from clorch._dispatching.calls import Call
from clorch._dispatching.functions import Function
from clorch._dispatching.operators import EXPLICIT, IMPLICIT, Kernel, OpOverload

_WRITTEN_OUT = primitives.KERNELS | backward_kernels.KERNELS


def _in_order(function: Function, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    positional, named = list(args), {name: value for name, value in kwargs.items() if value is not None}
    first = next(iter(functions.parameters(function).values()), None)
    if first is not None and first.kind is first.VAR_POSITIONAL and str(op._schema.arguments[0].type) == "List[Tensor]":
        return function(*args[0], *args[1:], **named)
    for place in reversed(range(len(args))):
        parameter = functions.parameters(function).get(op._schema.arguments[place].name)
        if parameter is None or parameter.kind is not parameter.KEYWORD_ONLY or parameter.default is None:
            break
        named[parameter.name] = positional.pop()
    return function(*positional, **named)


def _by_name(function: Function, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    named, given = Call(op, args, kwargs).named(), {}
    for argument in op._schema.arguments:
        value, name = named[argument.name], functions.parameter_for(function, argument.name)
        if name is not None:
            given[name] = functions.REDUCTIONS[value] if name == "reduction" else value
        elif not (argument.is_out or argument.is_default(value)):
            raise NotImplementedError(f"clorch's {op} does not take the argument '{argument.name}'")
    return function(**given)


def _as_given(function: Function, op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def _on_a_copy(method: Function) -> Function:
    return lambda self, *args, **kwargs: method(self.clone(), *args, **kwargs)


def _carrier(op: OpOverload, name: str) -> Any:
    """A function from the operator's args and kwargs to its result, if clorch has one."""
    if (written := _WRITTEN_OUT.get(f"{name}.{op._overloadname}", _WRITTEN_OUT.get(name))) is not None:
        return functools.partial(_as_given, written, op)
    if natives := functions.natives(name):
        return functools.partial(_in_order, natives[0], op)
    if len(op._schema.returns) != 1:
        return None
    if (function := functions.in_functional(name)) is not None:
        return functools.partial(_by_name, function, op)
    if name.endswith("_") and (pure := _carrier(op, name[:-1])) is not None:
        return lambda args, kwargs: in_place(lambda *given: pure(given, kwargs))(*args)
    methods = [] if name.endswith("_") else functions.natives(name.removesuffix("_functional") + "_")
    return functools.partial(_as_given, _on_a_copy(methods[0]), op) if methods else None


def _takes_out(op: OpOverload) -> bool:
    natives = [] if op._opname in _WRITTEN_OUT else functions.natives(op._opname)[:1]
    return any("out" in functions.parameters(each) or _has_out_form(entry_of(each)) for each in natives)


def _has_out_form(entry: Entry | None) -> bool:
    return entry is not None and Form.OUT in entry.forms


def _kernel(op: OpOverload) -> Kernel | None:
    carrier, returns = _carrier(op, op._opname), op._schema.returns
    outs = [argument.name for argument in op._schema.arguments if argument.is_out]
    takes_out = _takes_out(op)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        targets = [kwargs.pop(name) for name in outs]
        out = targets[0] if len(targets) == 1 else tuple(targets)
        if targets and not takes_out:
            result = into(out, lambda: carrier(args, kwargs), Form.OUT, (), {})
        else:
            result = carrier(args, kwargs | {"out": out} if targets else kwargs)
        if len(returns) == 1:
            return list(result) if returns[0].type.shape == ("[]",) else result
        return tuple(result) if returns else None

    return None if carrier is None else kernel


def register(op: OpOverload) -> None:
    if (kernel := _kernel(op)) is not None:
        op._kernels[EXPLICIT] = kernel
    if not any(argument.is_out for argument in op._schema.arguments):
        table = decompositions.DECOMPOSITIONS
        if (decomposition := table.get(op.__name__, table.get(op._opname))) is not None:
            op._kernels[IMPLICIT] = decomposition
