"""Helpers for functions and modes that take part in the `__torch_function__` protocol."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from clorch._core.dispatch import overriding
from clorch._core.dispatch.define import entry_of
from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._runtime.record.threads import this_thread
from clorch.autograd.grad_mode import enable_grad

__all__ = [
    "BaseTorchFunctionMode",
    "TorchFunctionMode",
    "enable_reentrant_dispatch",
    "get_default_nowrap_functions",
    "get_ignored_functions",
    "get_overridable_functions",
    "get_testing_overrides",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
    "is_tensor_method_or_property",
    "redispatch_function",
    "resolve_name",
    "wrap_torch_function",
]

Function = Callable[..., Any]

_PACKAGES = ("", ".nn.functional", ".nn.init", ".linalg", ".fft", ".special")


class _Passing(threading.local):
    # Whether the next check is to find nothing, since `redispatch_function` has made the call.
    is_due = False


_passing = _Passing()


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    is_passed, _passing.is_due = _passing.is_due, False
    return not is_passed and overriding.is_overridden(tuple(relevant_args))


def has_torch_function_variadic(*relevant_args: Any) -> bool:
    return has_torch_function(relevant_args)


def has_torch_function_unary(relevant_arg: Any) -> bool:
    return has_torch_function((relevant_arg,))


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    return overriding.dispatch(public_api, args, kwargs, relevant_args)


def is_tensor_like(inp: Any) -> bool:
    return hasattr(type(inp), "__torch_function__")


class TorchFunctionMode:
    """While it is entered, its `__torch_function__` sees every op that this thread calls."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__")

    def __enter__(self) -> Self:
        if isinstance(getattr(self.__torch_function__, "__self__", None), type):
            raise RuntimeError("A mode's __torch_function__ must be a plain method, and not a class method")
        this_thread().push(overriding.Mode(self))
        return self

    def __exit__(self, *exception: object) -> None:
        this_thread().remove(this_thread().interceptor)


class BaseTorchFunctionMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Function, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return func(*args, **(kwargs or {}))


def _get_current_function_mode_stack() -> list[Any]:
    return [each.handler for each in this_thread().transforms if isinstance(each, overriding.Mode)]


def _get_current_function_mode() -> Any:
    return next(reversed(_get_current_function_mode_stack()), None)


def wrap_torch_function(dispatcher: Function) -> Callable[[Function], Function]:
    """A decorator that lets modes, and the arguments that `dispatcher` picks, take over a function."""

    def decorate(func: Function) -> Function:
        @functools.wraps(func)
        def call(*args: Any, **kwargs: Any) -> Any:
            if has_torch_function(relevant := dispatcher(*args, **kwargs)):
                return handle_torch_function(call, relevant, *args, **kwargs)
            return func(*args, **kwargs)

        return call

    return decorate


def redispatch_function(func: Function, types: Any, args: Sequence[Any], kwargs: dict[str, Any] | None) -> Any:
    """Call `func` past its own `__torch_function__`. The ops inside it are still offered to that."""
    if (entry := entry_of(func)) is not None:
        return overriding.past_functions(entry, tuple(args), kwargs or {})
    _passing.is_due = True
    try:
        return func(*args, **(kwargs or {}))
    finally:
        _passing.is_due = False


@contextlib.contextmanager
def enable_reentrant_dispatch() -> Iterator[None]:
    """Within `__torch_dispatch__`, a block in which autograd records again."""
    from clorch._dispatching.calls import below_autograd

    with enable_grad(), below_autograd(False):
        yield


@functools.cache
def _public_functions() -> list[tuple[Any, str, Function]]:
    """Each with its namespace and its qualified name."""
    spaces = {f"torch{package}": importlib.import_module(f"clorch{package}") for package in _PACKAGES}
    return [
        (space, f"{prefix}.{name}", member)
        for prefix, space in (*spaces.items(), ("torch.Tensor", Tensor))
        for name, member in sorted(vars(space).items(), key=lambda item: item[0] != getattr(item[1], "__name__", ""))
        if inspect.isfunction(member) and (not name.startswith("_") or name.endswith("__"))
    ]


def get_overridable_functions() -> dict[Any, list[Function]]:
    """By namespace, the functions whose calls reach `__torch_function__`."""
    found: dict[Any, list[Function]] = {}
    for space, _, function in _public_functions():
        if entry_of(function) is not None:
            found.setdefault(space, []).append(function)
    return found


def get_ignored_functions() -> set[Function]:
    return {function for _, _, function in _public_functions() if entry_of(function) is None}


def get_testing_overrides() -> dict[Function, Function]:
    """For each function that can be overridden, one with its signature that returns -1."""
    functions = (function for listed in get_overridable_functions().values() for function in listed)
    return {function: functools.wraps(function, updated=())(lambda *args, **kwargs: -1) for function in functions}


def get_default_nowrap_functions() -> set[Function]:
    """Those whose results `Tensor.__torch_function__` leaves as they are."""
    return {vars(Tensor)["grad"].fget}


def is_tensor_method_or_property(func: Function) -> bool:
    members = [getattr(member, "fget", member) for member in vars(Tensor).values()]
    return any(func is member for member in members) or getattr(func, "__name__", "") == "__get__"


def resolve_name(f: Any) -> str | None:
    """The name that a script knows a function by, such as "torch.add"."""
    if hasattr(f, "overloadpacket") or hasattr(f, "_qualified_op_name"):
        return str(f)
    return next((name for _, name, function in _public_functions() if function is f), None)


__getattr__ = missing_names(__name__)
