"""Scripted and traced functions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, Self

from clorch._core.support.trees import trees
from clorch.jit._torchscript.running import SCRIPT, running_as
from clorch.jit._torchscript.trace import Trace


class ScriptFunction:
    """A scripted function, or with a trace a traced one."""

    __module__ = "clorch.jit"
    __qualname__: str

    def __init__(self, function: Callable[..., Any], trace: Trace | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._trace = function, trace
        self.name = getattr(function, "__name__", type(function).__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._trace is None:
            return call_scripted(self._function, args, kwargs)
        return self._trace.call(self._function, args, kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> Any:
        return self.__qualname__ if self._trace is None else self._trace.__reduce__()


def call_scripted(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """TorchScript takes copies of lists and dicts, and converts an int that is given for a float."""
    entry = getattr(function, "forward", function)
    names, floats = _parameters(getattr(entry, "__func__", entry))
    names = names[inspect.ismethod(entry) :]
    args = tuple(_converted(x, position < len(names) and names[position] in floats) for position, x in enumerate(args))
    kwargs = {name: _converted(x, name in floats) for name, x in kwargs.items()}
    with running_as(SCRIPT):
        return function(*args, **kwargs)


def _converted(argument: Any, is_float: bool) -> Any:
    if type(argument) in (list, dict):
        return trees.mapped(lambda leaf: leaf, argument)
    return float(argument) if is_float and type(argument) is int else argument


def _parameters(function: Any) -> tuple[tuple[str, ...], list[str]]:
    """The names of the positional parameters, and of all that are annotated as floats."""
    if not inspect.isfunction(function):
        return (), []
    floats = [name for name, kind in function.__annotations__.items() if kind in (float, "float")]
    return function.__code__.co_varnames[: function.__code__.co_argcount], floats
