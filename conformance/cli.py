"""The command line."""

from __future__ import annotations

import argparse
import difflib
import fnmatch
import json
import os
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path

import clorch
from conformance import cache, known, replay, report, runner, tables
from conformance.plan import DEVICES, DISPATCHED, EXECUTORS, PADDED, Options
from conformance.records import DTYPES, Entry
from conformance.suites import CHECKS, SUITES

_SECONDS_BETWEEN_LOG_LINES = 30


def _some_of(choices: tuple[str, ...]) -> Callable[[str], tuple[str, ...]]:
    def parse(text: str) -> tuple[str, ...]:
        if unknown := set(text.split(",")).difference(choices):
            raise argparse.ArgumentTypeError(f"{', '.join(sorted(unknown))} is not among {','.join(choices)}")
        return tuple(choice for choice in choices if choice in text.split(","))

    return parse


def _at_least(lowest: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest}")
        return int(text)

    return integer


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m conformance", description="Compare clorch with the installed PyTorch.")
    add = parser.add_argument
    add("names", nargs="*", help="entries or globs, such as 'linalg.*'. A name includes its variants")
    add("--suite", type=_some_of(tuple(SUITES)), default=tuple(SUITES), help=",".join(SUITES))
    add("--checks", type=_some_of(CHECKS), default=CHECKS, help=",".join(CHECKS))
    add("--dtypes", type=_some_of(DTYPES), default=DTYPES, help=",".join(DTYPES))
    add(
        "--executor",
        type=_some_of((*EXECUTORS, DISPATCHED, PADDED)),
        default=EXECUTORS,
        help="cold,hot, dispatched, and on a GPU padded",
    )
    add("--device", type=_some_of(DEVICES), help="cpu,cuda (default: those that there are)")
    add("--samples", type=_at_least(1), metavar="N", help="at most N samples for each entry and dtype")
    add("--hot-samples", type=_at_least(1), metavar="N", help="on the hot executor, at most N instead")
    add("--seed", type=_at_least(0), default=0, help="decides the samples' values and order")
    slices = parser.add_mutually_exclusive_group().add_argument
    slices("--sample", type=_at_least(0), metavar="I", help="only sample number I")
    slices("--quick", action="store_true", help="a small seeded slice of each entry")
    add("--jobs", type=_at_least(0), help="worker processes (default: 0, this process, if names are given)")
    add("--timeout", type=_at_least(1), default=1800, metavar="SECONDS", help="what a worker may spend on an entry")
    add("--fresh", action="store_true", help="do not resume from earlier results")
    add("--present", action="store_true", help="leave out the entries that clorch lacks")
    add("--missing", action="store_true", help="only list the entries that clorch lacks")
    add("--record", action="store_true", help="only cache PyTorch's side")
    add("--json", type=Path, metavar="FILE", help="write every result")
    add("--table", type=Path, nargs="?", const=cache.HERE.parent / "docs/parity.md", help="default: docs/parity.md")
    add("-v", "--verbose", action="store_true", help="show each failing sample's arguments and the traceback")
    return parser


def _select(entries: list[Entry], patterns: list[str]) -> list[Entry]:
    chosen = set()
    for pattern in patterns:
        variants = [entry for entry in entries if entry.name.startswith(f"{pattern}.")]
        matches = [entry for entry in entries if fnmatch.fnmatchcase(entry.name, pattern)]
        if not matches and not variants:
            endings = [entry.name for entry in entries if entry.name.endswith(f".{pattern}")]
            near = endings or difflib.get_close_matches(pattern, [entry.name for entry in entries])
            raise ValueError(f"no entry matches {pattern!r}" + (f". Did you mean {', '.join(near)}?" if near else ""))
        chosen.update(matches + variants)
    return [entry for entry in entries if entry in chosen or not patterns]


def _options(given: argparse.Namespace) -> Options:
    devices = given.device or (DEVICES if clorch.cuda.is_available() else ("cpu",))
    if "cuda" in devices and not clorch.cuda.is_available():
        raise ValueError("--device cuda: clorch finds no GPU")
    if given.table and (given.names or given.present):
        raise ValueError("--table counts every entry of a suite, so it takes no names and no --present")
    return Options(
        given.checks,
        given.dtypes,
        given.executor,
        devices,
        given.samples,
        given.sample,
        given.seed,
        given.quick,
        given.hot_samples,
    )


class _Progress:
    """One line that is rewritten on a terminal, and an occasional line in a log."""

    def __init__(self, total: int) -> None:
        self.total, self.start, self.logged = total, time.monotonic(), time.monotonic()

    def show(self, done: int, name: str) -> None:
        now = time.monotonic()
        line = f"[{done}/{self.total}] {now - self.start:.0f} s, {name}"
        if sys.stderr.isatty():
            print(line, end="\r", file=sys.stderr, flush=True)
        elif now - self.logged > _SECONDS_BETWEEN_LOG_LINES:
            self.logged = now
            print(line, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if sys.stderr.isatty():
            print("\033[K", end="", file=sys.stderr, flush=True)


def _run(
    entries: list[Entry], options: Options, differences: list[known.Known], given: argparse.Namespace
) -> report.Results:
    jobs = given.jobs if given.jobs is not None else 0 if given.names else os.cpu_count() or 1
    if given.record:
        finished, differences = runner.record(entries, options, jobs, given.timeout), []
    else:
        finished = runner.check(entries, options, jobs, given.timeout, resume=not given.fresh)
    whole_run = options == Options(devices=options.devices, seed=options.seed)
    progress, results = _Progress(len(entries)), {}
    for entry, cells in finished:
        results[entry] = known.judge(entry.name, cells, differences, whole_run=whole_run)
        progress.clear()
        for line in report.failure_lines(entry, results[entry], options.seed, verbose=given.verbose):
            print(line, flush=True)
        progress.show(len(results), entry.name)
    progress.clear()
    return {entry: results[entry] for entry in entries}


def main(argv: list[str] | None = None) -> int:
    parser, argv = _parser(), sys.argv[1:] if argv is None else argv
    given = parser.parse_intermixed_args(argv)
    every = cache.entries()
    try:
        entries = _select([entry for entry in every if entry.suite in given.suite], given.names)
        options = _options(given)
        differences = known.load(known.FOLDER, [entry.name for entry in every])
    except ValueError as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    if given.missing:
        sys.stdout.writelines(f"{entry.name}\n" for entry in entries if replay.is_missing(entry))
        return 0
    if given.present:
        entries = [entry for entry in entries if not replay.is_missing(entry)]
    results = _run(entries, options, differences, given)
    if not given.record:
        print(report.summary(results, options))
        if not any(results.values()):
            parser.exit(2, f"{parser.prog}: error: these options leave nothing to compare\n")
        if given.json:
            given.json.write_text(json.dumps(report.as_json(results, options, runner.source_hash()), indent=1) + "\n")
        if given.table:
            tables.write(given.table, results, options, shlex.join(["python", "-m", "conformance", *argv]))
    return int(any(map(report.unexpected, results.values())))
