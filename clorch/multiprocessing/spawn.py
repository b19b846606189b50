"""Runs one function in several processes, and stops them all when one fails."""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from clorch._runtime.record.segment import raise_pending_errors
from clorch._runtime.system.drafts import scratch_folder
from clorch.distributed import _job, _network, _supervision

__all__ = [
    "ProcessContext",
    "ProcessException",
    "ProcessExitedException",
    "ProcessRaisedException",
    "spawn",
    "start_processes",
]

_SECONDS_BEFORE_KILL = 10


class ProcessException(Exception):
    def __init__(self, msg: str, error_index: int, error_pid: int) -> None:
        super().__init__(msg, error_index, error_pid)
        self.msg, self.error_index, self.error_pid = msg, error_index, error_pid

    def __str__(self) -> str:
        return self.msg


class ProcessRaisedException(ProcessException):
    """The function raised. The message holds its traceback."""


class ProcessExitedException(ProcessException):
    """A process exited with a failing status, or was ended by a signal."""

    def __init__(
        self, msg: str, error_index: int, error_pid: int, exit_code: int, signal_name: str | None = None
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.args += (exit_code, signal_name)
        self.exit_code, self.signal_name = exit_code, signal_name


def _run(fn: Callable[..., Any], index: int, args: Sequence[Any], report: Path, count: int, parent: int | None) -> None:
    _supervision.die_with_parent(parent or os.getppid())
    _network.spawned_together = count
    try:
        fn(index, *args)
        raise_pending_errors()
    except SystemExit as request:
        _job.leave_for(request)
        raise
    except KeyboardInterrupt:
        _job.leave(128 + signal.SIGINT)  # Ctrl-C reaches the parent too, which reports it.
    except Exception:
        # A file, because a long traceback would block in a pipe that the parent reads only after this exits.
        report.write_text(traceback.format_exc(), errors="backslashreplace")
        _job.leave(1)
        sys.exit(1)
    _job.leave()


class ProcessContext:
    """The processes that one call started."""

    def __init__(self, processes: list[Any], reports: Path, cleanup: contextlib.ExitStack[Any]) -> None:
        self.processes = processes
        self._reports, self._cleanup = reports, cleanup
        self._running = {process.sentinel: index for index, process in enumerate(processes)}

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait for a process to end, and say whether all have.

        If one failed, the rest get `grace_period` seconds to finish. They are then stopped, and the failure is raised.
        """
        try:
            for sentinel in multiprocessing.connection.wait(list(self._running), timeout) if self._running else ():
                index = self._running.pop(sentinel)
                self.processes[index].join()
                if self.processes[index].exitcode:
                    reports = [Path(self._reports.name, str(each)) for each in range(len(self.processes))]
                    index = _supervision.culprit([process.exitcode for process in self.processes], reports)
                    self._stop_all(grace_period)
                    raise self._failure(index)
        finally:
            if not self._running:
                self._cleanup.close()
        return not self._running

    def _stop_all(self, grace_period: float | None) -> None:
        self._wait(grace_period or 0)
        for process in self.processes:
            process.terminate()
        self._wait(_SECONDS_BEFORE_KILL if grace_period is None else grace_period)
        for process in self.processes:
            process.kill()
            process.join()
        self._running.clear()

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for process in self.processes:
            process.join(max(0, deadline - time.monotonic()))

    def _failure(self, index: int) -> ProcessException:
        pid, code = self.processes[index].pid, self.processes[index].exitcode
        report = self._reports / str(index)
        if report.exists():
            return ProcessRaisedException(f"\n\n-- Process {index} raised:\n{report.read_text()}", index, pid)
        if code > 0:
            return ProcessExitedException(f"process {index} terminated with exit code {code}", index, pid, code)
        name = next((known.name for known in signal.Signals if known == -code), str(-code))
        return ProcessExitedException(f"process {index} terminated with signal {name}", index, pid, code, name)


def start_processes(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(index, *args)` in each of `nprocs` processes. Wait for them, or without `join` return their context."""
    context: Any = multiprocessing.get_context(start_method)
    cleanup = contextlib.ExitStack()
    reports = cleanup.enter_context(scratch_folder())
    processes, parent = [], None if context.get_start_method() == "forkserver" else os.getpid()
    for index in range(nprocs):
        report = reports / str(index)
        processes.append(context.Process(target=_run, args=(fn, index, args, report, nprocs, parent), daemon=daemon))
        processes[-1].start()
    started = ProcessContext(processes, reports, cleanup)
    while join and not started.join():
        pass
    return None if join else started


spawn = start_processes
