"""`python -m benchmarks [names]` runs each workload on both libraries in turn, and prints our time over PyTorch's."""

from __future__ import annotations

import argparse
import functools
import statistics
import sys
import tempfile
from typing import NamedTuple

from benchmarks.running import (
    GPU_TRAINING,
    IRREGULAR,
    TRAINING,
    VALUE_TOLERANCE,
    Report,
    largest_difference,
    median,
    print_heading,
    print_row,
    run,
)

ELEMENTWISE = ("stencil", "particles")
DECODING = ("decode-small", "decode-medium")
# These need `transformers`, and download weights.
PRETRAINED = ("smollm-float32", "smollm-bfloat16")
MEASURES = ("step_ms", "token_ms", "total_s")


class Ratios(NamedTuple):
    inside: float
    process: float


def run_workload(name: str, *, on_clorch: bool, cache: str | None = None) -> Report:
    start = functools.partial(run, on_clorch=on_clorch, cache=cache)
    if name in DECODING:
        report = start("decode.py", name, *["--llm"] * on_clorch)
        return report | {"token_ms": 1e3 / report["tokens_per_s"]}
    if name in PRETRAINED:
        return start("pretrained.py", name.partition("-")[2], settings={"HF_HUB_DISABLE_PROGRESS_BARS": "1"})
    return start("irregular.py" if name in IRREGULAR else "elementwise.py" if name in ELEMENTWISE else "train.py", name)


def one_round(name: str) -> tuple[Report, Report, Report]:
    """PyTorch's run, then two of ours, of which the second finds what the first has compiled."""
    with tempfile.TemporaryDirectory() as cache:
        theirs, first = run_workload(name, on_clorch=False), run_workload(name, on_clorch=True, cache=cache)
        return theirs, first, run_workload(name, on_clorch=True, cache=cache)


def compare(name: str, repeats: int) -> tuple[Ratios, bool]:
    """Print the workload's row. Returns its ratios, and whether both libraries gave the same values."""
    rounds = [one_round(name) for _ in range(repeats)]
    theirs = [reports[0] for reports in rounds]
    field = next(field for field in MEASURES if field in theirs[0])
    measure, unit = field.split("_")

    def ratio(field: str, which: int = 1) -> float:
        """Each round has its own, since a machine's speed drifts."""
        return float(statistics.median(reports[which][field] / reports[0][field] for reports in rounds))

    difference = largest_difference([(reports[0], ours) for reports in rounds for ours in reports[1:]])
    print_row(
        name,
        f"{measure}, {median(theirs, field):.3g} {unit}",
        f"{ratio(field):.2f}",
        f"{median(theirs, 'process_s'):.1f} s",
        f"{ratio('process_s'):.2f}",
        f"{ratio('process_s', 2):.2f}",
        f"{median(theirs, 'peak_mb'):.0f} MB",
        f"{ratio('peak_mb'):.2f}",
        f"{difference:.0e}",
    )
    return Ratios(ratio(field), ratio("process_s")), difference <= VALUE_TOLERANCE


def draw(ratios: dict[str, Ratios], path: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "clorch", "font.family": "sans-serif"})
    figure, both = plt.subplots(
        1, 2, sharex=True, sharey=True, figsize=(8, 1 + 0.25 * len(ratios)), layout="constrained"
    )
    for axes, title, own in zip(
        both, ("Inside the script", "From start to exit"), zip(*ratios.values(), strict=True), strict=True
    ):
        colours = ["#2a7f62" if ratio <= 1 else "#b5651d" for ratio in own]
        axes.bar_label(axes.barh(list(ratios), own, color=colours), fmt="%.2f", padding=3)
        axes.axvline(1, color="grey", linewidth=1, zorder=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_title(title)
    both[0].invert_yaxis()
    figure.supxlabel("clorch's time over PyTorch eager's (below 1 is faster)", fontsize="medium")
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


def main() -> int:
    usual = (*TRAINING, *IRREGULAR, *ELEMENTWISE, *DECODING, *PRETRAINED)
    known = (*usual, *GPU_TRAINING)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; by default all that suit a CPU")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each, of which the median counts")
    parser.add_argument("--chart", metavar="FILE", help="draw the ratios, with matplotlib")
    args = parser.parse_args()
    if args.repeats < 1 or not set(args.names) <= set(known):
        parser.error(f"--repeats must be positive, and names must be among {', '.join(known)}")
    for on_clorch in (False, True):  # So that neither library is timed while it caches its bytecode.
        run("train.py", "mlp", "--steps=1", on_clorch=on_clorch)
    times = ["PyTorch inside", "Ratio", "PyTorch's process", "Ratio", "Second process"]
    print_heading(["Workload", *times, "PyTorch's memory", "Ratio", "Values differ by"])
    results = {name: compare(name, args.repeats) for name in args.names or usual}
    if args.chart:
        draw({name: ratio for name, (ratio, _) in results.items()}, args.chart)
    differing = [name for name, (_, agrees) in results.items() if not agrees]
    if differing:
        print(f"Values differ by more than {VALUE_TOLERANCE}: {', '.join(differing)}", file=sys.stderr)
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
