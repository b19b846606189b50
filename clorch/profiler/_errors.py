"""A log of the errors that leave clorch. It uses the interpreter's own hooks, so no `raise` needs to know of it."""

from __future__ import annotations

import collections
import dis
import re
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, Self

from clorch._runtime.observe.callsite import is_ours

# Frames of these lie between ours, and are no more the user's than ours are.
_LIBRARIES = {"jax", "jaxlib", "ml_dtypes", "numpy", "scipy", *sys.stdlib_module_names}
_EARLIER_CALL = re.compile(r'was made earlier, at\n  File "(.*)", line (\d+)')
_ORDINARY_EXITS = ("RETURN_VALUE", "YIELD_VALUE")
_FREE_TOOL_IDS = (3, 4)

_logs: list[ErrorLog] = []
_monitoring: Any = getattr(sys, "monitoring", None)


class LoggedError(NamedTuple):
    """It does not hold the exception, whose traceback would keep tensors alive."""

    kind: type[BaseException]
    message: str
    filename: str
    lineno: int
    is_late: bool
    """The error was found after the line had returned."""


class ErrorLog:
    """While it is on, each error that clorch raises, caught or not, goes to `hook` and joins the last `keep` `entries`.

    Use it in a `with` block, or call `start()` and `stop()`.
    """

    def __init__(self, hook: Callable[[LoggedError], Any] | None = None, keep: int = 32) -> None:
        self._hook = hook
        self.entries: collections.deque[LoggedError] = collections.deque(maxlen=keep)

    def start(self) -> Self:
        """Begin logging. It does nothing if the log is already on."""
        if not _logs:
            _watch()
        if self not in _logs:
            _logs.append(self)
        return self

    def stop(self) -> None:
        """End logging, and keep the entries."""
        if self in _logs:
            _logs.remove(self)
            if not _logs:
                _stop_watching()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _add(self, entry: LoggedError) -> None:
        self.entries.append(entry)
        try:
            if self._hook is not None:
                self._hook(entry)
        except Exception as error:  # It must not replace the error that is on its way to the caller.
            warnings.warn(f"The hook of an ErrorLog raised {error!r}", RuntimeWarning, stacklevel=1)


def _is_library(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES


def _caller(frame: FrameType) -> FrameType | None:
    caller = frame.f_back
    while caller is not None and _is_library(caller):
        caller = caller.f_back
    return caller


def _is_entrance(frame: FrameType) -> bool:
    return is_ours(frame) and ((caller := _caller(frame)) is None or not is_ours(caller))


def _note(frame: FrameType, error: BaseException, origin: Any) -> None:
    """`error` is leaving clorch through `frame`."""
    if not isinstance(error, Exception) or isinstance(error, StopIteration):
        return
    # One that passed through the user's code is the user's own, or was noted when it first left.
    if not all(is_ours(inner) or _is_library(inner) for inner, _ in traceback.walk_tb(origin)):
        return
    earlier, caller = _EARLIER_CALL.search(str(error)), _caller(frame) or frame
    filename, lineno = (
        (caller.f_code.co_filename, caller.f_lineno) if earlier is None else (earlier[1], int(earlier[2]))
    )
    for log in list(_logs):
        log._add(LoggedError(type(error), str(error), filename, lineno, is_late=earlier is not None))


def _on_unwind(code: Any, offset: int, error: BaseException) -> None:
    if _is_entrance(frame := sys._getframe(1)):
        _note(frame, error, error.__traceback__)


def _on_call(frame: FrameType, event: str, argument: Any) -> Any:
    if not (_logs and _is_entrance(frame)):
        return None
    frame.f_trace_lines = False
    latest: list[Any] = []

    def follow(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "exception":
            latest[:] = argument[1:]
        elif event == "return" and latest:
            if dis.opname[frame.f_code.co_code[frame.f_lasti]] not in _ORDINARY_EXITS:
                _note(frame, *latest)
            latest.clear()
        return follow

    return follow


def _watch() -> None:
    if _monitoring is None:  # Before Python 3.12.
        if sys.gettrace() is not None:
            raise RuntimeError("Before Python 3.12 an ErrorLog cannot run beside a debugger or a coverage tool")
        threading.settrace(_on_call)
        sys.settrace(_on_call)
        return
    tool = next((each for each in _FREE_TOOL_IDS if _monitoring.get_tool(each) is None), None)
    if tool is None:
        raise RuntimeError("An ErrorLog needs one of sys.monitoring's spare tool ids, and all are taken")
    _monitoring.use_tool_id(tool, __name__)
    _monitoring.register_callback(tool, _monitoring.events.PY_UNWIND, _on_unwind)
    _monitoring.set_events(tool, _monitoring.events.PY_UNWIND)


def _stop_watching() -> None:
    if _monitoring is None:
        threading.settrace(None)
        sys.settrace(None)
        return
    tool = next(each for each in _FREE_TOOL_IDS if _monitoring.get_tool(each) == __name__)
    _monitoring.set_events(tool, 0)
    _monitoring.free_tool_id(tool)
