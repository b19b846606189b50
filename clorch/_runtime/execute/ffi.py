"""A Python function as a handler for `jax.ffi`, which needs no compiler. The layouts are those of XLA's `c_api.h`."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from ctypes import POINTER, c_int, c_size_t, c_void_p
from typing import Any

_Call = ctypes.CFUNCTYPE(c_void_p, c_void_p)
Task = ctypes.CFUNCTYPE(None, c_void_p)

_HEADER = (("struct_size", c_size_t), ("extension", c_void_p))


def _struct(*fields: tuple[str, Any]) -> Any:
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


_Version = _struct(*_HEADER, ("major", c_int), ("minor", c_int))
_Metadata = _struct(("struct_size", c_size_t), ("version", _Version))
_Question = _struct(("struct_size", c_size_t), ("type", c_int), ("next", c_void_p), ("metadata", POINTER(_Metadata)))
_Api = _struct(*_HEADER, ("version", _Version), ("unused", c_void_p * 12), ("schedule", _Call), ("count", _Call))
_Frame = _struct(("struct_size", c_size_t), ("question", POINTER(_Question)), ("api", POINTER(_Api)), ("run", c_void_p))
_ScheduleArguments = _struct(*_HEADER, ("run", c_void_p), ("task", Task), ("data", c_void_p))
_CountArguments = _struct(*_HEADER, ("run", c_void_p), ("count", POINTER(ctypes.c_int64)))

_this_thread = threading.local()


class Pool:
    """The threads over which a running program spreads its work. Valid until the handler returns."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def size(self) -> int:
        """0 if there are none."""
        count = ctypes.c_int64()
        arguments = _CountArguments(ctypes.sizeof(_CountArguments), None, self._frame.run, ctypes.pointer(count))
        self._frame.api.contents.count(ctypes.addressof(arguments))
        return count.value

    def schedule(self, task: Any, argument: int | None = None) -> None:
        """`task` is a `Task`, which must outlive its call."""
        arguments = _ScheduleArguments(ctypes.sizeof(_ScheduleArguments), None, self._frame.run, task, argument)
        self._frame.api.contents.schedule(ctypes.addressof(arguments))


def _keep_thread_state() -> None:
    """Python would make and destroy a state for XLA's thread at every call, which takes longer than the rest of it."""
    if not hasattr(_this_thread, "is_kept"):
        _this_thread.is_kept = True
        ctypes.pythonapi.PyGILState_Ensure()


def handler_for(function: Callable[[Pool], None]) -> Any:
    """A C function that calls `function`. It ignores its operands, and leaves its results unwritten."""

    def handle(address: int) -> None:
        frame = _Frame.from_address(address)
        if not frame.question:
            _keep_thread_state()
            return function(Pool(frame))
        # XLA asks which version of the interface the handler was written for.
        ours, theirs = frame.question.contents.metadata.contents.version, frame.api.contents.version
        ours.major, ours.minor = theirs.major, theirs.minor

    return _Call(handle)
