"""Runs tests of one file under one library, and writes a line of JSON before and after each.

Its settings are in the environment, so that a process which a test spawns gets the same library and stand-in.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
import time
import traceback
import unittest
import unittest.mock  # Some files use it without importing it.
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from conformance.upstream import loading, stand_in

SETTINGS = "CLORCH_UPSTREAM_SETTINGS"
ORACLE = "pytorch"


def _prepare(settings: dict[str, Any]) -> None:
    if settings["runner"] != ORACLE:
        importlib.import_module("clorch").install()
    else:  # PyTorch imports a part of the package that the stand-in replaces.
        del importlib.import_module("torch.testing")._internal
        for name in [each for each in sys.modules if each.startswith(stand_in.PACKAGE)]:
            del sys.modules[name]
    loading.install(Path(settings["file"]).parent)


def _tests(module: Any) -> dict[str, unittest.TestCase]:
    classes = {name: each for name, each in vars(module).items() if isinstance(each, type)}
    return {
        f"{name}.{method}": cls(method)
        for name, cls in classes.items()
        if issubclass(cls, unittest.TestCase)
        for method in unittest.defaultTestLoader.getTestCaseNames(cls)
    }


@contextlib.contextmanager
def _clean_slate(runner: str) -> Iterator[None]:
    torch: Any = importlib.import_module("torch")
    torch.set_default_dtype(torch.float32)
    torch.set_grad_enabled(True)
    torch.use_deterministic_algorithms(False)
    with contextlib.nullcontext() if runner == ORACLE else torch.executor(runner):
        yield


def _outcome(test: unittest.TestCase | None, name: str, runner: str) -> tuple[str, str]:
    from conformance.upstream.stand_in.cases import rewordings

    if test is None:
        owner, method = name.split(".", 1)
        causes = [each for each in loading.lost if method.startswith(each) or owner.startswith(each)]
        cause = loading.lost[max(causes, key=len)] if causes else LookupError("The test was not defined")
        return "failed", "".join(traceback.format_exception(cause))
    rewordings.clear()
    result = unittest.TestResult()
    with _clean_slate(runner):
        unittest.TestSuite([test]).run(result)
    if result.skipped or result.expectedFailures or result.unexpectedSuccesses:
        return "skipped", result.skipped[0][1] if result.skipped else "It is expected to fail"
    if not result.wasSuccessful():
        return "failed", (result.errors + result.failures)[0][1]
    return ("wording", rewordings[0]) if rewordings else ("passed", "")


def main(settings: dict[str, Any]) -> None:
    tests = _tests(importlib.import_module(Path(settings["file"]).stem))
    chosen = json.loads(Path(settings["chosen"]).read_text(encoding="utf-8"))
    with Path(settings["log"]).open("a", encoding="utf-8", buffering=1) as log:
        names = [name for name in chosen["only"] or tests if name not in chosen["done"]]
        for name in names:
            log.write(json.dumps({"test": name}) + "\n")
            began = time.perf_counter()
            status, detail = _outcome(tests.get(name), name, settings["runner"])
            seconds = round(time.perf_counter() - began, 2)
            log.write(json.dumps({"test": name, "outcome": (status, detail, seconds)}) + "\n")


if SETTINGS in os.environ:
    _prepare(json.loads(os.environ[SETTINGS]))
if __name__ == "__main__":
    main(json.loads(os.environ[SETTINGS]))
    sys.stdout.flush()
    os._exit(0)  # A test may have left threads behind.
