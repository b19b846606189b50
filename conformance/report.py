"""Verdicts as totals, text and JSON."""

from __future__ import annotations

import collections
import dataclasses
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from conformance.known import WHOLE_FAILURES, Status, Verdict
from conformance.plan import Options
from conformance.records import ANY_DTYPE, BAD_INPUTS, DTYPES, Entry
from conformance.suites import SUITES, Suite

Results = dict[Entry, list[Verdict]]

_NUMBERS = re.compile(r"(b?float|complex|u?int)\d+|\b(bool|nan|inf|True|False)\b|[\d.,\s()\[\]+-]|(?<=\d)[ej]")
REFEREED = (Status.ACCURATE, Status.ROUNDING)


class Total(NamedTuple):
    """Each count includes the one before it."""

    passed: int
    passed_or_accurate: int
    passed_or_rounding: int
    of: int


def unexpected(verdicts: list[Verdict]) -> list[Verdict]:
    return having(verdicts, Status.FAILED, Status.STALE)


def faults(verdicts: list[Verdict]) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.status not in (Status.PASSED, Status.STALE)]


def having(verdicts: list[Verdict], *statuses: Status) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.status in statuses]


def listed(words: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(words))


def message(verdict: Verdict) -> str:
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
        words += [f"--dtypes {cell.dtype}"] if cell.dtype not in (BAD_INPUTS, ANY_DTYPE) else []
        words += [f"--sample {cell.first_failure.sample}"] if cell.first_failure else []
    return " ".join([*words, f"--seed {seed}"] if seed else words)


def failure_lines(entry: Entry, verdicts: list[Verdict], seed: int, *, verbose: bool) -> Iterator[str]:
    """A paragraph for each kind of unexpected result. Those that differ only in their numbers are one kind."""
    kinds: dict[tuple[Status, str], list[Verdict]] = {}
    for verdict in unexpected(verdicts) + (having(verdicts, *REFEREED) if verbose else []):
        kind = _NUMBERS.sub("", message(verdict).split(": ", 1)[-1])
        kinds.setdefault((verdict.status, kind), []).append(verdict)
    for group in kinds.values():
        first, cells = group[0], [verdict.cell for verdict in group]
        if first.cell.check in WHOLE_FAILURES:
            yield f"FAIL {entry.name}: {message(first)}"
        else:
            fields = ("check", "dtype", "executor", "device")
            scope = " | ".join(listed(getattr(cell, field) for cell in cells) for field in fields)
            label = first.status.upper() if first.status in REFEREED else "FAIL"
            yield f"{label} {entry.name} [{scope}] {first.cell.failed} of {first.cell.samples} samples"
            yield f"    {message(first)}"
        if verbose and first.cell.first_failure and first.cell.first_failure.detail:
            yield textwrap.indent(first.cell.first_failure.detail, "      ")
        if first.cell.check != "missing":
            yield f"    {repeat_command(entry, first, seed)}"


def _total(entries: list[list[Verdict]]) -> Total:
    """An entry with no verdict was not compared, and does not pass."""
    statuses = [{verdict.status for verdict in faults(verdicts)} for verdicts in entries if verdicts]
    accurate = sum(each <= {Status.ACCURATE} for each in statuses)
    return Total(statuses.count(set()), accurate, sum(each <= set(REFEREED) for each in statuses), len(entries))


def _total_for(results: Results, checks: tuple[str, ...], dtypes: tuple[str, ...] | None = None) -> Total:
    entries = []
    for entry, verdicts in results.items():
        relevant = [
            each for each in verdicts if each.cell.check in checks and (not dtypes or each.cell.dtype in dtypes)
        ]
        if set(checks) & set(entry.checks) and (not dtypes or set(dtypes) & set(entry.dtypes)):
            relevant += [verdict for verdict in faults(verdicts) if verdict.cell.check in WHOLE_FAILURES]
        if relevant:
            entries.append(relevant)
    return _total(entries)


def by_suite(results: Results) -> Iterator[tuple[Suite, Results]]:
    for suite in SUITES.values():
        if own := {entry: verdicts for entry, verdicts in results.items() if entry.suite == suite.name}:
            yield suite, own


def headline(suite: Suite, options: Options) -> str | None:
    """The label of the suite's headline total, unless it has none or these options leave out a part of it."""
    if not suite.headline or not set(suite.headline) <= set(options.checks):
        return None
    label = _joined(suite.headline)
    return label if suite.headline_dtypes == DTYPES else f"{label} in {_joined(suite.headline_dtypes)}"


def beyond_the_cpu(results: Results) -> list[str]:
    """The entries that PyTorch itself offers in none of the suite's dtypes on a CPU."""
    return [entry.name for entry in results if not entry.dtypes]


def samples_run(results: Results) -> dict[str, int]:
    """For each executor, how many samples it ran. One counts once, whatever the number of its checks."""
    most: dict[tuple[str, Entry, str, str], int] = {}
    for entry, verdicts in results.items():
        for cell in (each.cell for each in verdicts if each.cell.check not in WHOLE_FAILURES):
            batch = cell.executor, entry, cell.dtype, cell.device
            most[batch] = max(most.get(batch, 0), cell.samples)
    counts: collections.Counter[str] = collections.Counter()
    for batch, samples in most.items():
        counts[batch[0]] += samples
    return dict(counts)


def samples_in_words(results: Results) -> str:
    counts = {"cold": 0, "hot": 0} | samples_run(results)
    return _joined(tuple(f"{count:,} {'compiled' if name == 'hot' else name}" for name, count in counts.items()))


def totals(suite: Suite, results: Results, options: Options) -> dict[str, Total]:
    """For each check, and for the headline's checks together, how many of the entries that it applies to pass."""
    checks = options.within(suite).checks
    counted = {check: _total_for(results, (check,)) for check in checks}
    counted["every check"] = _total(list(results.values()))
    if label := headline(suite, options):
        dtypes = None if suite.headline_dtypes == DTYPES else suite.headline_dtypes
        # Its denominator is the whole suite, so an entry that could not be compared counts against it.
        counted[label] = _total_for(results, suite.headline, dtypes)._replace(of=len(results))
        for dtype in options.dtypes:
            counted[f"{_joined(suite.headline)} in {dtype}"] = _total_for(results, suite.headline, (dtype,))
    if suite.group:
        for group in dict.fromkeys(map(suite.group, results)):
            members = [verdicts for entry, verdicts in results.items() if suite.group(entry) == group]
            counted[f"every check in {group}"] = _total(members)
    return {label: total for label, total in counted.items() if total.of}


def _joined(words: tuple[str, ...]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _fraction(total: Total) -> str:
    refereed = f" ({total.passed_or_accurate}, {total.passed_or_rounding})"
    return f"{total.passed}/{total.of}{refereed if total.passed_or_rounding > total.passed else ''}"


def summary(results: Results, options: Options) -> str:
    heading = "Entries that pass (or are at least as accurate, or differ by rounding only)"
    return "\n".join([heading, *(_suite_summary(suite, own, options) for suite, own in by_suite(results))])


def _suite_summary(suite: Suite, results: Results, options: Options) -> str:
    counts = "; ".join(f"{check} {_fraction(total)}" for check, total in totals(suite, results, options).items())
    every = results.values()
    kinds = {
        "with unexpected results": sum(bool(unexpected(verdicts)) for verdicts in every),
        "with known differences": sum(any(verdict.known for verdict in verdicts) for verdicts in every),
        "with rounding differences": sum(bool(having(verdicts, *REFEREED)) for verdicts in every),
        "missing": sum(any(each.cell.check == "missing" for each in faults(verdicts)) for verdicts in every),
        "with no sample to run": sum(not verdicts for verdicts in every),
        "that PyTorch cannot run on a CPU": len(beyond_the_cpu(results)),
    }
    tally = ", ".join(f"{kind}: {count}" for kind, count in kinds.items())
    return f"{suite.name}: {counts}\n    Entries {tally}\n    Samples run: {samples_in_words(results)}"


def as_json(results: Results, options: Options, source: str) -> dict[str, Any]:
    def row(verdict: Verdict) -> dict[str, Any]:
        return dataclasses.asdict(verdict.cell) | {
            "status": verdict.status.value,
            "reason": verdict.known.reason if verdict.known else None,
        }

    return {
        "source": source,
        "options": dataclasses.asdict(options),
        "totals": {
            suite.name: {label: total._asdict() for label, total in totals(suite, own, options).items()}
            for suite, own in by_suite(results)
        },
        "samples": {suite.name: samples_run(own) for suite, own in by_suite(results)},
        "entries": {entry.name: list(map(row, verdicts)) for entry, verdicts in results.items()},
    }
