"""One rank's process, which runs a command or calls a function."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from clorch._runtime.record.segment import raise_pending_errors
from clorch.distributed import _job, _supervision
from clorch.distributed.elastic.multiprocessing.errors import get_error_handler

# Reads process groups until its input closes, which it does however the launcher ends, and then kills them.
_WATCHER = """
import os, signal, sys
for group in sys.stdin.read().split():
    try:
        os.killpg(int(group), signal.SIGKILL)
    except OSError:
        pass
"""


class Setting(NamedTuple):
    """What a rank is started with. A stream with no path is the launcher's."""

    arguments: list[Any]
    variables: dict[str, str]
    stdout: str | None
    stderr: str | None


@contextlib.contextmanager
def watcher() -> Iterator[Callable[[int], object]]:
    """Gives a function that dooms a process group if the launcher is killed. That reaches a shell's children too."""
    command = [sys.executable, "-I", "-S", "-c", _WATCHER]
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, start_new_session=True) as process:
        groups = process.stdin
        assert groups
        try:
            yield lambda group: groups.write(b"%d " % group)
        finally:
            process.kill()


class Command:
    """It has a process group of its own, so that its children can be stopped with it."""

    def __init__(self, program: str, setting: Setting) -> None:
        with contextlib.ExitStack() as files:
            stdout, stderr = (files.enter_context(open(path, "ab")) if path else None for path in setting[2:])
            self._process = subprocess.Popen(
                [program, *map(str, setting.arguments)],
                env=os.environ | setting.variables,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self.pid = self._process.pid

    def status(self) -> int | None:
        return self._process.poll()

    def wait(self, seconds: float | None) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def result(self) -> None:
        return None


class Call:
    """What the function returns comes back in a file, because a pipe would block until the launcher read it."""

    def __init__(self, function: Callable[..., Any], setting: Setting, start_method: str, result: Path) -> None:
        context: Any = multiprocessing.get_context(start_method)
        parent = None if start_method == "forkserver" else os.getpid()
        self._process, self._result = context.Process(target=_call, args=(function, setting, result, parent)), result
        self._process.start()
        self.pid: int = self._process.pid

    def status(self) -> int | None:
        code: int | None = self._process.exitcode
        return code

    def wait(self, seconds: float | None) -> None:
        self._process.join(seconds)

    def send(self, number: int) -> None:
        if self.status() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def result(self) -> Any:
        return pickle.loads(self._result.read_bytes()) if self._result.exists() else None


def _redirect(name: str, descriptor: int, path: str | None) -> None:
    if path:
        with open(path, "ab") as log:
            os.dup2(log.fileno(), descriptor)
        setattr(sys, name, open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False))  # noqa: SIM115


def _call(function: Callable[..., Any], setting: Setting, result: Path, parent: int | None) -> None:
    _supervision.die_with_parent(parent or os.getppid())
    _supervision.restore_signals()  # A fork has the launcher's handlers.
    os.environ.update(setting.variables)
    _redirect("stdout", 1, setting.stdout)
    _redirect("stderr", 2, setting.stderr)
    try:
        returned = function(*setting.arguments)
        raise_pending_errors()
        result.write_bytes(pickle.dumps(returned))
    except SystemExit as request:
        _job.leave_for(request)
        raise
    except KeyboardInterrupt:
        _job.leave(1)
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        get_error_handler().record_exception(error)
        _job.leave(1)
        sys.exit(1)
    _job.leave()
