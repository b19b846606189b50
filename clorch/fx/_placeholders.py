"""The arguments with which a trace calls its root: a proxy for each parameter, or the value that it is fixed to."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

from clorch._runtime.observe.callsite import warn
from clorch.compiler._symbolic import _assert
from clorch.fx._codegen import _PyTreeCodeGen, _PyTreeInfo
from clorch.fx.node import has_side_effect
from clorch.fx.proxy import CONSTANTS, Proxy, TracerBase
from clorch.utils._pytree import tree_flatten, tree_map, tree_structure

Function = Callable[..., Any]
Parameter = inspect.Parameter
_STARS: dict[int, str] = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}


class PHBase:
    """In `concrete_args`, marks a place that is to stay an input."""

    def __repr__(self) -> str:
        return "PH"


PH = PHBase()


@has_side_effect
def _assert_is_none(value: Any, msg: str) -> None:
    if isinstance(value, Proxy):  # The generated code is being traced in its turn.
        value.tracer.create_proxy("call_function", _assert_is_none, (value, msg), {})
    elif value is not None:
        raise AssertionError(msg)


def _placeholder(tracer: TracerBase, target: str, default: Any, annotation: Any = None) -> Proxy:
    is_plain = isinstance(default, CONSTANTS)
    proxy = tracer.create_proxy("placeholder", target, (default,) if is_plain else (), {}, type_expr=annotation)
    if not is_plain and default is not Parameter.empty:  # As an argument it might need nodes of its own.
        proxy.node.args = (default,)
    return proxy


def _fixed(tracer: TracerBase, parameter: Parameter, value: Any) -> Any:
    """Each leaf still gets an input, with a check that later calls pass the same."""
    numbers = itertools.count(1)

    def fix(leaf: Any) -> Any:
        proxy: Any = _placeholder(tracer, f"{parameter.name}_{next(numbers)}", parameter.default)
        if isinstance(leaf, PHBase):
            return proxy
        message = f"{parameter.name} has been specialized to have value {leaf} but got another value"
        if leaf is None:
            _assert_is_none(proxy, message)
        elif isinstance(leaf, CONSTANTS):
            _assert(proxy == leaf, message)
        else:
            warn(f"The traced module cannot check that '{parameter.name}' is the {type(leaf).__name__} it was fixed to")
        return leaf

    return tree_map(fix, value)


def _taking_all_by_position(function: Any, names: list[str]) -> Function:
    """A proxy cannot be spread with `*`, so a copy of the function takes `args` and `kwargs` as plain parameters."""
    if hasattr(function, "__wrapped__"):
        raise RuntimeError(f"{function.__name__} cannot be traced, since it is decorated and takes *args or **kwargs")
    code = function.__code__
    flags = code.co_flags & ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    plain = code.replace(co_argcount=len(names), co_posonlyargcount=0, co_kwonlyargcount=0, co_flags=flags)
    return type(function)(plain, function.__globals__, function.__name__, None, function.__closure__)


def _positional(function: Function, parameters: list[Parameter]) -> Function:
    names = [each.name for each in parameters]
    if any(each.kind in _STARS for each in parameters):
        return _taking_all_by_position(function, names)
    count = sum(each.kind is not each.KEYWORD_ONLY for each in parameters)
    return lambda *args: function(*args[:count], **dict(zip(names[count:], args[count:], strict=True)))


def _flattening(tracer: TracerBase, function: Function, names: list[str], values: list[Any]) -> Function:
    """For when an argument is a container. The graph then takes and returns leaves."""

    def call(*args: Any) -> list[Any]:
        results, out_spec = tree_flatten(function(*args))
        tracer.graph.set_codegen(_PyTreeCodeGen(_PyTreeInfo(names, tree_structure(tuple(values)), out_spec)))
        return results

    return call


def root_call(tracer: TracerBase, function: Function, leading: list[Any], concrete: Any) -> tuple[Function, list[Any]]:
    """A function, and all its arguments by position. `leading` holds the module, if it is a method."""
    # In the order of a code object's variables, which is also PyTorch's.
    every = sorted(inspect.signature(function).parameters.values(), key=lambda each: len(_STARS.get(each.kind, "")))
    if leading and (not every or every[0].kind in _STARS):
        raise RuntimeError(f"{function.__qualname__} cannot be traced, since it does not name `self` as a parameter")
    parameters = every[len(leading) :]
    names = [each.name for each in parameters]
    if isinstance(concrete, tuple):
        if len(concrete) != len(names):
            raise RuntimeError(f"concrete_args has {len(concrete)} values for the {len(names)} parameters {names}")
        concrete = dict(zip(names, concrete, strict=True))
    values, is_keyword_only = [], False
    has_star = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    for position, each in enumerate(parameters):
        target = _STARS.get(each.kind, "") + each.name
        if target in (concrete or ()):
            values.append(_fixed(tracer, each, concrete[target]))
            continue
        annotation = None if each.annotation is each.empty or each.kind in _STARS else each.annotation
        values.append(_placeholder(tracer, target, each.default, annotation))
        # PyTorch lets callers pass these by position. That is kept where it cannot misplace an argument.
        follows_default = any(earlier.default is not each.empty for earlier in parameters[:position])
        is_keyword_only |= has_star or (follows_default and each.default is each.empty)
        if each.kind is each.KEYWORD_ONLY and is_keyword_only:
            values[-1].node.meta["is_keyword_only"] = True
    call = _positional(function, every)
    if not all(tree_structure(value).is_leaf() for value in values):
        return _flattening(tracer, call, names, values), [*leading, *values]
    return functools.wraps(function)(call), [*leading, *values]
