"""`python -m benchmarks.compilers [names]` times a training step under each way of compiling it."""

from __future__ import annotations

import argparse
import functools
import math
from collections.abc import Callable, Sequence

from benchmarks.running import GPU_TRAINING, TRAINING, Report, median, print_heading, print_row, run

# clorch keeps the memory that a step reuses. Without that, hand-written JAX spends much of each step on page faults.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1), "MALLOC_TOP_PAD_": str(2**26)}

EAGER = "PyTorch eager"
WAYS: dict[str, Callable[[str], Report]] = {
    EAGER: functools.partial(run, "train.py", on_clorch=False),
    "PyTorch, `torch.compile`": lambda name: run("train.py", name, "--compile", on_clorch=False),
    "PyTorch, `reduce-overhead`": lambda name: run("train.py", name, "--compile", "reduce-overhead", on_clorch=False),
    "clorch": functools.partial(run, "train.py", on_clorch=True),
    "clorch, `torch.compile`": lambda name: run("train.py", name, "--compile", on_clorch=True),
    "`clorch.jit`": lambda name: run("train.py", name, "--jit", on_clorch=True),
    "`clorch.to_jax`": lambda name: run("train_jax.py", name, "--to-jax", on_clorch=True, settings=_KEEP_FREED_MEMORY),
    "Hand-written `jax.jit`": functools.partial(run, "train_jax.py", on_clorch=False, settings=_KEEP_FREED_MEMORY),
}


def break_even(ours: Sequence[Report], eager: Sequence[Report]) -> str:
    """The step from which the total time is below PyTorch eager's, if both keep their steady pace."""
    gain = (median(eager, "step_ms") - median(ours, "step_ms")) / 1e3
    behind = median(ours, "total_s") - median(eager, "total_s")
    return f"{max(1, ours[0]['steps'] + math.ceil(behind / gain)):,}" if gain > 0 else "never"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compilers", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join((*TRAINING, *GPU_TRAINING))}")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each, of which the median counts")
    args = parser.parse_args()
    if args.repeats < 1 or not set(args.names) <= {*TRAINING, *GPU_TRAINING}:
        parser.error("--repeats must be positive, and names must be training workloads")
    print_heading(["Workload", "Way", "Step", "Ratio", "First step", "Slowest step", "Breaks even at step"])
    for name in args.names or [name for name in TRAINING if name not in ("gpt-deep", "gpt-long")]:
        rounds = [{way: start(name) for way, start in WAYS.items()} for _ in range(args.repeats)]
        eager = [reports[EAGER] for reports in rounds]
        for way in WAYS:
            own = [reports[way] for reports in rounds]
            step, pauses = median(own, "step_ms"), [f"{median(own, each):.2g} s" for each in ("first_s", "slowest_s")]
            even = "" if way == EAGER else break_even(own, eager)
            print_row(name, way, f"{step:.3g} ms", f"{step / median(eager, 'step_ms'):.2f}", *pauses, even)


if __name__ == "__main__":
    main()
