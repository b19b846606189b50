"""Runs a library's job, and compares what it prints under PyTorch and under clorch."""

import json
import math
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

JOBS = Path(__file__).with_name("jobs")
RELATIVE, ABSOLUTE = 1e-4, 1e-5
OFFLINE = {"HF_HUB_DISABLE_TELEMETRY": "1", "YOLO_OFFLINE": "1", "WANDB_MODE": "disabled", "MPLBACKEND": "Agg"}


class JobError(RuntimeError):
    """A job crashed, ran out of time or printed no result. `output` has all that it wrote."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason)
        self.output = output


class Run(NamedTuple):
    result: dict[str, Any]
    seconds: float


def interpreter(python: str | Path, *, clorch: bool) -> list[str]:
    """The command that stands for `python`. Its link is not followed, since that would leave its environment."""
    program = os.path.abspath(python) if os.sep in str(python) else str(python)
    return [program, "-m", "clorch"] if clorch else [program]


def run_job(path: str | Path, python: str | Path, *, clorch: bool = False, timeout: float = 600) -> Run:
    """Runs the job through the launcher if `clorch`."""
    return run_command([*interpreter(python, clorch=clorch), str(Path(path).resolve())], {}, timeout)


def run_command(command: list[str], variables: dict[str, str], timeout: float = 600) -> Run:
    """Runs a job in an empty folder, and reads the last line that it prints."""
    environment = os.environ | OFFLINE | {"PYTHONHASHSEED": "0"} | variables
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise JobError(f"did not finish in {timeout:g} s") from None
        seconds = time.perf_counter() - start
    output = done.stdout + done.stderr
    if done.returncode:
        raise JobError(f"exit status {done.returncode}: {_last_line(done.stderr)}", output)
    try:
        result = json.loads(_last_line(done.stdout))
    except ValueError:
        result = None
    if not result or not isinstance(result, dict):
        raise JobError("its last line is not a JSON object of results", output)
    return Run(result, seconds)


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def first_difference(ours: Any, theirs: Any, where: str = "result") -> str | None:
    """Where clorch's result first departs from PyTorch's, or None if they match. All jobs have the same tolerance."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        if unshared := ours.keys() ^ theirs.keys():
            return f"{where}: only one side has {min(unshared)!r}"
        pairs = [(ours[key], theirs[key], f"{where}[{key!r}]") for key in theirs]
    elif isinstance(ours, list) and isinstance(theirs, list):
        if len(ours) != len(theirs):
            return f"{where}: {len(ours)} items, and PyTorch has {len(theirs)}"
        pairs = [(a, b, f"{where}[{index}]") for index, (a, b) in enumerate(zip(ours, theirs, strict=True))]
    else:
        return None if _same(ours, theirs) else f"{where}: {ours!r}, and PyTorch has {theirs!r}"
    return next(filter(None, (first_difference(*pair) for pair in pairs)), None)


def _same(ours: object, theirs: object) -> bool:
    # NaN matches nothing: a job that diverges on both sides shows no agreement.
    if isinstance(ours, float) and isinstance(theirs, float) and math.isfinite(theirs):
        return abs(ours - theirs) <= ABSOLUTE + RELATIVE * abs(theirs)
    return type(ours) is type(theirs) and ours == theirs
