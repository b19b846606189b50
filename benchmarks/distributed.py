"""`python -m benchmarks.distributed [names]` times a step of two ranks over PyTorch's, beside that of one process."""

from __future__ import annotations

import argparse
import sys

from benchmarks.running import TRAINING, VALUE_TOLERANCE, largest_difference, median, print_heading, print_row, run

DEFAULT_NAMES = ("mlp", "cnn", "gpt-small")
# Each mode but the first is a flag of train.py.
MODES = {"alone": "One process", "ddp": "DDP", "fsdp": "FSDP", "tensor-parallel": "Tensor parallel"}
TENSOR_PARALLEL_NAMES = ("mlp", "gpt-small", "gpt-deep", "gpt-long")
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}


def measure(name: str, mode: str, steps: int, repeats: int) -> tuple[list[float], float]:
    """PyTorch's milliseconds a step and ours, and the largest difference between the first losses."""
    ranks, flags = (1, []) if mode == "alone" else (2, [f"--{mode}"])
    arguments = "train.py", name, f"--steps={steps}", *flags
    runs = [
        [run(*arguments, on_clorch=ours, settings=ON_THE_CPU, ranks=ranks) for ours in (False, True)]
        for _ in range(repeats)
    ]
    return [median(reports, "step_ms") for reports in zip(*runs, strict=True)], largest_difference(runs)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distributed", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(TRAINING)}; by default {', '.join(DEFAULT_NAMES)}")
    parser.add_argument("--mode", action="append", choices=MODES, help="may be repeated; by default all")
    parser.add_argument("--steps", type=int, default=60, help="steps in a run, of which the later half counts")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each, of which the median counts")
    args = parser.parse_args()
    if min(args.steps, args.repeats) < 1 or not set(args.names) <= set(TRAINING):
        parser.error(f"--steps and --repeats must be positive, and names must be among {', '.join(TRAINING)}")
    cases = [
        (name, mode)
        for name in args.names or DEFAULT_NAMES
        for mode in args.mode or MODES
        if mode != "tensor-parallel" or name in TENSOR_PARALLEL_NAMES
    ]
    if not cases:
        parser.error(f"only {', '.join(TENSOR_PARALLEL_NAMES)} have a tensor-parallel plan")
    print_heading(["Workload", "Mode", "PyTorch", "clorch", "Ratio", "Values differ by"])
    agrees = True
    for name, mode in cases:
        (theirs, ours), difference = measure(name, mode, args.steps, args.repeats)
        print_row(name, MODES[mode], f"{theirs:.3g} ms", f"{ours:.3g} ms", f"{ours / theirs:.2f}", f"{difference:.0e}")
        agrees &= difference <= VALUE_TOLERANCE
    if not agrees:
        print(f"Values differ by more than {VALUE_TOLERANCE}", file=sys.stderr)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
