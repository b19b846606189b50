"""The few of PyTorch's private names that Tensor subclasses and widely used libraries rely on."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator
from typing import Any

from clorch._core.dispatch import overriding
from clorch._core.support.missing import missing_names
from clorch._core.support.refusals import Refused
from clorch._dispatching import modes, wrappers
from clorch._dispatching.calls import below_autograd
from clorch._dispatching.schemas import FunctionSchema as FunctionSchema
from clorch._dispatching.tags import DispatchKey as DispatchKey
from clorch._dispatching.tags import Tag as Tag
from clorch._operators.copies import parse_to
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.record.threads import this_thread
from clorch.autograd._internals import *  # noqa: F403

_disabled_torch_function_impl = overriding.disabled
_disabled_torch_dispatch_impl = wrappers.disabled
_DisableTorchDispatch = modes.no_dispatch
_AutoDispatchBelowAutograd = _AutoDispatchBelowADInplaceOrView = below_autograd
DisableTorchFunctionSubclass = overriding.without_subclasses


@contextlib.contextmanager
def DisableTorchFunction() -> Iterator[None]:
    with overriding.without_subclasses(), overriding.without_modes():
        yield


class Graph(Refused, reason="clorch has no TorchScript graphs"):
    pass


class Value(Refused, reason="clorch has no TorchScript graphs"):
    pass


def parse_schema(schema: str) -> FunctionSchema:
    return FunctionSchema(schema)


def _len_torch_dispatch_stack() -> int:
    return len(modes.entered())


def _len_torch_function_stack() -> int:
    return sum(isinstance(each, overriding.Mode) for each in this_thread().transforms)


def _is_torch_function_enabled() -> bool:
    return this_thread().subclasses_override


def _get_accelerator() -> devices.device:
    return devices.device("cuda" if devices.gpu_count() else "cpu")


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """The device, dtype, `non_blocking` and memory format among the arguments of `Module.to`."""
    given = parse_to(args, kwargs)
    if "copy" in given:
        raise RuntimeError("Module.to() does not accept the argument copy")
    device = None if given.get("device") is None else devices.device(given["device"])
    dtype = None if given.get("dtype") is None else dtypes.resolve(given["dtype"])
    return device, dtype, given.get("non_blocking", False), given.get("memory_format")


_nn = types.ModuleType(f"{__name__}._nn")
vars(_nn).update(__getattr__=missing_names(_nn.__name__), _parse_to=_parse_to)

__getattr__ = missing_names(__name__)
