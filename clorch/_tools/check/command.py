"""The arguments and the report of `clorch check`."""

from __future__ import annotations

import argparse
import collections
import contextlib
import gc
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clorch import version
from clorch._tools.check import sources
from clorch._tools.check.expressions import Use
from clorch._tools.check.libraries import Libraries, TooMuchError
from clorch._tools.check.sources import Code, Unreadable
from clorch._tools.check.statements import read_program
from clorch._tools.check.table import Kind

_JSON_FORMAT = 1
_IGNORE = re.compile(r"#\s*clorch:\s*ignore\b")
_DESCRIPTION = """\
List each use of torch or torchvision that clorch lacks, refuses or treats differently,
and what would fail in the installed libraries that the code imports.
The code is read, and never run or imported. PyTorch is not needed."""
_EPILOG = """\
levels:
  error    the line fails if it is reached
  warning  it may fail, depending on a type or value that only a run shows
  note     it works, and differs from PyTorch in a way that you may notice
  guarded  the program avoids it, as with hasattr or try. Shown by --all

A line that ends in `# clorch: ignore` is left out.

exit status:
  0  no errors
  1  errors, or with --strict, warnings or notes
  2  a file could not be read, a folder has none, or the arguments are wrong"""


class Finding(NamedTuple):
    path: str
    cell: int | None
    line: int
    column: int
    level: str
    kind: str
    name: str
    message: str
    advice: str
    within: str | None


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "clorch check", description=_DESCRIPTION, epilog=_EPILOG, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a Python file, a notebook, or a folder of them")
    parser.add_argument("--exclude", action="append", default=[], metavar="GLOB", help="skip these in a folder")
    parser.add_argument("--no-libraries", action="store_true", help="do not follow imports")
    parser.add_argument("--all", action="store_true", help="list guarded uses too")
    parser.add_argument("--strict", action="store_true", help="fail on warnings and notes too")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with all findings")
    options = parser.parse_intermixed_args(arguments)
    with _without_current_folder(), _without_collection():
        files, findings, unreadable = _check(options.paths, options.exclude, follows=not options.no_libraries)
    if options.json:
        report = {"format": _JSON_FORMAT, "clorch": version.clorch, "pytorch": version.pytorch, "files": files}
        listed = {
            "findings": [each._asdict() for each in findings],
            "unreadable": [each._asdict() for each in unreadable],
        }
        print(json.dumps(report | listed, indent=2))
    else:
        for line in _text(files, findings, unreadable, with_guarded=options.all):
            encoding = sys.stdout.encoding or "utf-8"
            print(line.encode(encoding, "backslashreplace").decode(encoding))
    failing = ("error", "warning", "note") if options.strict else ("error",)
    return 2 if unreadable else int(any(finding.level in failing for finding in findings))


@contextlib.contextmanager
def _without_current_folder() -> Iterator[None]:
    """Looking a name up can import a library, and a user's file of the same name must not be taken for it."""
    before = sys.path[:]
    sys.path[:] = [entry for entry in before if os.path.abspath(entry) != os.getcwd()]
    try:
        yield
    finally:
        sys.path[:] = before


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """The libraries' trees stay alive, and looking for garbage among them would take most of the time."""
    with contextlib.ExitStack() as stack:
        stack.callback(gc.enable if gc.isenabled() else gc.disable)
        gc.disable()
        yield


def _check(
    paths: Sequence[str], excluded: Sequence[str], *, follows: bool
) -> tuple[int, list[Finding], list[Unreadable]]:
    files, findings, unreadable = 0, [], []
    listed = list(sources.find(paths, excluded))
    libraries = Libraries([path for path in listed if isinstance(path, str)])
    for path in listed:
        if isinstance(path, Unreadable):
            unreadable.append(path)
            continue
        parts = list(sources.read(path))
        unreadable += [part for part in parts if isinstance(part, Unreadable)]
        code = [part for part in parts if isinstance(part, Code)]
        try:
            uses, imports = read_program(code) if code else ([], [])
            uses += libraries.uses_through(path, imports if follows else [])
        except TooMuchError as error:
            unreadable.append(Unreadable(path, f"{error}. --no-libraries leaves them out"))
        except RecursionError:
            unreadable.append(Unreadable(path, "nested too deeply"))
            continue
        files += bool(code or not parts)
        found = dict.fromkeys(_finding(path, use) for use in uses if not _is_ignored(use))
        findings += sorted(found, key=lambda finding: (finding.cell or 0, finding.line, finding.column))
    return files, findings, unreadable


def _is_ignored(use: Use) -> bool:
    return any(
        _IGNORE.search(use.code.lines[number - 1]) for number in {use.node.lineno, use.node.end_lineno} if number
    )


def _finding(path: str, use: Use) -> Finding:
    verdict, node = use.verdict, use.node
    if use.is_guarded:
        level = "guarded"
    elif verdict.kind is Kind.DIFFERS:
        level = "note"
    else:
        level = "error" if verdict.is_sure else "warning"
    # Python's parser counts bytes, and editors count characters.
    before = use.code.lines[node.lineno - 1].encode(errors="replace")[: node.col_offset].decode(errors="ignore")
    place = path, use.code.cell, node.lineno, len(before) + 1
    return Finding(*place, level, verdict.kind.value, verdict.name, verdict.message, verdict.advice, use.within)


def _place(path: str, cell: int | None, *numbers: int | None) -> str:
    return ":".join([path, *[f"cell {cell}"] * (cell is not None), *(str(number) for number in numbers if number)])


def _text(files: int, findings: list[Finding], unreadable: list[Unreadable], *, with_guarded: bool) -> Iterator[str]:
    advised = set()
    for finding in findings:
        if with_guarded or finding.level != "guarded":
            yield f"{_place(*finding[:4])}: {finding.level}: {finding.message}"
            if finding.within:
                yield f"    This import leads to it, at {finding.within}"
            if (finding.path, finding.advice) not in advised:
                advised.add((finding.path, finding.advice))
                yield f"    {finding.advice}"
    for problem in unreadable:
        yield f"{_place(problem.path, problem.cell, problem.line)}: not checked: {problem.reason}"
    counts = collections.Counter(finding.level for finding in findings)
    totals = [_counted(counts[level], level) for level in ("error", "warning", "note")]
    totals += [f"{counts['guarded']} guarded" + " (--all lists them)" * (not with_guarded)] * bool(counts["guarded"])
    totals += [f"{len(unreadable)} not checked"] * bool(unreadable)
    yield f"Checked {_counted(files, 'file')}: {', '.join(totals)}."


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
