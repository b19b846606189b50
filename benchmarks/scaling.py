"""`python -m benchmarks.scaling`: time and memory when a job grows tenfold, and under activation checkpointing."""

from __future__ import annotations

from benchmarks.running import Report, print_heading, print_row, run

BASE = {"layers": 4, "batch": 8, "steps": 20}
LOOP = {"turns": 100, "steps": 20}
DEEP = {"layers": 24, "batch": 128, "steps": 6}
LIBRARIES = ("PyTorch", "clorch")


def train(sizes: dict[str, int], *flags: str, on_clorch: bool) -> Report:
    script = "turns.py" if "turns" in sizes else "deep.py"
    return run(script, *(f"--{name}={size}" for name, size in sizes.items()), *flags, on_clorch=on_clorch)


def growth() -> None:
    print_heading(["Job", "Library", "Total", "Step", "Peak memory"])
    jobs = {"base": BASE, **{f"{name} x10": BASE | {name: 10 * x} for name, x in BASE.items()}}
    for title, sizes in (jobs | {"loop": LOOP, "turns x10": LOOP | {"turns": 10 * LOOP["turns"]}}).items():
        for library in LIBRARIES:
            report = train(sizes, on_clorch=library == "clorch")
            figures = f"{report['total_s']:.3g} s", f"{report['step_ms']:.4g} ms", f"{report['peak_mb']:.0f} MB"
            print_row(title, library, *figures)


def checkpointing() -> None:
    print_heading(["Library", "Peak memory of", "Plain", "Checkpointed", "Ratio"])
    for library in LIBRARIES:
        plain, saving = (train(DEEP, *flags, on_clorch=library == "clorch") for flags in ([], ["--checkpoint"]))
        for field, title in {"steady_mb": "the last three steps", "peak_mb": "the whole run"}.items():
            sizes = (f"{report[field]:.0f} MB" for report in (plain, saving))
            print_row(library, title, *sizes, f"{saving[field] / plain[field]:.2f}")


if __name__ == "__main__":
    growth()
    print()
    checkpointing()
