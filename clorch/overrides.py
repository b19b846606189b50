"""Helpers for functions and modes that take part in the `__torch_function__` protocol."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from clorch._core.dispatch import overriding
from clorch._core.support.missing import missing_names
from clorch._runtime.record.threads import this_thread

__all__ = [
    "TorchFunctionMode",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    return overriding.is_overridden(tuple(relevant_args))


def has_torch_function_variadic(*relevant_args: Any) -> bool:
    return overriding.is_overridden(relevant_args)


def has_torch_function_unary(relevant_arg: Any) -> bool:
    return overriding.is_overridden((relevant_arg,))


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
        this_thread().push(overriding.Mode(self))
        return self

    def __exit__(self, *exception: object) -> None:
        this_thread().remove(this_thread().interceptor)


__getattr__ = missing_names(__name__)
