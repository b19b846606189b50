"""Surveys popular libraries under PyTorch and under clorch: their modules, the names that they use, and their jobs."""

from __future__ import annotations

import argparse
import collections
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from conformance.libraries import packages, survey, table
from conformance.libraries.packages import Library
from conformance.libraries.survey import Environment, Record

_PARTS = ("imports", "names", "jobs")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m conformance.libraries",
        description=__doc__,
        epilog="The exit status is 1 if a module does not import, a name is missing or a job does not match.",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="LIBRARY", help="distributions in packages.toml (default: all)")
    add("--reference", required=True, metavar="PYTHON", help="has the libraries and PyTorch")
    add("--subject", default=sys.executable, metavar="PYTHON", help="has the libraries and clorch")
    add("--parts", default=",".join(_PARTS), help="some of %(default)s, or none to run nothing")
    add("--failures", action="store_true", help="try again only the modules and jobs that failed or have not run")
    add("--repeats", type=int, default=1, help="run each job this often, and keep the least times")
    add("--tests", action="append", default=[], metavar="LIBRARY=FOLDER", help="run the sample of its own tests too")
    add("--results", type=Path, default=Path("build/libraries.json"), help="what earlier runs found (%(default)s)")
    add("--write", action="store_true", help="rewrite the table in docs/libraries.md")
    return parser


def _faults(record: Record) -> Iterator[str]:
    by_error = collections.defaultdict(list)
    for module, error in record.get("not_imported", {}).items():
        by_error[error].append(module)
    for error, modules in by_error.items():
        yield f"{modules[0]}{f' and {len(modules) - 1} more' if modules[1:] else ''}: {error}"
    if record.get("counted") == []:
        yield "no module imports under PyTorch"
    yield from (f"{path} is missing" for path in record.get("names", {}).get("missing", ()))
    if fault := record.get("job", {}).get("fault"):
        yield f"its job: {fault}"


def _survey(given: argparse.Namespace, chosen: list[Library], results: dict[str, Record]) -> Iterator[None]:
    """Yields whenever there is more to save."""
    reference, subject = Environment(given.reference), survey.with_clorch(given.subject)
    names = [library.name for library in chosen]
    theirs, ours = reference.ask("version", [*names, "torch"]), subject.ask("version", names)
    for library in chosen:
        versions = {"version": theirs[library.name], "pytorch": theirs["torch"]}
        if versions["version"] is None or ours[library.name] != versions["version"]:
            raise RuntimeError(f"Both environments need the same {library.name}, such as {library.requirement}")
        if not results.get(library.name, {}).items() >= versions.items():
            results[library.name] = versions
        record = results[library.name]
        if "modules" not in record and {"imports", "names"} & given.parts:
            survey.read_source(library, record, reference)
        if "imports" in given.parts:
            survey.import_modules(record, reference, subject, only_failures=given.failures)
        is_settled = given.failures and record.get("job", {}).get("fault", "") is None
        if "jobs" in given.parts and library.job.exists() and not is_settled:
            record["job"] = survey.run_job(library, reference, subject, given.repeats)
        if library.name in given.tests:
            record["tests"] = survey.run_own_tests(library, Path(given.tests[library.name]), reference, subject)
        print(f"{library.name} is done", file=sys.stderr)
        yield
    if "names" in given.parts:
        survey.resolve_names([results[name] for name in names], reference, subject)
        yield


def main(arguments: list[str] | None = None) -> int:
    parser, known = _parser(), packages.libraries()
    given = parser.parse_intermixed_args(arguments)
    given.parts = set(given.parts.split(",")) - {"none"}
    given.tests = {name: folder for name, _, folder in (each.partition("=") for each in given.tests)}
    if unknown := ({*given.names, *given.tests} - known.keys()) | given.parts.difference(_PARTS):
        parser.error(f"no library or part is called {min(unknown)}")
    if given.repeats < 1 or not all(given.tests.values()):
        parser.error("--repeats must be positive, and --tests takes LIBRARY=FOLDER")
    chosen = [each for name, each in known.items() if name in (*given.names, *given.tests) or not given.names]
    try:
        results = json.loads(given.results.read_text("utf-8")) if given.results.exists() else {}
        given.results.parent.mkdir(parents=True, exist_ok=True)
        for _ in _survey(given, chosen, results):
            draft = given.results.with_suffix(".draft")
            draft.write_text(json.dumps(results), "utf-8")
            draft.replace(given.results)
        if given.write:
            table.write([(library, results[name]) for name, library in known.items() if name in results])
    except (OSError, RuntimeError, ValueError) as error:
        parser.exit(2, f"{error}\n")
    faults = [f"{library.name}: {fault}" for library in chosen for fault in _faults(results[library.name])]
    print(*faults, table.summary([results[library.name] for library in chosen]), sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
