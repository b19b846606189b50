"""The parts of the survey. Each adds what it finds to a library's record, which is plain JSON."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from conformance.libraries import judging, mentions, own_tests, packages
from conformance.libraries.packages import Library

Record = dict[str, Any]
_WORKER = Path(__file__).with_name("worker.py")


class Environment(NamedTuple):
    python: str
    needs_launcher: bool = False

    def ask(self, task: str, items: Iterable[str]) -> dict[str, Any]:
        """A worker's answer for each item. If one ends the process, another process takes the rest."""
        answers: dict[str, Any] = {}
        waiting = list(items)
        while waiting:
            found, output = self._one_process(task, waiting)
            answers |= found
            waiting = [item for item in waiting if item not in answers]
            if waiting and task != "import_error":
                raise RuntimeError(f"{self.python} could not answer for {waiting[0]}:\n{output[-2000:]}")
            if waiting:
                answers[waiting.pop(0)] = f"The process ended: {output.strip()[-300:]}"
        return answers

    def _one_process(self, task: str, items: list[str]) -> tuple[dict[str, Any], str]:
        with tempfile.TemporaryDirectory() as scratch:
            request, journal, output = (Path(scratch, name) for name in ("request", "journal", "output"))
            request.write_text(json.dumps(items), "utf-8")
            journal.touch()
            with output.open("w") as printed:
                subprocess.run(
                    [*judging.interpreter(self.python, clorch=self.needs_launcher), _WORKER, task, request, journal],
                    cwd=scratch,
                    # Some libraries write their settings to the home folder as they are imported.
                    env=os.environ | judging.OFFLINE | {"HF_HUB_OFFLINE": "1", "HOME": scratch},
                    stdin=subprocess.DEVNULL,
                    stdout=printed,
                    stderr=printed,
                )
            lines = journal.read_text("utf-8").splitlines()
            return dict(map(json.loads, lines)), output.read_text("utf-8", "replace")


def with_clorch(python: str) -> Environment:
    """Plain `python` if `clorch activate` has been run there, and otherwise the launcher."""
    command = [*judging.interpreter(python, clorch=False), "-c", "import sys, torch; assert 'clorch' in sys.modules"]
    return Environment(python, subprocess.run(command, capture_output=True).returncode != 0)


def read_source(library: Library, record: Record, reference: Environment) -> None:
    """Lists the library's modules, and the names that they mention."""
    modules, mentioned = [], set()
    for package, folder in reference.ask("folder", library.packages).items():
        if folder is None:
            raise RuntimeError(f"{reference.python} has no package {package}. Install {library.requirement}")
        for module, path in packages.sources(Path(folder)).items():
            tree = packages.parsed(path)
            mentioned |= mentions.names_in(tree)
            modules += [] if packages.is_script(module, tree) else [module]
    record |= {"modules": modules, "mentioned": sorted(mentioned)}


def import_modules(record: Record, reference: Environment, subject: Environment, *, only_failures: bool) -> None:
    """Only the modules that import under PyTorch count."""
    if "counted" not in record:
        errors = reference.ask("import_error", record["modules"])
        # A package that fails leaves behind, as if imported, the modules that it had got through.
        failed = tuple(f"{module}." for module, error in errors.items() if error)
        record["counted"] = [module for module in errors if not f"{module}.".startswith(failed)]
    chosen = record["not_imported"] if only_failures and "not_imported" in record else record["counted"]
    record["not_imported"] = {module: error for module, error in subject.ask("import_error", chosen).items() if error}


def resolve_names(records: list[Record], reference: Environment, subject: Environment) -> None:
    """Only the names that PyTorch has count."""
    existing = reference.ask("existing_part", sorted({path for record in records for path in record["mentioned"]}))
    standings = subject.ask("standing", sorted(set(existing.values()) - {None}))
    for record in records:
        paths = sorted({existing[path] for path in record["mentioned"]} - {None})
        record["names"] = {
            kind: [path for path in paths if standings[path] == kind] for kind in ("works", "refuses", "missing")
        }


def run_job(library: Library, reference: Environment, subject: Environment, repeats: int) -> Record:
    """`fault` is None for a match. The times are each side's least."""
    runs: dict[str, list[judging.Run]] = {"PyTorch": [], "clorch": []}
    for _ in range(repeats):
        for side, environment in zip(runs, (reference, subject), strict=True):
            try:
                runs[side].append(judging.run_job(library.job, environment.python, clorch=environment.needs_launcher))
            except judging.JobError as error:
                return {"fault": f"under {side}, {error}", "ran": False}
    pairs = zip(runs["clorch"], runs["PyTorch"], strict=True)
    differences = (judging.first_difference(ours.result, theirs.result) for ours, theirs in pairs)
    seconds = {side: min(run.seconds for run in each) for side, each in runs.items()}
    return {"fault": next(filter(None, differences), None), "ran": True, "seconds": seconds}


def run_own_tests(library: Library, place: Path, reference: Environment, subject: Environment) -> Record:
    """`place` is the folder of the library's tests, or a file that `own_tests --json` wrote."""
    if place.is_file():
        tally = own_tests.Tally(**json.loads(place.read_text("utf-8")))
    else:
        tally = own_tests.run_own_tests(library.name, place, reference.python, subject.python)
    return {"counted": len(tally.counted), "passed": tally.passed}
