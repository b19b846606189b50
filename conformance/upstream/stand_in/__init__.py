"""What the test files import from `torch.testing._internal`, written for whichever library `torch` names.

It is one namespace, whatever the submodule. It describes a Linux machine with a CPU and no other backend.
"""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from typing import Any

PACKAGE = "torch.testing._internal"

_PARTS = ("cases", "variants", "dtype_groups", "conveniences", "layers", "subclasses")
_TRUE = ("IS_LINUX", "IS_FILESYSTEM_UTF8_ENCODING", "TEST_NUMPY", "TEST_SCIPY")
_FLAG = re.compile(r"(IS|TEST|PLATFORM|NO|PYTORCH|SM\d+)(_|Or)\w+")
# Decorators that concern other backends, platforms and compilers.
_INERT = re.compile(r"(skip|xfail|expectedFailure|dtypesIf|onlyNative|onlyCPU|gcIf|tf32|bf32|serialTest|with_tf32)\w*")


def _inert(*args: Any, **kwargs: Any) -> Callable[..., Any]:
    """It serves as a decorator whether or not it is called first."""
    is_decorating = len(args) == 1 and not kwargs and callable(args[0])
    return args[0] if is_decorating else _inert


def member(name: str) -> Any:
    for part in _PARTS:
        module = importlib.import_module(f"{__name__}.{part}")
        if name in module.__all__:
            return getattr(module, name)
    if name in _TRUE or _FLAG.fullmatch(name):
        return name in _TRUE
    if _INERT.fullmatch(name):
        return _inert
    raise AttributeError(f"The stand-in for {PACKAGE} has no {name}")
