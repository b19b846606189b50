"""`clorch.jit(step)` captures a function and replays it without its Python. The rest stands in for TorchScript."""

import sys as _sys
from collections.abc import Callable as _Callable
from types import ModuleType as _ModuleType
from typing import Any as _Any

from clorch._core.support.missing import missing_names as _missing_names
from clorch._runtime.record.capture import CaptureError
from clorch.jit._function import CapturedFunction as _CapturedFunction
from clorch.jit._script import *
from clorch.jit._script import _overload_method, _script_if_tracing


class _CallableModule(_ModuleType):
    def __call__(self, function: _Callable[..., _Any]) -> _Callable[..., _Any]:
        return _CapturedFunction(function)


_sys.modules[__name__].__class__ = _CallableModule

__getattr__ = _missing_names(__name__)
