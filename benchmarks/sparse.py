"""`python -m benchmarks.sparse`: a large sparse product, and steps on a large table, beside PyTorch's.

Each figure comes from a process of its own. Memory is how far the timed calls raise its peak.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.running import print_heading, print_row

SIDE, ENTRIES, COLUMNS = 1_000_000, 10_000_000, 64
TABLE_ROWS, TABLE_WIDTH, BATCH = 10_000_000, 16, 1024

# Given the library and a fraction of the full size, it prepares what is timed.
Job = Callable[[Any, float], Callable[[], Any]]


def product(form: str, torch: Any, scale: float) -> Callable[[], Any]:
    side, entries = int(SIDE * scale), int(ENTRIES * scale)
    matrix = torch.sparse_coo_tensor(
        torch.randint(side, (2, entries)), torch.rand(entries), (side, side), check_invariants=False
    )
    matrix = matrix if form == "uncoalesced" else matrix.coalesce()
    matrix, dense = matrix.to_sparse_csr() if form == "csr" else matrix, torch.rand(side, COLUMNS)
    matrix.sum().item(), dense.sum().item()
    return lambda: (matrix @ dense)[0, 0].item()


def training(name: str, torch: Any, scale: float) -> Callable[[], Any]:
    table, head = torch.nn.Embedding(int(TABLE_ROWS * scale), TABLE_WIDTH, sparse=True), torch.rand(TABLE_WIDTH)
    optimizer = getattr(torch.optim, name)(table.parameters(), lr=0.01)

    def step() -> None:
        optimizer.zero_grad()
        (table(torch.randint(len(table.weight), (BATCH,))) @ head).square().mean().backward()
        optimizer.step()

    step()
    for state in optimizer.state.values():  # Pages of zeros would otherwise count when they are first written.
        for buffer in filter(torch.is_tensor, state.values()):
            buffer.add_(0).sum().item()
    step()
    return step


JOBS: dict[str, tuple[Job, int]] = {
    "Product, uncoalesced COO": (functools.partial(product, "uncoalesced"), 5),
    "Product, coalesced COO": (functools.partial(product, "coalesced"), 5),
    "Product, CSR": (functools.partial(product, "csr"), 5),
    **{f"Step of {name}": (functools.partial(training, name), 300) for name in ("SGD", "Adagrad", "SparseAdam")},
}


def _peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(library: str, job: str, scale: float) -> dict[str, float]:
    torch, (prepare, calls) = importlib.import_module(library), JOBS[job]
    torch.manual_seed(0)
    call, seconds = prepare(torch, scale), []
    Path("/proc/self/clear_refs").write_text("5")  # The peak becomes what is held now.
    before = _peak_megabytes()
    for _ in range(calls):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return {"median": statistics.median(seconds), "slowest": max(seconds), "memory": _peak_megabytes() - before}


def _in_own_process(library: str, job: str, scale: float) -> Any:
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks.sparse", job, f"--scale={scale}", f"--only={library}"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def _cell(figures: dict[str, float]) -> str:
    return f"{figures['median'] * 1e3:.2f} ms (slowest {figures['slowest'] * 1e3:.1f}), {figures['memory']:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sparse", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the jobs whose names contain this")
    parser.add_argument("--scale", type=float, default=1, help="a fraction of the full sizes")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        print(json.dumps(measure(arguments.only, arguments.pattern, arguments.scale)))
        return
    print_heading(["Job", "PyTorch", "clorch", "Ratio"])
    for job in (job for job in JOBS if arguments.pattern in job):
        theirs, ours = (_in_own_process(library, job, arguments.scale) for library in ("torch", "clorch"))
        print_row(job, _cell(theirs), _cell(ours), f"{ours['median'] / theirs['median']:.2f}")


if __name__ == "__main__":
    main()
