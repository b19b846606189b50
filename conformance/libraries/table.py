"""The survey's results, as the table in docs/libraries.md."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from conformance.libraries.packages import Library
from conformance.libraries.survey import Record

PAGE = Path(__file__).parents[2] / "docs/libraries.md"
_BETWEEN_MARKS = re.compile(r"(?<=<!-- survey -->\n).*(?=<!-- end of survey -->)", re.DOTALL)
_COLUMNS = (
    "Library",
    "Field",
    "Version",
    "Modules imported",
    "Names: work, refuse, missing",
    "Job",
    "Time",
    "Own tests",
)


def imports_whole(record: Record) -> bool:
    return bool(record.get("counted")) and record.get("not_imported") == {}


def summary(records: list[Record]) -> str:
    """It counts only what has been measured."""
    parts = []
    if imported := [record for record in records if "not_imported" in record]:
        counted, failed = (sum(len(record[key]) for record in imported) for key in ("counted", "not_imported"))
        whole = f"{sum(map(imports_whole, imported))} of {len(imported)} libraries import whole"
        parts.append(f"{whole}: {counted - failed:,} of {counted:,} modules.")
    if named := [record["names"] for record in records if "names" in record]:
        work, refuse, missing = (len({path for each in named for path in each[kind]}) for kind in named[0])
        used = f"Of the {work + refuse + missing:,} names that they use"
        parts.append(
            f"{used}, {work:,} work, {refuse:,} refuse, and {missing:,} {'is' if missing == 1 else 'are'} missing."
        )
    if jobs := [record["job"] for record in records if "job" in record]:
        parts.append(f"{sum(job['fault'] is None for job in jobs)} of {len(jobs)} jobs match.")
    return " ".join(parts)


def _cells(library: Library, record: Record) -> Iterator[str]:
    yield from (library.name, library.field, record["version"])
    counted = len(record.get("counted", ()))
    yield f"{counted - len(record['not_imported']):,} of {counted:,}" if "not_imported" in record else ""
    yield ", ".join(str(len(paths)) for paths in record.get("names", {}).values())
    job = record.get("job")
    yield "" if job is None else "matches" if job["fault"] is None else "differs" if job["ran"] else "fails"
    yield f"{job['seconds']['clorch'] / job['seconds']['PyTorch']:.2f}" if job and job["ran"] else ""
    yield "{passed:,} of {counted:,}".format(**record["tests"]) if "tests" in record else ""


def text(surveyed: list[tuple[Library, Record]]) -> str:
    rows = [_COLUMNS, ["---"] * len(_COLUMNS), *(list(_cells(*each)) for each in surveyed)]
    lines = [summary([record for _, record in surveyed]), "", *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n" + "\n".join(lines) + "\n\n"


def write(surveyed: list[tuple[Library, Record]], page: Path = PAGE) -> None:
    written, count = _BETWEEN_MARKS.subn(lambda _: text(surveyed), page.read_text("utf-8"))
    if not count:
        raise RuntimeError(f"{page} has no marks for the survey's table")
    page.write_text(written, "utf-8")
