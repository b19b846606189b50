"""What is replaced while a trace runs, so that code which never traces pays nothing."""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Container
from typing import Any, Self, TypeVar

from clorch.fx._source import WRAPPED
from clorch.fx.proxy import proxy_in

_Marked = TypeVar("_Marked", bound=Callable[..., Any] | str)

_marked: dict[tuple[int, str], dict[str, Any]] = {}
# Patches are undone in order, so threads trace one at a time.
_patching = threading.RLock()


class _Tracing(threading.local):
    depth = 0


_tracing = _Tracing()


def is_fx_symbolic_tracing() -> bool:
    """Whether this thread is in a trace."""
    return _tracing.depth > 0


def wrap(fn_or_name: _Marked) -> _Marked:
    """Record calls of this global of the calling file as single nodes, without tracing what it does."""
    if not isinstance(fn_or_name, str) and not callable(fn_or_name):
        raise RuntimeError(f"torch.fx.wrap takes a function or its name, not {type(fn_or_name).__name__}")
    frame = sys._getframe(1)
    if frame.f_code.co_name != "<module>":
        raise NotImplementedError("torch.fx.wrap marks a file's globals, so it must be called at the top level")
    name = fn_or_name if isinstance(fn_or_name, str) else fn_or_name.__name__
    _marked[id(frame.f_globals), name] = frame.f_globals
    return fn_or_name


def _create_wrapped_func(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def record(*args: Any, **kwargs: Any) -> Any:
        if (proxy := proxy_in((args, kwargs))) is None:
            return function(*args, **kwargs)
        result = proxy.tracer.create_proxy("call_function", function, args, kwargs)
        result.node.meta["is_wrapped"] = True
        return result

    vars(record)["_records"] = record  # `functools.wraps` would copy a mere flag to a function that does more.
    return record


class _Patcher:
    def __init__(self) -> None:
        self._undoing = contextlib.ExitStack()
        self._visited: set[int] = set()

    def __enter__(self) -> Self:
        self._undoing.enter_context(_patching)
        self._undoing.callback(setattr, _tracing, "depth", _tracing.depth)
        _tracing.depth += 1
        return self

    def __exit__(self, *exception: object) -> None:
        self._undoing.close()

    def record_calls(self, names: dict[str, Any], name: str) -> None:
        function = names.get(name, vars(builtins).get(name))
        if not callable(function) or getattr(function, "_records", None) is function:
            return
        if name in names:
            self._undoing.callback(names.__setitem__, name, function)
        else:
            self._undoing.callback(names.pop, name)
        names[name] = _create_wrapped_func(function)

    def patch_method(self, cls: type, name: str, new_fn: Callable[..., Any], deduplicate: bool = True) -> None:
        """Other threads, which may be training, still get the old method."""
        old, tracing = getattr(cls, name), threading.get_ident()
        if deduplicate and getattr(old, "_records", None) is old:
            return

        @functools.wraps(old)
        def method(*args: Any, **kwargs: Any) -> Any:
            return (new_fn if threading.get_ident() == tracing else old)(*args, **kwargs)

        vars(method)["_records"] = method
        if name in vars(cls):
            self._undoing.callback(setattr, cls, name, vars(cls)[name])
        else:
            self._undoing.callback(delattr, cls, name)
        setattr(cls, name, method)

    def visit_once(self, thing: object) -> bool:
        is_new = id(thing) not in self._visited
        self._visited.add(id(thing))
        return is_new


def _patch_wrapped_functions(patcher: _Patcher) -> None:
    for (_, name), names in list(_marked.items()):
        patcher.record_calls(names, name)


def _autowrap_check(patcher: _Patcher, frame_dict: dict[str, Any], function_ids: Container[int]) -> None:
    """Record the calls of those globals that are among the functions, or that generated code lists as wrapped."""
    if patcher.visit_once(frame_dict):
        listed = [name for name, value in list(frame_dict.items()) if id(value) in function_ids]
        for name in (*listed, *frame_dict.get(WRAPPED, ())):
            patcher.record_calls(frame_dict, name)
