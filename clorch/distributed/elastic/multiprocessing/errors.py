"""A rank that raises leaves its traceback in the JSON file that `TORCHELASTIC_ERROR_FILE` names, for its launcher."""

from __future__ import annotations

import contextlib
import dataclasses
import faulthandler
import functools
import json
import os
import signal
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

__all__ = ["ChildFailedError", "ErrorHandler", "ProcessFailure", "get_error_handler", "record"]

_P = ParamSpec("_P")
_R = TypeVar("_R")

_LARGEST_ERROR_FILE = 16 << 20
_NOT_AVAILABLE = "<N/A>"


def _read(path: str) -> dict[str, Any] | None:
    """None unless it is a whole error file. Its writer may have been killed."""
    with contextlib.suppress(OSError, RecursionError, ValueError), open(path, "rb") as file:
        found = json.loads(file.read(_LARGEST_ERROR_FILE))
        if isinstance(found, dict) and "message" in found:
            return found
    return None


class ErrorHandler:
    def initialize(self) -> None:
        """Have a crash in native code show Python's stack."""
        with contextlib.suppress(AttributeError, OSError, RuntimeError):  # A notebook's stderr has no descriptor.
            if not faulthandler.is_enabled():
                faulthandler.enable()

    def _write(self, contents: dict[str, Any]) -> None:
        if path := os.environ.get("TORCHELASTIC_ERROR_FILE"):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(json.dumps(contents))

    def record_exception(self, e: BaseException) -> None:
        # Of an enormous traceback the start is kept, so that the file can still be read.
        summary, trace = f"{type(e).__name__}: {e}", "".join(traceback.format_exception(e))
        details = {"py_callstack": trace[: _LARGEST_ERROR_FILE // 32], "timestamp": str(int(time.time()))}
        self._write({"message": {"message": summary[: _LARGEST_ERROR_FILE // 32], "extraInfo": details}})

    def dump_error_file(self, rootcause_error_file: str, error_code: int = 0) -> None:
        """Pass a child's error file on as this process's."""
        if contents := _read(rootcause_error_file):
            self._pass_on(contents, error_code)

    def _pass_on(self, contents: dict[str, Any], error_code: int) -> None:
        if error_code and isinstance(contents["message"], dict):
            contents = contents | {"message": contents["message"] | {"errorCode": error_code}}
        self._write(contents)


def get_error_handler() -> ErrorHandler:
    return ErrorHandler()


@dataclasses.dataclass
class ProcessFailure:
    """How a rank ended. `message` is what its error file says, or else a sentence."""

    local_rank: int
    pid: int
    exitcode: int
    error_file: str
    error_file_data: dict[str, Any] = dataclasses.field(init=False)
    message: Any = dataclasses.field(init=False)
    timestamp: int = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        if contents := _read(self.error_file):
            self.error_file_data, self.message = contents, contents["message"]
        else:
            self.error_file, self.error_file_data = _NOT_AVAILABLE, {"message": "<NONE>"}
            self.message = f"it exited with status {self.exitcode}"
            if self.exitcode < 0:
                self.message = f"it was ended by a signal: {signal.strsignal(-self.exitcode)} ({self.signal_name()})"
        stamp = str(self._detail("timestamp"))
        self.timestamp = int(stamp) if stamp.isdecimal() else int(time.time())

    def _detail(self, name: str) -> Any:
        details = self.message.get("extraInfo") if isinstance(self.message, dict) else None
        return details.get(name) if isinstance(details, dict) else None

    def signal_name(self) -> str:
        return next((known.name for known in signal.Signals if known == -self.exitcode), _NOT_AVAILABLE)

    def timestamp_isoformat(self) -> str:
        return time.strftime("%Y-%m-%d_%H:%M:%S", time.localtime(self.timestamp))

    def _told_of(self, rank: int) -> str:
        trace = self._detail("py_callstack")
        return f"rank {rank} failed first:" + (f"\n{str(trace).rstrip()}" if trace else f" {self.message}")


class ChildFailedError(Exception):
    """`failures` is by global rank. The launcher gives only the one that caused the others."""

    def __init__(self, name: str, failures: dict[int, ProcessFailure]) -> None:
        if not failures:
            raise AssertionError("A ChildFailedError needs at least one failure")
        super().__init__(name, failures)
        self.name, self.failures = name, failures

    def get_first_failure(self) -> tuple[int, ProcessFailure]:
        return min(self.failures.items(), key=lambda each: each[1].timestamp)

    def format_msg(self) -> str:
        rank, failure = self.get_first_failure()
        return f"{self.name} FAILED: {failure._told_of(rank)}"

    def __str__(self) -> str:
        return self.format_msg()


def record(fn: Callable[_P, _R], error_handler: ErrorHandler | None = None) -> Callable[_P, _R | None]:
    """Write what `fn` raises to the error file. Ranks that clorch's launcher runs in Python do so without this."""
    handler = error_handler or get_error_handler()

    @functools.wraps(fn)
    def recorded(*args: _P.args, **kwargs: _P.kwargs) -> _R | None:
        handler.initialize()
        try:
            return fn(*args, **kwargs)
        except SystemExit as request:
            if request.code == 0:
                return None
            raise
        except Exception as error:
            failure = error.get_first_failure()[1] if isinstance(error, ChildFailedError) else None
            if failure and failure.error_file != _NOT_AVAILABLE:
                handler._pass_on(failure.error_file_data, failure.exitcode)  # The file itself may have gone by now.
            else:
                handler.record_exception(error)
            raise

    return recorded
