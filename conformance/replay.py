"""Runs an entry's recorded trials on clorch."""

from __future__ import annotations

import contextlib
import functools
import itertools
import traceback
import warnings
from dataclasses import dataclass
from typing import Any

import clorch
from clorch._compat.lookup import is_stand_in
from clorch._runtime.record import segment
from clorch._runtime.record.threads import this_thread
from clorch._tools.check import catalog
from conformance import cache, comparison, dispatching, padding, portable, referee
from conformance.plan import DISPATCHED, PADDED, Batch, Options, batches
from conformance.records import Entry, Recording, Trial
from conformance.snapshots import Raised, settled
from conformance.suites import SUITES, probe_of
from conformance.trials import setting_up

_SPECIAL = {PADDED: padding.everywhere, DISPATCHED: dispatching.everything}


@dataclass(frozen=True)
class Failure:
    sample: int
    message: str
    detail: str
    ruling: referee.Ruling = referee.Ruling.FAULT


@dataclass
class Cell:
    """How one check went, for one dtype on one executor and device."""

    check: str
    dtype: str = "any"
    executor: str = "any"
    device: str = "any"
    complete: bool = True  # No sample and no probe was left out.
    samples: int = 0
    failed: int = 0
    first_failure: Failure | None = None  # The first of those with the worst ruling.


def is_missing(entry: Entry) -> bool:
    """A public name that can only raise is missing too."""
    try:
        found = portable.resolve(clorch, entry.path)
    except AttributeError:
        return True
    return is_stand_in(found) or (entry.suite == "names" and catalog.always_raises(found))


def whole_failure(check: str, message: str, detail: str = "") -> list[Cell]:
    return [Cell(check, samples=1, failed=1, first_failure=Failure(0, message, detail))]


def run_entry(entry: Entry, options: Options) -> list[Cell]:
    if is_missing(entry):
        return whole_failure("missing", f"torch.{entry.path} is missing")
    cells = []
    # The recordings are from the CPU, which has no TF32.
    with warnings.catch_warnings(action="ignore"), clorch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for dtype, grouped in itertools.groupby(batches(entry, options), lambda batch: batch.dtype):
            group = list(grouped)
            counts = [batch.samples or 0 for batch in group]
            recording = cache.recording(entry, dtype, options.seed, max(counts) if all(counts) else None)
            for batch in group:
                cells += _run_batch(recording, batch, options)
    return cells


def _run_batch(recording: Recording, batch: Batch, options: Options) -> list[Cell]:
    numbers = range(recording.total)[options.only_sample : batch.samples]
    trials = [(n, trial) for n in numbers for trial in recording.cases[n].expected if trial.probe in batch.probes]
    observed = _observe(recording, batch, trials)
    samples: dict[str, set[int]] = {}
    failures: dict[str, list[Failure]] = {}
    for number, trial in trials:
        for check in probe_of(recording, trial).checks:
            samples.setdefault(check, set()).add(number)
        for check, failure in _failures(recording, batch, options.seed, number, trial, observed[number, trial]):
            failures.setdefault(check, []).append(failure)
    cells = []
    for check in filter(samples.__contains__, options.checks):
        failed = {failure.sample for failure in failures.get(check, [])}
        first = max(failures.get(check, []), key=lambda failure: failure.ruling, default=None)
        complete = len(numbers) == recording.total and (SUITES[recording.suite].instant or not options.quick)
        where = batch.dtype, batch.executor, batch.device
        cells.append(Cell(check, *where, complete, len(samples[check]), len(failed), first))
    return cells


def _failures(
    recording: Recording, batch: Batch, seed: int, number: int, trial: Trial, ours: Any
) -> list[tuple[str, Failure]]:
    case, error = recording.cases[number], ours if isinstance(ours, Exception) else None
    outcome = ours if error is None else Raised.of(error)
    exact = functools.partial(referee.in_double_precision, recording, batch.dtype, seed, number, trial)
    found = comparison.differences(
        recording, case, trial, outcome, same_stream=batch.device == "cpu", in_double_precision=exact
    )
    if not found:
        return []
    args, kwargs = probe_of(recording, trial).arguments(case)
    detail = f"{recording.name}(\n    " + portable.spelled(args, kwargs, ",\n    ") + "\n)"
    if error is not None:
        detail += "\n" + "".join(traceback.format_exception(error)).rstrip()
    label = trial.probe if trial.form == "function" else trial.form
    return [(check, Failure(number, f"{label}: {message}", detail, ruling)) for check, message, ruling in found]


def _observe(recording: Recording, batch: Batch, trials: list[tuple[int, Trial]]) -> dict[tuple[int, Trial], Any]:
    """An observation or an exception for each trial."""
    together = [key for key in trials if not isinstance(recording.cases[key[0]].expected[key[1]], Raised)]
    observed = {}
    with contextlib.suppress(Exception):  # An error that surfaces late has no owner, so each trial then runs alone.
        observed = _run_together(recording, batch, together)
    for key in trials:
        if key not in observed:
            try:
                observed |= _run_together(recording, batch, [key])
            except Exception as error:
                observed[key] = error
    return observed


def _run_together(recording: Recording, batch: Batch, trials: list[tuple[int, Trial]]) -> dict[tuple[int, Trial], Any]:
    pending: dict[tuple[int, Trial], Any] = {}
    try:
        with _SPECIAL[batch.executor]() if batch.executor in _SPECIAL else clorch.executor(batch.executor):
            for number, trial in trials:
                pending[number, trial] = _start(recording, batch, number, trial)
    except Exception:
        _discard_failed_programs()
        raise
    with clorch.executor("cold"):
        return {key: settled(observation) for key, observation in pending.items()}


def _start(recording: Recording, batch: Batch, number: int, trial: Trial) -> Any:
    try:
        with setting_up():
            run = probe_of(recording, trial).prepare(clorch, batch.device, recording, recording.cases[number], trial)
        return run()
    except Exception as error:
        traceback.clear_frames(error.__traceback__)
        return error


def _discard_failed_programs() -> None:
    """The runtime keeps a program that failed, and would try it again at every later read."""
    this_thread().segments.clear()
    segment.unfinished.clear()
