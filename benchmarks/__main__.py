"""`python -m benchmarks [names]` runs each workload on both libraries in turn, and prints our time over PyTorch's."""

from __future__ import annotations

import argparse
import sys

from benchmarks.running import (
    GPU_TRAINING,
    TRAINING,
    VALUE_TOLERANCE,
    Report,
    largest_difference,
    median,
    print_heading,
    print_row,
    run,
)

IRREGULAR = ("generate", "ragged", "policy", "loader")
DECODING = ("decode-small", "decode-medium")


def run_workload(name: str, *, on_clorch: bool) -> Report:
    if name in DECODING:
        report = run("decode.py", name, *["--llm"] * on_clorch, on_clorch=on_clorch)
        return report | {"token_ms": 1e3 / report["tokens_per_s"]}
    return run("irregular.py" if name in IRREGULAR else "train.py", name, on_clorch=on_clorch)


def compare(name: str, repeats: int) -> tuple[float, bool]:
    """Print the workload's row. Returns its ratio, and whether both libraries gave the same values."""
    runs = [(run_workload(name, on_clorch=False), run_workload(name, on_clorch=True)) for _ in range(repeats)]
    field = "token_ms" if name in DECODING else "total_s" if name in IRREGULAR else "step_ms"
    measure, unit = field.split("_")
    times, totals, peaks = (
        [median(reports, each) for reports in zip(*runs, strict=True)] for each in (field, "total_s", "peak_mb")
    )
    difference = largest_difference(runs)
    print_row(
        name,
        measure,
        *(f"{time:.3g} {unit}" for time in times),
        f"{times[1] / times[0]:.2f}",
        f"{totals[0]:.3g} s, {totals[1]:.3g} s",
        f"{peaks[0]:.0f} MB, {peaks[1] / peaks[0]:.2f}",
        f"{difference:.0e}",
    )
    return times[1] / times[0], difference <= VALUE_TOLERANCE


def draw(ratios: dict[str, float], path: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "clorch", "font.family": "sans-serif"})
    figure, axes = plt.subplots(figsize=(7, 0.9 + 0.3 * len(ratios)), layout="constrained")
    colours = ["#2a7f62" if ratio <= 1 else "#b5651d" for ratio in ratios.values()]
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color=colours), fmt="%.2f", padding=3)
    axes.axvline(1, color="grey", linewidth=1, zorder=0)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("clorch's time over PyTorch eager's (below 1 is faster)")
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


def main() -> int:
    known = (*TRAINING, *GPU_TRAINING, *IRREGULAR, *DECODING)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; by default all that suit a CPU")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each, of which the median counts")
    parser.add_argument("--chart", metavar="FILE", help="draw the ratios, with matplotlib")
    args = parser.parse_args()
    if args.repeats < 1 or not set(args.names) <= set(known):
        parser.error(f"--repeats must be positive, and names must be among {', '.join(known)}")
    print_heading(["Workload", "Measure", "PyTorch", "clorch", "Ratio", "Whole runs", "Memory", "Values differ by"])
    results = {name: compare(name, args.repeats) for name in args.names or (*TRAINING, *DECODING, *IRREGULAR)}
    if args.chart:
        draw({name: ratio for name, (ratio, _) in results.items()}, args.chart)
    differing = [name for name, (_, agrees) in results.items() if not agrees]
    if differing:
        print(f"Values differ by more than {VALUE_TOLERANCE}: {', '.join(differing)}", file=sys.stderr)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
