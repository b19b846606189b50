"""Runs a workload in a process of its own, and prints tables."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

WORKLOADS = Path(__file__).parent / "workloads"
TRAINING = ("mlp", "cnn", "resnet", "lstm", "gpt-small", "gpt-deep", "gpt-long")
GPU_TRAINING = ("resnet-large", "gpt-baby", "gpt2")
IRREGULAR = ("generate", "ragged", "policy", "loader", "cached", "sampling", "cells", "accumulate", "experts", "rows")
COMPARED_VALUES = 5
VALUE_TOLERANCE = 2e-3

Report = dict[str, Any]


def run(
    script: str,
    *arguments: Any,
    on_clorch: bool,
    settings: Mapping[str, str] | None = None,
    ranks: int = 1,
    cache: str | None = None,
    seconds: float | None = None,
) -> Report:
    """The JSON on the workload's last line, with the process's `process_s` and `peak_mb`.

    Every compiler keeps its programs in `cache`, which by default is empty. After `seconds` it is killed.
    """
    command = [sys.executable, *_launcher(on_clorch, ranks), str(WORKLOADS / script), *map(str, arguments)]
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(("CLORCH_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), cache or empty)
        environment = {**os.environ, **caches, **(settings or {})}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        start = time.perf_counter()
        with subprocess.Popen(command, env=environment, text=True, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            timer = threading.Timer(seconds or 0, process.kill)
            if seconds is not None:
                timer.start()
            output = process.stdout.read()
            timer.cancel()
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        process_seconds = time.perf_counter() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    report: Report = json.loads(output.splitlines()[-1])
    return {"peak_mb": peak_bytes / 1e6, "process_s": process_seconds} | report


def _launcher(on_clorch: bool, ranks: int) -> list[str]:
    if ranks == 1:
        return ["-m", "clorch"] if on_clorch else []
    return ["-m", f"{'clorch' if on_clorch else 'torch'}.distributed.run", f"--nproc-per-node={ranks}"]


def median(reports: Iterable[Report], field: str) -> float:
    return float(statistics.median(report[field] for report in reports))


def largest_difference(runs: Iterable[Sequence[Report]]) -> float:
    """Between the first values of PyTorch's report and ours, in any of the pairs. A NaN is the largest."""
    differences = [
        abs(expected - found)
        for torch_report, our_report in runs
        for expected, found in zip(torch_report["values"][:COMPARED_VALUES], our_report["values"], strict=False)
    ]
    return float(np.max(differences))


def print_row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(titles: Sequence[str]) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))
