"""TorchScript's entry points. Nothing is translated: what they return runs the Python that they were given."""

from __future__ import annotations

import builtins
import contextlib
import functools
import inspect
import typing
from collections.abc import Callable, Iterator
from typing import Any, Final, NoReturn, TypeVar, cast

from clorch._core.support.trees import trees
from clorch.futures import Future
from clorch.jit._torchscript.freezing import freeze, optimize_for_inference
from clorch.jit._torchscript.functions import ScriptFunction
from clorch.jit._torchscript.modules import RecursiveScriptModule, ScriptModule, private_copy
from clorch.jit._torchscript.reads import TracerWarning
from clorch.jit._torchscript.running import SCRIPT, is_scripting, is_tracing, running_as
from clorch.jit._torchscript.tracing import TracingCheckError, trace, trace_module, warn_of_optimize
from clorch.nn import Module

__all__ = [
    "Attribute",
    "Error",
    "Final",
    "Future",
    "RecursiveScriptModule",
    "ScriptFunction",
    "ScriptModule",
    "TracerWarning",
    "TracingCheckError",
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


class Error(Exception):
    """PyTorch's class for errors inside TorchScript. clorch raises the Python error itself."""


def script(obj: _T, optimize: Any = None, _frames_up: int = 0, _rcb: Any = None, example_inputs: Any = None) -> _T:
    """A scripted module shares the original's tensors, and has its own mode and attributes.

    `example_inputs` would only give types to the arguments, and Python needs none.
    """
    warn_of_optimize(optimize)
    if builtins.isinstance(obj, ScriptModule | ScriptFunction | type):
        return obj
    if builtins.isinstance(obj, Module):
        return cast(_T, RecursiveScriptModule(private_copy(obj, with_settings=True), obj))
    if builtins.isinstance(obj, list | dict):
        return trees.mapped(lambda leaf: leaf, obj)
    if not callable(obj):
        raise TypeError(f"torch.jit.script takes a module, a function or a class, not {type(obj).__name__}")
    return cast(_T, ScriptFunction(obj))


def export(fn: _T) -> _T:
    return fn


unused = interface = _overload_method = export


def _run_as(within: Any, function: Any, applies: Callable[[], bool]) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not applies():
            return function(*args, **kwargs)
        with running_as(within):
            return function(*args, **kwargs)

    return call


def script_method(fn: _T) -> _T:
    return _run_as(SCRIPT, fn, lambda: True)


def script_if_tracing(fn: _T) -> _T:
    """Under a trace, its branches and loops follow each call's own values."""
    return _run_as(SCRIPT, fn, is_tracing)


_script_if_tracing = script_if_tracing


def ignore(drop: Any = False, **kwargs: Any) -> Any:
    """Scripted code calls the function as plain Python."""
    if not callable(drop):
        return ignore
    return _run_as(None, drop, is_scripting) if inspect.isfunction(drop) else drop


def annotate(the_type: Any, the_value: _T) -> _T:
    return the_value


def Attribute(value: _T, type: Any) -> _T:
    return value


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


_OTHER_WAYS = (
    "To take a model out, use torch.export, torch.onnx.export, clorch.to_jax or torch.save of its state_dict()"
)


def save(m: Any, f: Any, _extra_files: Any = None) -> NoReturn:
    raise NotImplementedError(f"clorch does not write TorchScript archives. {_OTHER_WAYS}")


def load(f: Any, map_location: Any = None, _extra_files: Any = None, _restore_shapes: bool = False) -> NoReturn:
    raise NotImplementedError(
        f"clorch does not read TorchScript archives. Save the model's state_dict() in PyTorch. {_OTHER_WAYS}"
    )
