"""Runs part of a library's test suite in this process, and notes each outcome as it comes. `own_tests.py` starts it."""

import collections
import faulthandler
import hashlib
import json
import os
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest


def choose(tests: list[str], group: dict[str, Any], seed: int) -> list[str]:
    """Up to `cap` of a group's tests. No function gets a second case before each has one."""

    def lot(text: str) -> bytes:
        return hashlib.sha256(f"{seed} {text}".encode()).digest()

    cases = collections.defaultdict(list)
    for test in tests:
        if test.partition("::")[0] in group["files"] and re.search(group.get("keep", ""), test):
            cases[test.partition("[")[0]].append(test)
    ranked = [
        (turn, lot(function), test)
        for function, found in cases.items()
        for turn, test in enumerate(sorted(found, key=lot))
    ]
    return [test for *_, test in sorted(ranked)[: group["cap"]]]


class Recorder:
    def __init__(self, request: dict[str, Any]) -> None:
        self.request = request
        self.stderr = os.dup(2)

    def note(self, event: str, subject: object, detail: str = "") -> None:
        with open(self.request["journal"], "a", encoding="utf-8") as journal:
            print(json.dumps([event, subject, detail]), file=journal)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.note("uncollected", report.nodeid, report.longreprtext)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        wanted = self.request["tests"]
        if wanted is None:
            tests = [item.nodeid for item in items]
            wanted = [test for group in self.request["groups"] for test in choose(tests, group, self.request["seed"])]
        chosen = set(wanted)
        items[:] = [item for item in items if item.nodeid in chosen]
        self.note("chosen", [item.nodeid for item in items])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        self.note("started", item.nodeid)
        # So that a test draws the same numbers, whichever tests ran before it.
        random.seed(0)
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(0)
        if "torch" in sys.modules:
            sys.modules["torch"].manual_seed(0)
        faulthandler.dump_traceback_later(self.request["limit"], exit=True, file=self.stderr)
        result = yield
        faulthandler.cancel_dump_traceback_later()
        self.note("ended", item.nodeid)
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self.note(report.outcome, report.nodeid, report.longreprtext)


if __name__ == "__main__":
    asked = json.loads(Path(sys.argv.pop()).read_text(encoding="utf-8"))
    sys.path[0] = os.getcwd()
    sys.exit(pytest.main(asked["arguments"], plugins=[Recorder(asked)]))
