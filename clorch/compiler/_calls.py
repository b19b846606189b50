"""Calling a function that is compiled, or one that is kept out of compilation."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from clorch._runtime.execute import policy
from clorch._runtime.record import capture, segment
from clorch.compiler import _inputs, _stances


class _ThisThread(threading.local):
    # That of the compiled call which is running.
    allowance: policy.Allowance | None = None
    disabled_calls = 0


this_thread = _ThisThread()


def _call_with(allowance: policy.Allowance | None, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    outer, this_thread.allowance = this_thread.allowance, allowance
    try:
        returned = function(*args, **kwargs)
    finally:
        this_thread.allowance = outer
    if allowance is not None:
        segment.compile_at_first_sight(allowance)
    return returned


def end_program() -> None:
    """Within a compiled call, make the work so far a program of its own."""
    if this_thread.allowance is not None:
        segment.compile_at_first_sight(this_thread.allowance)
        segment.flush()


class Compiled:
    def __init__(self, recompile_limit: int, dynamic: bool | None) -> None:
        self.allowance, self.dynamic = policy.Allowance(recompile_limit), dynamic

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _call_with(self.allowance if self._compiles(function, args, kwargs) else None, function, args, kwargs)

    def _compiles(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        stance = _stances.present
        if stance == "force_eager":
            return False
        known, call = _inputs.known_inputs(function), _inputs.described(function, args, kwargs, self.dynamic)
        if call in known:
            return True
        if stance == "fail_on_recompile":
            name = getattr(function, "__qualname__", type(function).__name__)
            raise RuntimeError(f"The stance is 'fail_on_recompile', and {name} was not compiled for such inputs")
        is_first, known.was_called = not known.was_called, True
        if stance == "eager_on_recompile" or (is_first and stance.endswith("eager_then_compile")):
            return False
        known.add(call)
        return True


class Disabled:
    def __init__(self, recursive: bool) -> None:
        self.recursive = recursive

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        this_thread.disabled_calls += 1
        if this_thread.allowance is None or capture.current() is not None:
            return function(*args, **kwargs)
        end_program()
        returned = _call_with(None if self.recursive else this_thread.allowance, function, args, kwargs)
        segment.flush()
        return returned
