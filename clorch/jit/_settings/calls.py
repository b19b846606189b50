"""Tells which of the program's own functions a call runs."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from clorch._runtime.system.naming import package_of

_MACHINERY = frozenset({"clorch", "jax", "jaxlib", "ml_dtypes"})
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def is_machinery(module: Any) -> bool:
    """Whether a module's name is one of clorch's or JAX's."""
    return package_of(module) in _MACHINERY


@functools.lru_cache(4096)
def is_the_programs(module: Any) -> bool:
    """Whether a module of this name may hold settings. Libraries do, but for Python's own, NumPy and the machinery."""
    package = package_of(module)
    if package in sys.stdlib_module_names:
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is not None and not file.startswith(_STANDARD_LIBRARY)
    return package != "numpy" and package not in _MACHINERY


@contextlib.contextmanager
def noticing_calls(notice: Callable[[FrameType], None]) -> Iterator[None]:
    """Show `notice` each frame of the program's that this thread starts, before it runs."""

    def on_event(frame: FrameType, event: str, argument: Any) -> None:
        if event == "call" and is_the_programs(frame.f_globals.get("__name__")):
            notice(frame)

    # A debugger or a coverage tool keeps its hook, unless a profiler has the other one.
    is_profile_better = sys.gettrace() is not None and sys.getprofile() is None
    read: Any = sys.getprofile if is_profile_better else sys.gettrace
    install: Any = sys.setprofile if is_profile_better else sys.settrace
    previous = read()
    install(on_event)
    try:
        yield
    finally:
        if read() is on_event:
            install(previous)
