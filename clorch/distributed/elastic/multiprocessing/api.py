"""Which files the ranks' output goes to."""

from __future__ import annotations

import abc
import dataclasses
import enum
import os
import re
import signal
import tempfile
from pathlib import Path

__all__ = ["DefaultLogsSpecs", "LogsDest", "LogsSpecs", "SignalException", "Std", "to_map"]


class SignalException(Exception):
    """The launcher got a signal, and has stopped its ranks."""

    def __init__(self, msg: str, sigval: signal.Signals) -> None:
        super().__init__(msg, sigval)
        self.sigval = sigval

    def __str__(self) -> str:
        return str(self.args[0])


class Std(enum.IntFlag):
    NONE = 0
    OUT = 1
    ERR = 2
    ALL = 3

    @classmethod
    def from_str(cls, vm: str) -> Std | dict[int, Std]:
        """From "3" for all local ranks, or "0:1,1:2" for each."""
        if re.fullmatch("[0-3]", vm):
            return cls(int(vm))
        if not re.fullmatch(r"\d+:[0-3](,\d+:[0-3])*", vm):
            raise ValueError(f"{vm!r} is neither 0, 1, 2 or 3, nor a list of local_rank:streams such as 0:1,1:2")
        return {int(rank): cls(int(streams)) for rank, streams in (each.split(":") for each in vm.split(","))}


def to_map(val_or_map: Std | dict[int, Std], local_world_size: int) -> dict[int, Std]:
    if isinstance(val_or_map, dict):
        return {rank: val_or_map.get(rank, Std.NONE) for rank in range(local_world_size)}
    return dict.fromkeys(range(local_world_size), val_or_map)


@dataclasses.dataclass
class LogsDest:
    """Paths by local rank. A stream with no path goes to the console, and one in `tee_...` goes there too."""

    stdouts: dict[int, str] = dataclasses.field(default_factory=dict)
    stderrs: dict[int, str] = dataclasses.field(default_factory=dict)
    tee_stdouts: dict[int, str] = dataclasses.field(default_factory=dict)
    tee_stderrs: dict[int, str] = dataclasses.field(default_factory=dict)
    error_files: dict[int, str] = dataclasses.field(default_factory=dict)
    filtered_stdout: str = ""
    filtered_stderr: str = ""


class LogsSpecs(abc.ABC):
    def __init__(
        self,
        log_dir: str | None = None,
        redirects: Std | dict[int, Std] = Std.NONE,
        tee: Std | dict[int, Std] = Std.NONE,
        local_ranks_filter: set[int] | None = None,
    ) -> None:
        self._root_log_dir, self._redirects, self._tee = log_dir, redirects, tee
        self._local_ranks_filter = local_ranks_filter

    @abc.abstractmethod
    def reify(self, envs: dict[int, dict[str, str]]) -> LogsDest:
        """The files for one attempt, given each local rank's variables."""

    @property
    @abc.abstractmethod
    def root_log_dir(self) -> str: ...


class DefaultLogsSpecs(LogsSpecs):
    """Logs go to `log_dir/RUN_ID_random/attempt_N/LOCAL_RANK`. Without `log_dir`, one is made if any are asked for."""

    _run_folder: Path | None = None

    def __init__(
        self,
        log_dir: str | None = None,
        redirects: Std | dict[int, Std] = Std.NONE,
        tee: Std | dict[int, Std] = Std.NONE,
        local_ranks_filter: set[int] | None = None,
    ) -> None:
        if log_dir and log_dir != os.devnull and os.path.isfile(log_dir):
            raise NotADirectoryError(f"The log folder {log_dir} is a file")
        if not log_dir and (redirects or tee):
            log_dir = tempfile.mkdtemp(prefix="clorch-logs-")
        super().__init__(log_dir, redirects, tee, local_ranks_filter)

    @property
    def root_log_dir(self) -> str:
        return str(self._root_log_dir or "")

    def _attempt_folder(self, variables: dict[str, str]) -> Path | None:
        if self.root_log_dir in ("", os.devnull):
            return None
        if self._run_folder is None:  # Machines may share the log folder.
            os.makedirs(self.root_log_dir, exist_ok=True)
            name = re.sub(r"[^\w.-]", "_", variables.get("TORCHELASTIC_RUN_ID", "none"))[:100]
            self._run_folder = Path(tempfile.mkdtemp(prefix=f"{name}_", dir=self.root_log_dir)).absolute()
        return self._run_folder / f"attempt_{variables.get('TORCHELASTIC_RESTART_COUNT', 0)}"

    def reify(self, envs: dict[int, dict[str, str]]) -> LogsDest:
        folder, found = self._attempt_folder(envs.get(0, {})), LogsDest()
        redirects, tees = to_map(self._redirects, len(envs)), to_map(self._tee, len(envs))
        streams = (
            (Std.OUT, "stdout", found.stdouts, found.tee_stdouts),
            (Std.ERR, "stderr", found.stderrs, found.tee_stderrs),
        )
        for rank in envs:
            is_shown = not self._local_ranks_filter or rank in self._local_ranks_filter
            if folder:
                (folder / str(rank)).mkdir(parents=True, exist_ok=True)
                found.error_files[rank] = str(folder / str(rank) / "error.json")
            for stream, name, files, echoed in streams:
                if folder and stream & (redirects[rank] | tees[rank]):
                    files[rank] = str(folder / str(rank) / f"{name}.log")
                    if is_shown and stream & tees[rank]:
                        echoed[rank] = files[rank]
                elif not is_shown or stream & redirects[rank] & ~tees[rank]:
                    files[rank] = os.devnull
        if folder:
            found.filtered_stdout, found.filtered_stderr = (
                f"{folder}/filtered_std{each}.log" for each in ("out", "err")
            )
        return found
