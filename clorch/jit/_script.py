"""TorchScript's entry points. Scripting and tracing are for speed, so each returns the Python that it was given."""

from __future__ import annotations

import builtins
import contextlib
import typing
from collections.abc import Callable, Iterator
from typing import Any, Final, NoReturn, TypeVar

from clorch.futures import Future
from clorch.nn import Module

__all__ = [
    "Attribute",
    "Error",
    "Final",
    "Future",
    "ScriptFunction",
    "ScriptModule",
    "TracerWarning",
    "annotate",
    "enable_onednn_fusion",
    "export",
    "fork",
    "freeze",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "isinstance",
    "load",
    "optimize_for_inference",
    "optimized_execution",
    "save",
    "script",
    "script_if_tracing",
    "script_method",
    "set_fusion_strategy",
    "trace",
    "trace_module",
    "unused",
    "wait",
]

_T = TypeVar("_T")


class TracerWarning(Warning):
    """Scripts filter it. Nothing is traced, so it is never issued."""


class Error(Exception):
    """PyTorch's class for errors inside TorchScript. clorch raises the Python error itself."""


class ScriptModule(Module):
    """A base class for modules written for TorchScript."""


class ScriptFunction:
    """For `isinstance` tests. Nothing is one."""


def _runnable(obj: _T, verb: str) -> _T:
    if not callable(obj) and not builtins.isinstance(obj, list | dict):
        raise TypeError(f"torch.jit.{verb} takes a module, a function or a class, not {type(obj).__name__}")
    return obj


def script(obj: _T, optimize: Any = None, _frames_up: int = 0, _rcb: Any = None, example_inputs: Any = None) -> _T:
    return _runnable(obj, "script")


def trace(
    func: _T,
    example_inputs: Any = None,
    optimize: Any = None,
    check_trace: bool = True,
    check_inputs: Any = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    example_kwarg_inputs: Any = None,
) -> _T:
    """Runs `func` on the example, so that a bad one fails here, and returns it."""
    if example_inputs is None and example_kwarg_inputs is None:
        raise RuntimeError("torch.jit.trace needs example_inputs or example_kwarg_inputs")
    _run_example(
        _runnable(func, "trace"),
        example_inputs if example_kwarg_inputs is None else example_kwarg_inputs,
        example_kwarg_inputs is not None,
    )
    return func


def trace_module(
    mod: _T,
    inputs: dict[str, Any],
    optimize: Any = None,
    check_trace: bool = True,
    check_inputs: Any = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    example_inputs_is_kwarg: bool = False,
) -> _T:
    if not builtins.isinstance(mod, Module):
        raise AttributeError("The object to trace is not an nn.Module")
    for name, example in inputs.items():
        _run_example(mod if name == "forward" else getattr(mod, name), example, example_inputs_is_kwarg)
    return mod


def _run_example(function: Any, example: Any, as_keywords: bool) -> None:
    if as_keywords:
        function(**example)
    else:
        function(*(example if builtins.isinstance(example, tuple | list) else (example,)))


def freeze(mod: _T, preserved_attrs: list[str] | None = None, optimize_numerics: bool = True) -> _T:
    if getattr(mod, "training", False):
        raise RuntimeError("Cannot freeze a module that is training. Call .eval() first")
    return mod


def optimize_for_inference(mod: _T, other_methods: list[str] | None = None) -> _T:
    return mod


def export(fn: _T) -> _T:
    return fn


unused = interface = script_if_tracing = script_method = _script_if_tracing = _overload_method = export


def ignore(drop: Any = False, **kwargs: Any) -> Any:
    return drop if callable(drop) else export


def annotate(the_type: Any, the_value: _T) -> _T:
    return the_value


def Attribute(value: _T, type: Any) -> _T:
    return value


def is_scripting() -> bool:
    return False


is_tracing = is_scripting


def isinstance(obj: Any, target_type: Any) -> bool:
    """`isinstance` that also takes types such as `list[Tensor]` and `Optional[int]`."""
    if builtins.isinstance(target_type, tuple):
        return any(isinstance(obj, each) for each in target_type)
    origin, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if origin is None:
        return target_type is Any or builtins.isinstance(obj, target_type)
    if origin not in (list, tuple, dict):
        return isinstance(obj, parts)
    if not builtins.isinstance(obj, origin):
        return False
    if origin is dict:
        return all(isinstance(key, parts[0]) and isinstance(item, parts[1]) for key, item in obj.items())
    kinds = parts if origin is tuple else parts * len(obj)
    return len(kinds) == len(obj) and all(map(isinstance, obj, kinds))


def fork(func: Callable[..., _T], *args: Any, **kwargs: Any) -> Future[_T]:
    future: Future[_T] = Future()
    future.set_result(func(*args, **kwargs))
    return future


def wait(future: Future[_T]) -> _T:
    return future.wait()


def set_fusion_strategy(strategy: list[tuple[str, int]]) -> None:
    """A speed hint."""


def enable_onednn_fusion(enabled: bool) -> None:
    """A speed hint."""


@contextlib.contextmanager
def optimized_execution(should_optimize: bool) -> Iterator[None]:
    yield


def save(m: Any, f: Any, _extra_files: Any = None) -> NoReturn:
    raise NotImplementedError("clorch does not write TorchScript archives. Use torch.save(model.state_dict(), path)")


def load(f: Any, map_location: Any = None, _extra_files: Any = None, _restore_shapes: bool = False) -> NoReturn:
    raise NotImplementedError(
        "clorch does not read TorchScript archives. Save the model's state_dict() in PyTorch, and load that"
    )
