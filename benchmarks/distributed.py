"""`python -m benchmarks.distributed [names]` times a step of two ranks over PyTorch's DDP, beside that of one."""

from __future__ import annotations

import argparse
import sys

from benchmarks.running import TRAINING, VALUE_TOLERANCE, largest_difference, median, print_heading, print_row, run

DEFAULT_NAMES = ("mlp", "cnn", "gpt-small")
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}


def measure(name: str, ranks: int, steps: int, repeats: int) -> tuple[list[float], float]:
    """PyTorch's milliseconds a step and ours, and the largest difference between the first losses."""
    arguments = "train.py", name, f"--steps={steps}", *["--ddp"] * (ranks > 1)
    runs = [
        [run(*arguments, on_clorch=ours, settings=ON_THE_CPU, ranks=ranks) for ours in (False, True)]
        for _ in range(repeats)
    ]
    return [median(reports, "step_ms") for reports in zip(*runs, strict=True)], largest_difference(runs)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distributed", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(TRAINING)}; by default {', '.join(DEFAULT_NAMES)}")
    parser.add_argument("--steps", type=int, default=60, help="steps in a run, of which the later half counts")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each, of which the median counts")
    args = parser.parse_args()
    if min(args.steps, args.repeats) < 1 or not set(args.names) <= set(TRAINING):
        parser.error(f"--steps and --repeats must be positive, and names must be among {', '.join(TRAINING)}")
    titles = ["One process: PyTorch", "clorch", "Ratio", "Two ranks: PyTorch", "clorch", "Ratio"]
    print_heading(["Workload", *titles, "Two over one", "Values differ by"])
    agrees = True
    for name in args.names or DEFAULT_NAMES:
        cells, ratios = [], []
        for ranks in (1, 2):
            (theirs, ours), difference = measure(name, ranks, args.steps, args.repeats)
            ratios.append(ours / theirs)
            cells += [f"{theirs:.3g} ms", f"{ours:.3g} ms", f"{ratios[-1]:.2f}"]
            agrees &= difference <= VALUE_TOLERANCE
        print_row(name, *cells, f"{ratios[1] / ratios[0]:.2f}", f"{difference:.0e}")
    if not agrees:
        print(f"Values differ by more than {VALUE_TOLERANCE}", file=sys.stderr)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
