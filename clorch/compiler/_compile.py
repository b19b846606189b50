"""`torch.compile`: the function's Python still runs at each call, and the work that it records is compiled at once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from clorch._runtime import policy, segment
from clorch.nn import Module

MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "lite")
BACKENDS = ("inductor", "cudagraphs", "eager", "aot_eager")
_RECOMPILE_LIMIT = 8


def _call(function: Callable[..., Any], allowance: policy.Allowance, args: Any, kwargs: dict[str, Any]) -> Any:
    returned = function(*args, **kwargs)
    segment.compile_at_first_sight(allowance)
    return returned


def _compiling(function: Callable[..., Any], allowance: policy.Allowance) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def compiled(*args: Any, **kwargs: Any) -> Any:
        return _call(function, allowance, args, kwargs)

    return compiled


class OptimizedModule(Module):
    """Holds the module as `_orig_mod`, as PyTorch's does, so `state_dict` keys have the same prefix."""

    _orig_mod: Module

    def __init__(self, mod: Module, allowance: policy.Allowance) -> None:
        super().__init__()
        self._orig_mod = mod
        self.__dict__["_allowance"] = allowance
        del self.__dict__["training"]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self._orig_mod, vars(self)["_allowance"], args, kwargs)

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
        return compile, (self._orig_mod,)

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return True


def require_backend(backend: str | Callable[..., Any] | None) -> None:
    if backend is not None and backend not in BACKENDS:
        raise RuntimeError(f"Invalid backend: {backend!r}. clorch compiles with XLA, and accepts {', '.join(BACKENDS)}")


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

    `fullgraph`, `dynamic`, `shapes_spec`, `mode`, `options` and the name of a backend are hints.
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
        allowance = policy.Allowance(_RECOMPILE_LIMIT if recompile_limit is None else recompile_limit)
        if isinstance(target, type):
            target.__call__ = _compiling(target.__call__, allowance)  # type: ignore[method-assign]
            return target
        return OptimizedModule(target, allowance) if isinstance(target, Module) else _compiling(target, allowance)

    return decorate if model is None else decorate(model)
