"""Known differences, and the verdict on each cell. The format is in docs/conformance.md."""

from __future__ import annotations

import enum
import tomllib
from dataclasses import dataclass
from pathlib import Path

from conformance.plan import DEVICES, DISPATCHED, EXECUTORS, PADDED
from conformance.records import BAD_INPUTS, DTYPES
from conformance.referee import Ruling
from conformance.replay import Cell
from conformance.suites import CHECKS

FOLDER = Path(__file__).parent / "known"
WHOLE_FAILURES = ("missing", "crash")


class Status(enum.StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    KNOWN = "known"
    ACCURATE = "accurate"  # Missed the tolerance, and is at least as accurate as PyTorch wherever it did.
    ROUNDING = "rounding"  # Missed the tolerance, and by rounding only.
    STALE = "passed unexpectedly"
    UNDECIDED = "undecided"  # Known to differ, perhaps on a sample that this run left out.


_STATUS_OF = {Ruling.ACCURATE: Status.ACCURATE, Ruling.ROUNDING: Status.ROUNDING, Ruling.FAULT: Status.FAILED}


@dataclass(frozen=True)
class Known:
    file: str
    entries: list[str]
    checks: list[str]
    reason: str
    dtypes: list[str] | None = None
    executors: list[str] | None = None
    devices: list[str] | None = None

    def covers(self, entry: str, cell: Cell) -> bool:
        executor = {PADDED: "hot", DISPATCHED: "cold"}.get(cell.executor, cell.executor)
        filters = ((cell.dtype, self.dtypes), (executor, self.executors), (cell.device, self.devices))
        within = all(allowed is None or value in allowed for value, allowed in filters)
        return entry in self.entries and cell.check in self.checks and within


@dataclass(frozen=True)
class Verdict:
    cell: Cell
    status: Status
    known: Known | None


def load(folder: Path, entry_names: list[str]) -> list[Known]:
    allowed = {
        "entries": entry_names,
        "checks": [*CHECKS, *WHOLE_FAILURES],
        "dtypes": [*DTYPES, BAD_INPUTS],
        "executors": list(EXECUTORS),
        "devices": list(DEVICES),
    }
    loaded = []
    for path in sorted(folder.glob("*.toml")):
        try:
            tables = tomllib.loads(path.read_text())
            if others := tables.keys() - {"difference"}:
                raise ValueError(f"expected [[difference]] tables, not {sorted(others)}")
            for table in tables.get("difference", []):
                loaded.append(_checked(Known(path.name, **table), allowed))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from None
    return loaded


def _checked(known: Known, allowed: dict[str, list[str]]) -> Known:
    if not isinstance(known.reason, str) or not known.reason.strip():
        raise ValueError(f"the difference in {known.entries} needs a reason")
    for field, choices in allowed.items():
        given = getattr(known, field)
        if given is not None and not (given and isinstance(given, list)):
            raise ValueError(f"{field} must be a list of one or more names, not {given!r}")
        if unknown := [value for value in given or () if value not in choices]:
            raise ValueError(f"unknown {field}: {unknown}")
    return known


def judge(entry: str, cells: list[Cell], differences: list[Known], *, whole_run: bool) -> list[Verdict]:
    """`whole_run` says that nothing of the entry was left out, so that a known crash must have happened."""
    if not any(cell.check in WHOLE_FAILURES for cell in cells):
        implied = [Cell("missing"), Cell("crash", complete=whole_run)]
        cells = cells + [cell for cell in implied if any(known.covers(entry, cell) for known in differences)]
    verdicts = []
    for cell in cells:
        known = next((known for known in differences if known.covers(entry, cell)), None)
        if cell.first_failure is not None:
            status = Status.KNOWN if known else _STATUS_OF[cell.first_failure.ruling]
        else:
            status = Status.PASSED if not known else Status.STALE if cell.complete else Status.UNDECIDED
        verdicts.append(Verdict(cell, status, known))
    return verdicts
