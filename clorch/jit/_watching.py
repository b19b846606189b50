"""What a recording depends on besides its tensors: variables, and the attributes of modules."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any

from clorch._core.tensor import Tensor
from clorch._runtime import capture
from clorch._runtime.capture import Capture, Watch
from clorch.nn.modules.module import Module, register_module_forward_pre_hook

_TABLES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
_identity = operator.attrgetter("_storage", "_layout", "_requires_grad")


def _tensors_watch(subject: str, tensors: list[Tensor]) -> Watch:
    return Watch(subject, lambda: itertools.chain.from_iterable(map(_identity, tensors)))


def call_watched(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    recording = capture.current()
    assert recording is not None
    with _watching(recording, function):
        return function(*args, **kwargs)


@contextlib.contextmanager
def _watching(recording: Capture, function: Callable[..., Any]) -> Iterator[None]:
    """Watch the variables that `function` names, and each module that is among them or is called."""
    seen: set[Module] = set()

    def watch_module(root: Module, args: Any = ()) -> None:
        if capture.current() is not recording or root in seen:
            return
        modules = [module for module in root.modules() if module not in seen]
        seen.update(modules)
        views = [view.values() for module in modules for view in (vars(module), *map(vars(module).get, _TABLES))]
        subject = f"an attribute of {type(root).__name__} or of one of its layers"
        recording.watches.append(Watch(subject, lambda: itertools.chain.from_iterable(views)))
        recording.watches.append(_tensors_watch(subject, [x for view in views for x in view if isinstance(x, Tensor)]))

    variables = [Watch(f"the variable '{name}'", look) for name, look in _variables(function)]
    recording.watches += variables
    found = [function, getattr(function, "__self__", None), *(item for watch in variables for item in watch.seen)]
    recording.watches.append(_tensors_watch("a tensor that it names", [x for x in found if isinstance(x, Tensor)]))
    for item in found:
        if isinstance(item, Module):
            watch_module(item)
    with register_module_forward_pre_hook(watch_module):
        yield


def _variables(function: Any) -> Iterator[tuple[str, Callable[[], Iterable[Any]]]]:
    function = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield name, functools.partial(_contents, cell)
    for name in dict.fromkeys(_global_names(function.__code__)):
        yield name, functools.partial(_global, function.__globals__, name)


def _global(namespace: dict[str, Any], name: str) -> tuple[Any, ...]:
    return (namespace.get(name),)


def _contents(cell: Any) -> tuple[Any, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
