"""Steps that the ranks take together in the background, by files.

A process's collectives share one ordered queue, so a second thread cannot use them. Each rank has a marker whose name
says how far it is: renaming that works on a full disk too. It touches the marker to show that it is alive.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from clorch.distributed.checkpoint._team import Report, Team, report_of

# Network file systems may show another machine's changes a minute late.
_LONGEST_SILENCE = 120.0
_HEARTBEAT, _FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 0.002, 0.25
_MARKER = "rank"


class _Progress(NamedTuple):
    steps: int = 0
    has_failed: int = 0
    has_left: int = 0


class Signals:
    """All ranks make theirs before any takes a step. The coordinator removes `folder` after it has left."""

    def __init__(self, team: Team, folder: Path) -> None:
        self._team, self._folder, self._progress = team, folder, _Progress()
        self._patience = _LONGEST_SILENCE if team.group is None else min(_LONGEST_SILENCE, team.group._seconds)
        self._silent: set[int] = set()
        self._marker(team.rank, self._progress).touch()

    def _marker(self, rank: int, progress: _Progress) -> Path:
        return self._folder / "-".join(map(str, (_MARKER, rank, *progress)))

    def _message(self, rank: int, step: int) -> Path:
        return self._folder / f"message-{rank}-{step}.json"

    def _announce(self, progress: _Progress) -> None:
        self._marker(self._team.rank, self._progress).rename(self._marker(self._team.rank, progress))
        self._progress = progress

    @contextlib.contextmanager
    def present(self) -> Iterator[None]:
        has_ended = threading.Event()

        def beat() -> None:
            while not has_ended.wait(_HEARTBEAT):
                with contextlib.suppress(OSError):  # It has just been renamed.
                    os.utime(self._marker(self._team.rank, self._progress))

        threading.Thread(target=beat, name="clorch.distributed.checkpoint", daemon=True).start()
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                self._announce(self._progress._replace(has_left=1))
            has_ended.set()
            if self._team.rank == self._team.coordinator:
                self._await(lambda progress: bool(progress.has_left))

    def step(self, name: str, work: Callable[[], Any]) -> list[Any]:
        """As `Team.step`, but only the coordinator gets the results, and none where `work` returns None."""
        team, step, own = self._team, self._progress.steps + 1, None
        try:
            if (result := work()) is not None:
                self._message(team.rank, step).write_text(json.dumps(result))
        except Exception as error:
            own = error
            with contextlib.suppress(OSError):
                self._message(team.rank, step).write_text(json.dumps(report_of(error)))
        try:
            self._announce(_Progress(step, int(own is not None)))
        except OSError as error:  # The others take the silence for a failure.
            team.raise_any(name, {team.rank: report_of(own or error)}, own or error)
        seen = self._await(lambda progress: progress.steps >= step)
        reports = {rank: self._report(rank, step) for rank, each in seen.items() if each[:2] == (step, 1)}
        silence = TimeoutError(f"It showed no sign of life for {self._patience:g} s")
        team.raise_any(name, reports | dict.fromkeys(self._silent, report_of(silence)), own)
        ranks = range(team.size if team.rank == team.coordinator and result is not None else 0)
        return [json.loads(self._message(rank, step).read_bytes()) for rank in ranks]

    def _report(self, rank: int, step: int) -> Report:
        try:
            kind, text, frames = json.loads(self._message(rank, step).read_bytes())
        except (OSError, TypeError, ValueError):
            return report_of(OSError("It could not write down why. The disk may be full"))
        return kind, text, frames

    def _listed(self) -> dict[int, _Progress]:
        try:
            fields = [name.split("-") for name in os.listdir(self._folder) if name.startswith(_MARKER)]
        except OSError:
            return {}
        return {int(rank): _Progress(*map(int, rest)) for _, rank, *rest in fields}

    def _await(self, is_there: Callable[[_Progress], bool]) -> dict[int, _Progress]:
        """Wait until each rank is there or silent. Only this machine's clock is used."""
        waiting = set(range(self._team.size)) - self._silent
        signs = dict.fromkeys(waiting, (0, time.monotonic()))
        arrived, pause = {}, _FIRST_PAUSE
        while True:
            for rank, progress in self._listed().items():
                if rank in waiting and is_there(progress):
                    arrived[rank] = progress
                elif rank in waiting:
                    with contextlib.suppress(OSError):
                        if (touched := self._marker(rank, progress).stat().st_mtime_ns) != signs[rank][0]:
                            signs[rank] = touched, time.monotonic()
            waiting -= arrived.keys()
            self._silent |= {rank for rank in waiting if time.monotonic() - signs[rank][1] > self._patience}
            if not (waiting := waiting - self._silent):
                return arrived
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
