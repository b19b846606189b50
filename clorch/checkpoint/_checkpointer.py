"""The Checkpointer: what is saved, which checkpoints stay, and which one is restored."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, SupportsFloat, overload

from clorch._checkpointing import arrays, disk
from clorch._checkpointing.background import Job
from clorch._checkpointing.tree import Encoder
from clorch._core.tensor.base import Tensor
from clorch._runtime.record import capture, segment
from clorch.checkpoint import _choosing, _directory, _format, _objects, _ranks
from clorch.checkpoint._directory import Entry
from clorch.checkpoint._format import Own, Part, Progress, Stored
from clorch.checkpoint._ranks import together
from clorch.utils.data._utils.position import Position

_Choice = int | Literal["latest", "best"]


class Checkpointer:
    """Saves and restores `objects`, by name, together with the global random state.

    An object is a DataLoader, or has `state_dict` and `load_state_dict`. With `keep`, only that many of the latest
    checkpoints stay in `directory`, and also the one whose metric `best` is lowest, or highest with `mode="max"`.
    With `background`, `save` takes a snapshot and leaves the writing to another thread.
    In a job of several ranks, all call `save` and `restore`.
    """

    __module__ = "clorch.checkpoint"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        objects: Mapping[str, Any],
        *,
        keep: int | None = None,
        best: str | None = None,
        mode: Literal["min", "max"] = "min",
        background: bool = False,
    ) -> None:
        if "://" in os.fspath(directory):
            raise ValueError(f"directory must be a path on a mounted file system, not {directory!r}")
        if best is not None and not isinstance(best, str):
            raise TypeError(f"best must be the name of a metric, not {best!r}")
        if mode not in ("min", "max"):
            raise ValueError(f"mode must be 'min' or 'max', not {mode!r}")
        self._directory, self._objects = Path(directory).absolute(), _objects.stateful(objects)
        self._keep = None if keep is None else _integer("keep", keep, least=1)
        self._best, self._mode, self._background = best, mode, background
        self._job: Job | None = None

    def save(self, step: int, *, epoch: int | None = None, metrics: Mapping[str, SupportsFloat] | None = None) -> None:
        """Add a checkpoint, which becomes the latest. If this fails, the earlier ones are untouched."""
        capture.refuse("saves a checkpoint. Do that outside the function")
        started = together("Checkpointer.save", lambda: self._begin_save(step, epoch, metrics or {}))
        progress = started[0]
        if len({(each.step, each.epoch) for each in started}) > 1:
            found = [(each.step, each.epoch) for each in started]
            raise ValueError(f"All ranks must save the same step and epoch, but they have {found}")
        if self._best is not None and progress.metrics and self._best not in progress.metrics:
            warnings.warn(f"best={self._best!r} is not among the metrics {list(progress.metrics)}", stacklevel=2)
        shared, ranks = _ranks.pooled(self._snapshot)
        together("Checkpointer.save (writing)", lambda: self._start_writing(progress, shared, ranks))

    def _begin_save(self, step: int, epoch: int | None, metrics: Mapping[str, SupportsFloat]) -> Progress:
        self.wait()
        progress = Progress(
            _integer("step", step), None if epoch is None else _integer("epoch", epoch), _numbers(metrics)
        )
        arrays.prepare()
        segment.synchronize()  # A pending error must not end up as a checkpoint.
        return progress

    def _snapshot(self) -> tuple[dict[str, Part], Own]:
        """The state that may be the same on all ranks, and that which is this rank's own."""
        rank, size = _ranks.place()

        def part_of(source: Any, name: str) -> Part:
            return Part.of(source.state_dict(), name, Encoder(self._background and rank == 0, is_replica=size > 1))

        parts = {name: part_of(source, name) for name, source in self._objects.items()}
        loaders = {name: parts.pop(name) for name, source in self._objects.items() if isinstance(source, Position)}
        return parts, Own(loaders, part_of(_objects.RandomState(), "the random state"))

    def _start_writing(self, progress: Progress, shared: dict[str, Part], ranks: list[Own]) -> None:
        """Rank 0 has everything by now and writes alone, so no other rank's fate can leave a checkpoint half done."""
        if _ranks.place()[0] != 0:
            return
        if self._background:
            purpose = f"saving step {progress.step} to {self._directory}"
            self._job = Job(lambda: self._write(progress, shared, ranks), purpose)
        else:
            self._write(progress, shared, ranks)

    @overload
    def restore(self, step: _Choice = ..., *, missing_ok: Literal[False] = ...) -> Progress: ...
    @overload
    def restore(self, step: _Choice = ..., *, missing_ok: bool) -> Progress | None: ...

    def restore(self, step: _Choice = "latest", *, missing_ok: bool = False) -> Progress | None:
        """Load a checkpoint into the objects. If this fails, they are untouched.

        If there is no such checkpoint, raise FileNotFoundError, or with `missing_ok` return None.
        """
        capture.refuse("restores a checkpoint. Do that outside the function")
        entries, seedings = zip(
            *together("Checkpointer.restore", lambda: self._begin_restore(step, missing_ok)), strict=True
        )
        if entries[0] is None:
            return None
        with contextlib.ExitStack() as undo:
            load = functools.partial(self._load, self._directory / entries[0].path.name, seedings, undo)
            progress = together("Checkpointer.restore (loading)", load)[0]
            undo.pop_all()
        return progress

    def _begin_restore(self, step: _Choice, missing_ok: bool) -> tuple[Entry | None, _choosing.Seeding]:
        """Rank 0 chooses, since the others may not yet see what it has just written."""
        self.wait()
        entry = None
        if _ranks.place()[0] == 0:
            entry = self._choose(step, _directory.entries(self._directory))
            if entry is None and not missing_ok:
                steps = self.steps()
                raise FileNotFoundError(f"{self._directory} has no checkpoint for {step!r}. Its steps are {steps}")
        return entry, _choosing.seeding(self._objects)

    def _load(self, folder: Path, seedings: Sequence[_choosing.Seeding], undo: contextlib.ExitStack[Any]) -> Progress:
        if not folder.exists():
            raise RuntimeError(f"This rank cannot see {folder}. All ranks need the directory on a shared file system")
        stored = Stored(folder)
        states, random = _choosing.states_for(stored, self._objects, seedings)
        loads = [(repr(name), target, states[name]) for name, target in self._objects.items()]
        # The random state comes last, since loading the others may draw.
        _objects.load_all([*loads, ("the random state", _objects.RandomState(), random)], undo)
        return stored.progress

    def steps(self) -> list[int]:
        """The steps that can be restored, with the latest last."""
        self.wait()
        return list(_by_step(_directory.entries(self._directory)))

    def wait(self) -> None:
        """Block until a save in the background has ended, and raise its error if it failed."""
        if self._job is not None:
            self._job.wait()

    def _write(self, progress: Progress, shared: dict[str, Part], ranks: list[Own]) -> None:
        with disk.locked(self._directory):
            try:
                with _directory.adding(self._directory, progress.step) as folder:
                    _format.write(folder, progress, shared, ranks)
            except ValueError as error:  # This is how TensorStore reports a failed write.
                raise OSError(f"Could not write step {progress.step} to {self._directory}: {error}") from None
            self._remove_old()

    def _remove_old(self) -> None:
        """A checkpoint that cannot be read may be from a later clorch, so it neither counts nor goes."""
        readable: dict[Entry, Progress] = {}
        for entry in _directory.entries(self._directory):
            with contextlib.suppress(RuntimeError, OSError):
                readable[entry] = Stored(entry.path).progress
        latest = list(_by_step(list(readable)).values())
        kept = {*(latest if self._keep is None else latest[-self._keep :]), self._best_of(readable)}
        for entry in readable.keys() - kept:
            _directory.remove(entry)

    def _choose(self, step: _Choice, entries: list[Entry]) -> Entry | None:
        if not isinstance(step, str):
            return _by_step(entries).get(_integer("step", step))
        if step == "latest":
            return entries[-1] if entries else None
        if step != "best":
            raise ValueError(f"step must be a number, 'latest' or 'best', not {step!r}")
        if self._best is None:
            raise ValueError("restore('best') needs a Checkpointer that was given a metric's name as best=")
        return self._best_of({entry: Stored(entry.path).progress for entry in entries})

    def _best_of(self, saved: Mapping[Entry, Progress]) -> Entry | None:
        """The earliest of those that tie. NaN never wins."""
        if self._best is None:
            return None
        scores = {entry: progress.metrics.get(self._best, math.nan) for entry, progress in saved.items()}
        scored = [entry for entry, score in scores.items() if not math.isnan(score)]
        return (min if self._mode == "min" else max)(scored, key=scores.__getitem__, default=None)


def _by_step(entries: list[Entry]) -> dict[int, Entry]:
    """The newest entry for each step, oldest first."""
    newest = {entry.step: entry for entry in entries}
    return {entry.step: entry for entry in sorted(newest.values())}


def _integer(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, but it is {value}")
    return operator.index(value)


def _numbers(metrics: Mapping[str, SupportsFloat]) -> dict[str, float]:
    for name, value in metrics.items():
        if not isinstance(name, str) or not isinstance(value, SupportsFloat):
            raise TypeError(f"metrics must map names to numbers, but it maps {name!r} to {value!r}")
    return {name: float(value.detach() if isinstance(value, Tensor) else value) for name, value in metrics.items()}
