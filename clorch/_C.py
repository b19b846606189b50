"""The few of PyTorch's private names that Tensor subclasses cannot be written without."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from clorch._core import overriding
from clorch._core.missing import missing_names

_disabled_torch_function_impl = overriding.disabled
DisableTorchFunctionSubclass = overriding.without_subclasses


@contextlib.contextmanager
def DisableTorchFunction() -> Iterator[None]:
    with overriding.without_subclasses(), overriding.without_modes():
        yield


__getattr__ = missing_names(__name__)
