"""`torch.compile`: the function's Python still runs at each call, and the work that it records is compiled at once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

from clorch.compiler._calls import Compiled, Disabled
from clorch.compiler._stances import require_backend
from clorch.nn import Module

MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "lite")
_RECOMPILE_LIMIT = 8


def _wrapped_function(function: Callable[..., Any], caller: Compiled | Disabled) -> Callable[..., Any]:
    @functools.wraps(function, updated=("__dict__",) if isinstance(function, FunctionType) else ())
    def call(*args: Any, **kwargs: Any) -> Any:
        return caller.call(function, args, kwargs)

    return call


def _wrapped(target: Any, caller: Compiled | Disabled) -> Any:
    if isinstance(target, type):
        target.__call__ = _wrapped_function(target.__call__, caller)  # type: ignore[method-assign]
        return target
    return OptimizedModule(target, caller) if isinstance(target, Module) else _wrapped_function(target, caller)


class OptimizedModule(Module):
    """Holds the module as `_orig_mod`, as PyTorch's does, so `state_dict` keys have the same prefix."""

    _orig_mod: Module

    def __init__(self, mod: Module, caller: Compiled | Disabled) -> None:
        super().__init__()
        self._orig_mod = mod
        self.__dict__["_caller"] = caller
        del self.__dict__["training"]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return vars(self)["_caller"].call(self._orig_mod, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        wrapped = vars(self).get("_modules", {}).get("_orig_mod")
        if wrapped is None:
            raise AttributeError(name)
        return wrapped if name == "_orig_mod" else getattr(wrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_orig_mod" or name in vars(self) or name == "forward":
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def __reduce__(self) -> tuple[Any, ...]:
        caller = vars(self)["_caller"]
        return (
            (disable, (self._orig_mod, caller.recursive)) if type(caller) is Disabled else (compile, (self._orig_mod,))
        )

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return True


def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str | Callable[..., Any] | None = None,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
    shapes_spec: Any = None,
) -> Any:
    """Compile the step that a module or function is part of at its first call, instead of once it has repeated.

    `fullgraph`, `shapes_spec`, `mode`, `options` and the name of a backend are hints. `dynamic` tells the stances
    which inputs are new.
    """
    if mode is not None and options is not None:
        raise RuntimeError("compile() takes mode or options. Drop one of them")
    if mode is not None and mode not in MODES:
        raise RuntimeError(f"Unrecognized mode={mode}, should be one of: {', '.join(MODES)}")
    require_backend(backend)

    def decorate(target: Any) -> Any:
        if not callable(target):
            raise RuntimeError(f"torch.compile takes a module or a function, not {type(target).__name__}")
        if disable or isinstance(target, OptimizedModule):
            return target
        return _wrapped(target, Compiled(_RECOMPILE_LIMIT if recompile_limit is None else recompile_limit, dynamic))

    return decorate if model is None else decorate(model)


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Keep a function, a module or a class's calls out of `torch.compile` and `clorch.jit`.

    Without `recursive` the program still ends before and after the call, but the call's own work is compiled.
    """
    if fn is None:
        return functools.partial(disable, recursive=recursive)
    if not callable(fn):
        raise AssertionError(f"compiler.disable takes a module or a function, not {type(fn).__name__}")
    if isinstance(fn, OptimizedModule):
        fn = fn._orig_mod
    elif isinstance(fn, FunctionType) and fn.__globals__ is globals() and hasattr(fn, "__wrapped__"):
        fn = fn.__wrapped__
    return _wrapped(fn, Disabled(recursive))
