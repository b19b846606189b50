"""`python -m conformance.libraries.own_tests LIBRARY FOLDER`: a sample of a library's own tests, under both libraries.

`samples/LIBRARY.toml` says where the tests come from, and which to draw. Only those that pass under PyTorch count.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from conformance.libraries.judging import OFFLINE, interpreter

SAMPLES = Path(__file__).with_name("samples")
WORKER = Path(__file__).with_name("own_worker.py")
_OPTIONS = ("-o", "addopts=", "-p", "no:cacheprovider", "-p", "no:faulthandler", "--rootdir=.", "--tb=short", "-q")


@dataclasses.dataclass
class Sample:
    # What to put in the folder, and the packages that the tests need besides the library and pytest.
    source: str
    requires: list[str]
    # Each has `files` and a `cap`, and may have `keep`, a regular expression that a test's id must match.
    group: list[dict[str, Any]]
    seed: int = 0
    # For pytest, such as `-k` or `-m` to leave tests out.
    arguments: list[str] = dataclasses.field(default_factory=list)
    # `{scratch}` in a value is an empty folder.
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    # Files beside the sample's own, which lie in the suite's `tests` folder while it runs.
    extra: list[str] = dataclasses.field(default_factory=list)
    # Each has a `reason`, and `tests`, a list of the starts of ids. They still count as failures.
    failure: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(file for group in self.group for file in group["files"]))

    def reason_for(self, test: str) -> str | None:
        return next((known["reason"] for known in self.failure if test.startswith(tuple(known["tests"]))), None)


@dataclasses.dataclass
class Tally:
    counted: list[str]
    # What pytest reported for each test that failed under clorch.
    failures: dict[str, str]

    @property
    def passed(self) -> int:
        return len(self.counted) - len(self.failures)


def read_sample(library: str) -> Sample:
    return Sample(**tomllib.loads((SAMPLES / f"{library}.toml").read_text(encoding="utf-8")))


@contextlib.contextmanager
def _extra_files(sample: Sample, folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in sample.extra:
            content, copy = (SAMPLES / name).read_bytes(), folder / "tests" / Path(name).name
            if copy.exists() and copy.read_bytes() != content:
                raise FileExistsError(f"{copy} is in the way of the sample's file of that name")
            copy.write_bytes(content)
            stack.callback(copy.unlink, missing_ok=True)
        yield


def _one_process(
    sample: Sample, folder: Path, command: list[str], tests: list[str] | None, limit: float
) -> tuple[list[tuple[str, Any, str]], str]:
    """The worker's journal, and what it printed."""
    with tempfile.TemporaryDirectory() as scratch:
        journal, request = Path(scratch, "journal"), Path(scratch, "request")
        arguments = [*_OPTIONS, "--continue-on-collection-errors", *sample.arguments, *sample.files]
        asked = {"journal": str(journal), "arguments": arguments, "tests": tests, "limit": limit}
        request.write_text(json.dumps(asked | {"groups": sample.group, "seed": sample.seed}), encoding="utf-8")
        journal.touch()
        settings = {name: value.replace("{scratch}", scratch) for name, value in sample.environment.items()}
        # A file, since a pipe would stay open for as long as any process that a test leaves behind.
        with open(Path(scratch, "output"), "w+", encoding="utf-8", errors="replace") as output:
            worker = subprocess.Popen(
                [*command, str(WORKER), str(request)],
                cwd=folder,
                env=os.environ | OFFLINE | {"HF_HUB_OFFLINE": "1", "PYTHONHASHSEED": "0"} | settings,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                worker.wait()
            finally:  # A test that was cut short leaves its processes running.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(worker.pid, signal.SIGKILL)
            output.seek(0)
            return [json.loads(line) for line in journal.read_text(encoding="utf-8").splitlines()], output.read()


def outcomes(
    sample: Sample, folder: Path, command: list[str], tests: list[str] | None = None, limit: float = 120
) -> dict[str, str | None]:
    """None for each test that passes, and a report for any other. With no `tests`, the sample is drawn."""
    found: dict[str, str | None] = {}
    uncollected: dict[str, str] = {}
    while tests is None or tests:
        journal, output = _one_process(sample, folder, command, tests, limit)
        started, ended = [], set()
        for event, subject, detail in journal:
            if event == "chosen":
                tests = subject if tests is None else tests
            elif event == "uncollected":
                uncollected[subject] = detail
            elif event == "started":
                started.append(subject)
                found[subject] = None
            elif event == "ended":
                ended.add(subject)
            else:
                found[subject] = found[subject] or detail or event
        if tests is None:
            raise RuntimeError(f"pytest did not start:\n{output[-4000:]}")
        tests = [test for test in tests if test not in found]
        if started and started[-1] not in ended:
            found[started[-1]] = f"{output[-4000:]}\nE   It crashed, or took more than {limit:g} s"
            continue
        absent = "E   No test has this id" if any(event == "chosen" for event, *_ in journal) else output[-4000:]
        found |= {test: uncollected.get(test.partition("::")[0], absent) for test in tests}
        break
    for file, detail in uncollected.items():
        print(f"{file} was not collected by `{' '.join(command)}`: {headline(detail)}", file=sys.stderr)
    return found


def headline(report: str) -> str:
    """The last error in one of pytest's reports."""
    errors = re.findall(r"^(?:(?!E ).*\n|\A)E +(.*)", report, re.M)
    return (errors[-1] if errors else report.strip().rpartition("\n")[2])[:200]


def run_own_tests(
    library: str, folder: str | Path, reference: str | Path, python: str | Path, counted: list[str] | None = None
) -> Tally:
    """Runs the sample under `reference`, which has PyTorch, and what passes there under `python -m clorch`.

    `folder` holds the suite's `tests`. The `counted` of an earlier tally saves running PyTorch again.
    """
    sample, folder = read_sample(library), Path(folder)
    with _extra_files(sample, folder):
        if missing := [file for file in sample.files if not (folder / file).is_file()]:
            raise FileNotFoundError(f"{folder} has no {missing[0]}. It should hold {sample.source}")
        if counted is None:
            theirs = outcomes(sample, folder, interpreter(reference, clorch=False))
            counted = [test for test, report in theirs.items() if report is None]
        if not counted:
            raise RuntimeError(f"No test of {library} counts. Under PyTorch they need {['pytest', *sample.requires]}")
        ours = outcomes(sample, folder, interpreter(python, clorch=True), counted)
    tally = Tally(counted, {test: report for test, report in ours.items() if report is not None})
    for test, report in tally.failures.items():
        print(f"{test}: {sample.reason_for(test) or 'UNLISTED ' + headline(report)}")
    print(f"{library}: {tally.passed} of {len(counted)} pass")
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m conformance.libraries.own_tests", description=__doc__)
    parser.add_argument("library", choices=sorted(path.stem for path in SAMPLES.glob("*.toml")))
    parser.add_argument("folder", type=Path, help="the folder that holds the library's `tests`")
    parser.add_argument("--reference", required=True, metavar="PYTHON", help="has the library and PyTorch")
    parser.add_argument("--python", default=sys.executable, help="has the library and clorch")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the tests that count, and each failure")
    parser.add_argument("--again", type=Path, metavar="FILE", help="run only the failures in an earlier --json")
    given = parser.parse_args()
    try:
        counted = list(json.loads(given.again.read_text(encoding="utf-8"))["failures"]) if given.again else None
        tally = run_own_tests(given.library, given.folder, given.reference, given.python, counted)
    except (OSError, RuntimeError) as error:
        parser.exit(2, f"{error}\n")
    if given.json:
        given.json.write_text(json.dumps(dataclasses.asdict(tally), indent=1), encoding="utf-8")
    sample = read_sample(given.library)
    mended = [test for test in tally.counted if sample.reason_for(test) and test not in tally.failures]
    for test in mended:
        print(f"{test}: it is listed as a failure, but passes")
    return int(bool(mended) or not all(map(sample.reason_for, tally.failures)))


if __name__ == "__main__":
    sys.exit(main())
