"""Writes each suite's results to its own part of a Markdown page."""

from __future__ import annotations

from pathlib import Path

from conformance.known import Status, Verdict
from conformance.plan import Options
from conformance.report import (
    REFEREED,
    Results,
    beyond_the_cpu,
    by_suite,
    faults,
    having,
    headline,
    listed,
    message,
    samples_in_words,
    totals,
)
from conformance.suites import Suite

_UNTESTED = "not compared: PyTorch runs no sample of it on the CPU in the chosen dtypes"
_MEANINGS = {
    Status.ACCURATE: (
        "These checks miss the tolerance, and are at least as accurate as PyTorch. Against its result in double "
        "precision, the sum of clorch's absolute errors is no greater than that of PyTorch's own."
    ),
    Status.ROUNDING: (
        "These fail by rounding only. Against PyTorch's result in double precision, clorch's is within the "
        "tolerance, or its largest error is at most twice PyTorch's own."
    ),
}


def _failing_table(results: Results) -> list[str]:
    """Entries that fail the same checks for the same reason share a row."""
    names: dict[str, list[str]] = {}
    for entry, verdicts in results.items():
        for description in _descriptions(verdicts):
            names.setdefault(description, []).append(f"`{entry.name}`")
    rows = [f"| {listed(group)} | {description} |" for description, group in names.items()]
    return ["", "| Failing entries | Checks | Dtypes | Reason |", "| --- | --- | --- | --- |", *rows] if rows else []


def _descriptions(verdicts: list[Verdict]) -> list[str]:
    reasons: dict[str, list[Verdict]] = {}
    for verdict in faults(verdicts):
        if verdict.status not in REFEREED:
            reasons.setdefault(verdict.known.reason if verdict.known else "", []).append(verdict)
    descriptions = []
    for reason, group in reasons.items():
        text = " ".join((reason or f"Unexplained. {message(group[0])}").split()).replace("|", "\\|")
        checks, dtypes = listed(each.cell.check for each in group), listed(each.cell.dtype for each in group)
        descriptions.append(f"{checks} | {dtypes} | {text}")
    return descriptions if verdicts else [f"| | {_UNTESTED}"]


def _refereed_table(results: Results, status: Status) -> list[str]:
    """Entries that have this status for the same checks in the same dtypes share a row."""
    names: dict[str, list[str]] = {}
    for entry, verdicts in results.items():
        checks: dict[str, list[str]] = {}
        for verdict in having(verdicts, status):
            checks.setdefault(verdict.cell.dtype, []).append(verdict.cell.check)
        if checks:
            scope = "; ".join(f"{dtype}: {listed(failing)}" for dtype, failing in checks.items())
            names.setdefault(scope, []).append(f"`{entry.name}`")
    rows = [f"| {listed(group)} | {scope} |" for scope, group in sorted(names.items())]
    return ["", _MEANINGS[status], "", "| Entries | Dtypes and checks |", "| --- | --- |", *rows] if rows else []


def _extent(options: Options) -> str:
    """What ran, in words."""

    def samples(executor: str) -> str:
        limit = (options.hot_samples if executor == "hot" else None) or options.samples
        if options.only_sample is not None:
            return f"sample number {options.only_sample}"
        if options.quick:
            return "the quick slice"
        return f"at most {limit} of the samples" if limit else "every sample"

    ran = " and ".join(f"the {executor} executor ran {samples(executor)}" for executor in options.executors)
    return f"For each entry and dtype, {ran}."


def _headline(suite: Suite, results: Results, options: Options) -> list[str]:
    lines = []
    if label := headline(suite, options):
        total = totals(suite, results, options)[label]
        lines.append(
            f"Of the {total.of} entries, **{total.passed_or_accurate}** have {label} within tolerance or at least as "
            f"accurate as PyTorch's. {total.passed} are within tolerance."
        )
    if names := beyond_the_cpu(results):
        lines.append(
            f"PyTorch itself cannot run {len(names)} of the entries on a CPU, and those count as failures: "
            f"{listed(f'`{name}`' for name in names)}."
        )
    return [*lines, ""] if lines else []


def _section(suite: Suite, results: Results, options: Options, command: str) -> list[str]:
    return [
        *_headline(suite, results, options),
        f"Measured by `{command}` on {listed(options.devices)}. {_extent(options)}",
        f"Samples run: {samples_in_words(results)}.",
        "Missing entries and known differences count as failures in every column.",
        "",
        "| Check | Within tolerance | Or at least as accurate | Or rounding only | Entries it applies to |",
        "| --- | ---: | ---: | ---: | ---: |",
        *(f"| {label} | {' | '.join(map(str, total))} |" for label, total in totals(suite, results, options).items()),
        *_failing_table(results),
        *(line for status in REFEREED for line in _refereed_table(results, status)),
    ]


def write(path: Path, results: Results, options: Options, command: str) -> None:
    """Replace the marked part of the page for each suite that ran, and keep whatever is written around it."""
    page = path.read_text() if path.exists() else "# Parity with PyTorch\n"
    for suite, own in by_suite(results):
        start, end = f"<!-- {suite.name}: start -->", f"<!-- {suite.name}: end -->"
        if start not in page:
            page += f"\n## {suite.title}\n\n{start}{end}\n"
        before, _, rest = page.partition(start)
        section = "\n".join([start, *_section(suite, own, options.within(suite), command), end])
        page = before + section + rest.partition(end)[2]
    path.write_text(page)
