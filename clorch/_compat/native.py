"""The names in `torch._C` that Tensor subclasses and widely used libraries rely on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from clorch._core.dispatch import overriding
from clorch._core.tensor.base import Tensor
from clorch._dispatching import modes, wrappers
from clorch._dispatching.calls import below_autograd
from clorch._dispatching.schemas import FunctionSchema
from clorch._runtime.ir import devices
from clorch._runtime.record.threads import this_thread
from clorch.backends import cudnn
from clorch.jit._torchscript import running

_TensorMeta = type(Tensor)
_disabled_torch_function_impl = overriding.disabled
_disabled_torch_dispatch_impl = wrappers.disabled
_DisableTorchDispatch = modes.no_dispatch
_AutoDispatchBelowAutograd = _AutoDispatchBelowADInplaceOrView = below_autograd
DisableTorchFunctionSubclass = overriding.without_subclasses


@contextlib.contextmanager
def DisableTorchFunction() -> Iterator[None]:
    with overriding.without_subclasses(), overriding.without_modes():
        yield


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


def _get_tracing_state() -> bool | None:
    return running.is_tracing() or None


def _get_cudnn_enabled() -> bool:
    return cudnn.enabled


def _get_default_device() -> str:
    """That of the default type of tensor, which `set_default_device` does not change."""
    return "cpu"


def _get_privateuse1_backend_name() -> str:
    return "privateuseone"
