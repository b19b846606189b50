"""Turning the tape on and off."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast, overload

from clorch._runtime.observe import callsite
from clorch._runtime.record.threads import this_thread

__all__ = [
    "enable_grad",
    "inference_mode",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "no_grad",
    "set_grad_enabled",
]

_F = TypeVar("_F", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    return this_thread().grad


def is_inference_mode_enabled() -> bool:
    return this_thread().inference


class _Mode:
    """A context manager that also decorates functions and generators, with or without being called first."""

    @overload
    def __new__(cls, function: _F, /) -> _F: ...  # type: ignore[misc]
    @overload
    def __new__(cls, *args: bool, **kwargs: bool) -> Self: ...
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else kwargs.get("mode")
        return cls()(first) if callable(first) else super().__new__(cls)

    def _apply(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> None:
        self._previous = this_thread().grad, this_thread().inference
        self._apply()

    def __exit__(self, *exception: object) -> None:
        this_thread().grad, this_thread().inference = self._previous

    def clone(self) -> Self:
        return copy.copy(self)

    def __call__(self, function: _F) -> _F:
        if isinstance(function, type):
            callsite.warn("Decorating a class wraps only its construction. Decorate its methods instead", FutureWarning)

        def call(*args: Any, **kwargs: Any) -> Any:
            with copy.copy(self):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            return (yield from self._resumed_in_mode(function(*args, **kwargs)))

        return cast(_F, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))

    def _resumed_in_mode(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        resume: Callable[[Any], Any] = generator.send
        received: Any = None
        while True:
            try:
                with copy.copy(self):
                    item = resume(received)
            except StopIteration as stop:
                return stop.value
            try:
                resume, received = generator.send, (yield item)
            except BaseException as error:
                resume, received = generator.throw, error


class no_grad(_Mode):
    def _apply(self) -> None:
        this_thread().grad = False


class enable_grad(_Mode):
    def _apply(self) -> None:
        this_thread().grad = not this_thread().inference


class set_grad_enabled(_Mode):
    """Takes effect when it is made, so it also works as a plain call."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled(): argument 'mode' must be bool, not {type(mode).__name__}")
        self.mode, self._decorates = mode, False
        super().__enter__()

    def _apply(self) -> None:
        this_thread().grad = self.mode and not this_thread().inference

    def __enter__(self) -> None:
        if self._decorates:
            super().__enter__()
        else:
            self._apply()

    def __call__(self, function: _F) -> _F:
        self.__exit__()
        self._decorates = True
        return super().__call__(function)


class set_multithreading_enabled(contextlib.ContextDecorator):
    """A hint, which takes effect when it is made. The backward pass always runs on the thread that starts it."""

    _this_thread = threading.local()

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_multithreading_enabled(): argument 'mode' must be bool, not {type(mode).__name__}")
        self.mode, self.prev = mode, is_multithreading_enabled()
        self.__enter__()

    def __enter__(self) -> None:
        self._this_thread.enabled = self.mode

    def __exit__(self, *exception: object) -> None:
        self._this_thread.enabled = self.prev

    def clone(self) -> Self:
        return type(self)(self.mode)


def is_multithreading_enabled() -> bool:
    return getattr(set_multithreading_enabled._this_thread, "enabled", True)


class enforce_grad_layout_policy(contextlib.ContextDecorator):
    """False permits a leaf's gradient to have other strides than the leaf. Here they cost nothing, so it never does."""

    def __init__(self, enable: bool = True) -> None:
        if not isinstance(enable, bool):
            raise TypeError(
                f"enforce_grad_layout_policy(): argument 'enable' must be bool, not {type(enable).__name__}"
            )
        self.mode = enable

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

    def clone(self) -> Self:
        return type(self)(self.mode)


class inference_mode(_Mode):
    def __init__(self, mode: bool = True) -> None:
        self.mode = mode

    def _apply(self) -> None:
        this_thread().grad, this_thread().inference = not self.mode, self.mode
