"""This machine's ranks, for one round."""

from __future__ import annotations

import contextlib
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from clorch._runtime.system.drafts import scratch_folder
from clorch.distributed import _supervision
from clorch.distributed.elastic.multiprocessing.api import SignalException
from clorch.distributed.elastic.multiprocessing.errors import ProcessFailure
from clorch.distributed.launcher import _environment, _output, _processes
from clorch.distributed.launcher._config import LaunchConfig
from clorch.distributed.launcher._rendezvous import Round

Entrypoint = Callable[..., Any] | str


class Ranks:
    def __init__(self, config: LaunchConfig, current: Round, scratch: Path) -> None:
        local_ranks = range(config.nproc_per_node)
        self._config, self._scratch = config, scratch
        self.variables = {local: _environment.variables_for(local, config, current) for local in local_ranks}
        assert config.logs_specs
        self.logs = config.logs_specs.reify(self.variables)
        self._reports = [Path(self.logs.error_files.get(each) or scratch / f"{each}.json") for each in local_ranks]
        self._processes: list[_processes.Command | _processes.Call] = []
        self._culprit: int | None = None
        self._are_stopped = False

    def start(self, entrypoint: Entrypoint, arguments: Sequence[Any], doom: Callable[[int], object] | None) -> None:
        for local, report in enumerate(self._reports):
            report.unlink(missing_ok=True)
            setting = _processes.Setting(
                [each.replace("${local_rank}", str(local)) if type(each) is str else each for each in arguments],
                self.variables[local] | {"TORCHELASTIC_ERROR_FILE": str(report)},
                self.logs.stdouts.get(local),
                self.logs.stderrs.get(local),
            )
            if isinstance(entrypoint, str):
                self._processes.append(_processes.Command(entrypoint, setting))
            else:
                result = self._scratch / f"{local}.pickle"
                self._processes.append(_processes.Call(entrypoint, setting, self._config.start_method, result))
            if doom:
                doom(self._processes[-1].pid)

    def have_succeeded(self) -> bool:
        return all(process.status() == 0 for process in self._processes)

    def failure(self) -> tuple[int, ProcessFailure] | None:
        """The global rank that failed first, if any has, and how. Once found it stays, while the others are stopped."""
        if self._culprit is None:
            statuses = [process.status() for process in self._processes]
            if not any(statuses):
                return None
            self._culprit = _supervision.culprit(statuses, self._reports)
        return int(self.variables[self._culprit]["RANK"]), self._failure_of(self._culprit)

    def _failure_of(self, local: int) -> ProcessFailure:
        process = self._processes[local]
        return ProcessFailure(local, process.pid, process.status() or 1, str(self._reports[local]))

    def results(self) -> dict[int, Any]:
        return {int(self.variables[local]["RANK"]): process.result() for local, process in enumerate(self._processes)}

    def stop(self, number: int) -> None:
        if self._are_stopped or self.have_succeeded():
            return
        self._are_stopped = True
        deadline = time.monotonic() + (self._config.shutdown_timeout or 0)
        try:
            for process in self._processes:
                process.send(number)
            for process in self._processes:
                process.wait(max(0, deadline - time.monotonic()))
        finally:  # A second signal ends the wait.
            for process in self._processes:
                process.send(signal.SIGKILL)
            for process in self._processes:
                process.wait(1)

    def log_tracebacks(self) -> None:
        """Only the first rank's reaches the console."""
        for local in range(len(self._processes)):
            path, trace = self.logs.stderrs.get(local), self._failure_of(local)._detail("py_callstack")
            if path and trace:
                with open(path, "a", encoding="utf-8", errors="backslashreplace") as log:
                    log.write(str(trace))


@contextlib.contextmanager
def running(config: LaunchConfig, current: Round, entrypoint: Entrypoint, arguments: Sequence[Any]) -> Iterator[Ranks]:
    """None of them outlives the block."""
    with contextlib.ExitStack() as stack:
        ranks = Ranks(config, current, stack.enter_context(scratch_folder()))
        doom = stack.enter_context(_processes.watcher()) if isinstance(entrypoint, str) else None
        stack.callback(ranks.log_tracebacks)
        stack.enter_context(_output.echoing(config, ranks.logs, ranks.variables))
        number = signal.SIGTERM
        try:
            with _supervision.signals_held():
                ranks.start(entrypoint, arguments, doom)
            yield ranks
        except SignalException as received:
            number = received.sigval
            raise
        finally:
            ranks.stop(number)
