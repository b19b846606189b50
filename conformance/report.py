"""Verdicts as text, JSON and a Markdown table."""

from __future__ import annotations

import dataclasses
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from conformance.known import WHOLE_FAILURES, Status, Verdict
from conformance.plan import Options
from conformance.records import BAD_INPUTS, Entry

Results = dict[Entry, list[Verdict]]

_START, _END = "<!-- conformance: start -->", "<!-- conformance: end -->"
_NUMBERS = re.compile(r"(b?float|complex|u?int)\d+|\b(bool|nan|inf|True|False)\b|[\d.,\s()\[\]+-]|(?<=\d)[ej]")
_UNTESTED = "not compared: PyTorch runs no sample of it on the CPU in the chosen dtypes"


def unexpected(verdicts: list[Verdict]) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.status in (Status.FAILED, Status.STALE)]


def _faults(verdicts: list[Verdict]) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.status not in (Status.PASSED, Status.STALE)]


def _listed(words: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(words))


def _message(verdict: Verdict) -> str:
    if verdict.status is Status.STALE:
        assert verdict.known is not None
        return f"passed, but {verdict.known.file} lists it as a difference. Narrow or remove that"
    assert verdict.cell.first_failure is not None
    return verdict.cell.first_failure.message


def repeat_command(entry: Entry, verdict: Verdict, seed: int) -> str:
    cell, words = verdict.cell, [f"python -m conformance {entry.name} -v"]
    if cell.check in WHOLE_FAILURES:
        words.append("--jobs 1")
    else:
        words.append(f"--checks {cell.check} --executor {cell.executor} --device {cell.device}")
        words += [f"--dtypes {cell.dtype}"] if cell.dtype != BAD_INPUTS else []
        words += [f"--sample {cell.first_failure.sample}"] if cell.first_failure else []
    return " ".join([*words, f"--seed {seed}"] if seed else words)


def failure_lines(entry: Entry, verdicts: list[Verdict], seed: int, *, verbose: bool) -> Iterator[str]:
    """A paragraph for each kind of unexpected result. Those that differ only in their numbers are one kind."""
    kinds: dict[str, list[Verdict]] = {}
    for verdict in unexpected(verdicts):
        kinds.setdefault(_NUMBERS.sub("", _message(verdict).split(": ", 1)[-1]), []).append(verdict)
    for group in kinds.values():
        first, cells = group[0], [verdict.cell for verdict in group]
        if first.cell.check in WHOLE_FAILURES:
            yield f"FAIL {entry.name}: {_message(first)}"
        else:
            fields = ("check", "dtype", "executor", "device")
            scope = " | ".join(_listed(getattr(cell, field) for cell in cells) for field in fields)
            yield f"FAIL {entry.name} [{scope}] {first.cell.failed} of {first.cell.samples} samples"
            yield f"    {_message(first)}"
        if verbose and first.cell.first_failure and first.cell.first_failure.detail:
            yield textwrap.indent(first.cell.first_failure.detail, "      ")
        if first.cell.check != "missing":
            yield f"    {repeat_command(entry, first, seed)}"


def totals(results: Results, checks: tuple[str, ...]) -> dict[str, tuple[int, int]]:
    """For each check, how many entries pass and how many it applies to."""
    counted = {}
    for check in checks:
        passes = []
        for entry, verdicts in results.items():
            relevant = [verdict for verdict in verdicts if verdict.cell.check == check]
            if check in entry.checks:
                relevant += [verdict for verdict in _faults(verdicts) if verdict.cell.check in WHOLE_FAILURES]
            if relevant:
                passes.append(not _faults(relevant))
        counted[check] = sum(passes), len(passes)
    passing = sum(bool(verdicts) and not _faults(verdicts) for verdicts in results.values())
    return counted | {"every check": (passing, len(results))}


def summary(results: Results, checks: tuple[str, ...]) -> str:
    counts = ", ".join(f"{check} {passed}/{total}" for check, (passed, total) in totals(results, checks).items())
    every = results.values()
    kinds = {
        "with unexpected results": sum(bool(unexpected(verdicts)) for verdicts in every),
        "with known differences": sum(any(verdict.known for verdict in verdicts) for verdicts in every),
        "missing": sum(any(each.cell.check == "missing" for each in _faults(verdicts)) for verdicts in every),
        "with no sample to run": sum(not verdicts for verdicts in every),
    }
    return f"Entries that pass: {counts}\nEntries " + ", ".join(f"{kind}: {count}" for kind, count in kinds.items())


def as_json(results: Results, options: Options, source: str) -> dict[str, Any]:
    def row(verdict: Verdict) -> dict[str, Any]:
        return dataclasses.asdict(verdict.cell) | {
            "status": verdict.status.value,
            "reason": verdict.known.reason if verdict.known else None,
        }

    counted = totals(results, options.checks)
    return {
        "source": source,
        "options": dataclasses.asdict(options),
        "totals": {check: {"passed": passed, "of": total} for check, (passed, total) in counted.items()},
        "entries": {entry.name: list(map(row, verdicts)) for entry, verdicts in results.items()},
    }


def _failing_rows(entry: Entry, verdicts: list[Verdict]) -> Iterator[str]:
    if not verdicts:
        yield f"| `{entry.name}` | | | {_UNTESTED} |"
    reasons: dict[str, list[Verdict]] = {}
    for verdict in _faults(verdicts):
        reasons.setdefault(verdict.known.reason if verdict.known else "", []).append(verdict)
    for reason, group in reasons.items():
        text = " ".join((reason or f"Unexplained. {_message(group[0])}").split()).replace("|", "\\|")
        checks, dtypes = _listed(each.cell.check for each in group), _listed(each.cell.dtype for each in group)
        yield f"| `{entry.name}` | {checks} | {dtypes} | {text} |"


def write_table(path: Path, results: Results, options: Options, command: str) -> None:
    """Replace the marked part of the page, and keep whatever is written around it."""
    counted = totals(results, options.checks)
    lines = [
        _START,
        f"Measured by `{command}` on {_listed(options.devices)}. Missing ops and known differences count as failures.",
        "",
        "| Check | Entries that pass | Entries it applies to |",
        "| --- | ---: | ---: |",
        *(f"| {check} | {passed} | {total} |" for check, (passed, total) in counted.items()),
        "",
        "| Failing entry | Checks | Dtypes | Reason |",
        "| --- | --- | --- | --- |",
        *(row for entry, verdicts in results.items() for row in _failing_rows(entry, verdicts)),
        _END,
    ]
    page = path.read_text() if path.exists() else "# Parity with PyTorch\n"
    before, found, rest = page.partition(_START)
    after = rest.partition(_END)[2] if found else "\n"
    path.write_text(before.rstrip("\n") + "\n\n" + "\n".join(lines) + after)
