"""Watches a worker, and starts another after a test that crashes or hangs."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from conformance import cache
from conformance.upstream.worker import ORACLE, SETTINGS

_HERE = Path(__file__).parent
# On a busy machine PyTorch's spinning threads would take many times as long.
_NO_SPINNING = {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "0"}


@dataclasses.dataclass
class Outcome:
    status: str
    detail: str = ""
    seconds: float = 0.0


def _wait(worker: subprocess.Popen[bytes], log: Path, limit: float) -> str:
    """Why it ended."""
    try:
        while time.time() - log.stat().st_mtime < limit:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return f"The process ended with status {worker.wait(1)}"
        return f"It took more than {limit:g} s"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()


def run(file: Path, runner: str, only: Sequence[str] | None, limit: float) -> dict[str, Outcome]:
    """`runner` is `ORACLE` or an executor."""
    outcomes: dict[str, Outcome] = {}
    with tempfile.TemporaryDirectory() as scratch:
        chosen, log, printed = (Path(scratch, name) for name in ("chosen", "log", "printed"))
        settings = {"file": str(file), "runner": runner, "chosen": str(chosen), "log": str(log)}
        paths = os.pathsep.join(filter(None, [str(_HERE.parents[1]), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {SETTINGS: json.dumps(settings), "PYTHONPATH": paths, **_NO_SPINNING}
        while True:
            chosen.write_text(json.dumps({"only": only, "done": list(outcomes)}), encoding="utf-8")
            log.write_bytes(b"")
            with printed.open("wb") as output:
                command = [sys.executable, "-m", "conformance.upstream.worker"]
                worker = subprocess.Popen(
                    command, env=environment, cwd=scratch, stdout=output, stderr=output, start_new_session=True
                )
                ending = _wait(worker, log, limit)
            lines = [json.loads(line) for line in log.read_text(encoding="utf-8").splitlines()]
            outcomes |= {line["test"]: Outcome(*line.get("outcome", ("failed", ending))) for line in lines}
            if not lines and worker.returncode:
                raise RuntimeError(f"{file} could not be loaded. {ending}:\n{printed.read_text(errors='replace')}")
            if not lines or "outcome" in lines[-1]:
                return outcomes


def under_pytorch(file: Path, limit: float) -> dict[str, Outcome]:
    """The outcomes are kept until the file, the stand-in or PyTorch changes."""
    sources = [file, _HERE / "loading.py", *sorted((_HERE / "stand_in").glob("*.py"))]
    kept = cache.folder() / "upstream" / f"{file.stem}-{cache.digest(sources, 'torch', 'numpy')}"
    outcomes: dict[str, Outcome] | None = cache.read(kept)
    if outcomes is None:
        outcomes = run(file, ORACLE, None, limit)
        if not any(each.status == "passed" for each in outcomes.values()):
            raise RuntimeError(f"No test of {file} passes under PyTorch: {list(outcomes.values())[:1]}")
        cache.write(kept, outcomes)
    return outcomes
