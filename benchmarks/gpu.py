"""`./run gpu`: a slice of conformance on the GPU, and then the workloads beside PyTorch, within ten minutes.

It uses the packages that are installed, and needs no network. Where there is no GPU it simulates one.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from benchmarks.running import GPU_TRAINING, TRAINING, Report, largest_difference, print_heading, print_row, run

WORKLOADS = ("mlp", "cnn", "lstm", "gpt-small", "gpt-baby", "resnet", "gpt2")
# Whether each way is clorch's, and its arguments.
WAYS = {
    "PyTorch eager": (False, ()),
    "clorch": (True, ()),
    "`clorch.jit`": (True, ("--jit",)),
    "`torch.compile`": (False, ("--compile",)),
    "CUDA graphs": (False, ("--compile", "reduce-overhead")),
}
# One entry for each kind of kernel that a GPU has in a form of its own.
ENTRIES = """
    add mul exp sum amax cumsum sort topk gather index_put scatter_add cat matmul softmax linalg.solve fft.rfft
    nn.functional.conv2d nn.functional.max_pool2d nn.functional.batch_norm nn.functional.layer_norm
    nn.functional.embedding nn.functional.cross_entropy nn.functional.scaled_dot_product_attention
    nn.functional.dropout
"""
# Losses in bfloat16 and TF32 agree only to a few digits.
_TOLERANCE = 5e-2
# The share of the time that conformance may take, and that by which the compilers must be done.
_CONFORMED, _WARMED = 0.25, 0.55
_CORES_TO_COMPILE = 2


def _answer(question: str) -> str:
    return subprocess.run(
        [sys.executable, "-c", question], stdout=subprocess.PIPE, text=True, check=True
    ).stdout.strip()


def _conforms(seconds: float) -> bool:
    options = "--suite op_db --device cuda --executor hot,padded --dtypes float32 --checks values,gradients --samples 1"
    jobs = f"--jobs={min(os.cpu_count() or 1, 8)}"
    try:
        finished = subprocess.run(
            [sys.executable, "-m", "conformance", *ENTRIES.split(), *options.split(), jobs, "--fresh"], timeout=seconds
        )
    except subprocess.TimeoutExpired:
        print("Conformance ran out of time", file=sys.stderr)
        return False
    return finished.returncode == 0


class _Runs:
    def __init__(self, cache: str) -> None:
        self.cache = cache

    def report(self, name: str, way: str, deadline: float, *others: str) -> Report | str:
        """Or why there is none."""
        on_clorch, arguments = WAYS[way]
        if time.monotonic() < deadline:
            with contextlib.suppress(subprocess.CalledProcessError):
                return run(
                    "train.py",
                    name,
                    *arguments,
                    *others,
                    on_clorch=on_clorch,
                    cache=self.cache,
                    seconds=deadline - time.monotonic(),
                )
        return "failed" if time.monotonic() < deadline else "out of time"

    def warm(self, names: Sequence[str], ways: Sequence[str], deadline: float) -> None:
        """Compilers take most of the time, and can fill their caches side by side."""
        with concurrent.futures.ThreadPoolExecutor(max((os.cpu_count() or 1) // _CORES_TO_COMPILE, 1)) as pool:
            for way in ways[1:]:
                for name in names:
                    pool.submit(self.report, name, way, deadline, "--steps=6")


def _print_table(reports: dict[str, dict[str, Report | str]], ways: Sequence[str]) -> bool:
    """Returns whether each of clorch's runs that had the time gave PyTorch's losses."""
    print_heading(["Workload", *ways, "Losses differ by"])
    agrees = True
    for name, own in reports.items():
        eager, ours = own[ways[0]], [own[way] for way in ways if WAYS[way][0]]
        cells = [_cell(own[way], eager) for way in ways]
        pairs = [(eager, each) for each in ours if not isinstance(eager, str) and not isinstance(each, str)]
        difference = largest_difference(pairs) if pairs else 0
        print_row(name, *cells, f"{difference:.0e}" if pairs else "")
        agrees &= difference <= _TOLERANCE and "failed" not in ours
    return agrees


def _cell(report: Report | str, eager: Report | str) -> str:
    if isinstance(report, str):
        return report
    ratio = "" if report is eager or isinstance(eager, str) else f", {report['step_ms'] / eager['step_ms']:.2f}"
    return f"{report['step_ms']:.3g} ms{ratio}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run gpu", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join((*TRAINING, *GPU_TRAINING))}")
    parser.add_argument("--seconds", type=float, default=570, help="what is not done by then is left out")
    args, start = parser.parse_args(), time.monotonic()
    if not set(args.names) <= {*TRAINING, *GPU_TRAINING}:
        parser.error("names must be training workloads")
    if subprocess.run([sys.executable, "hatch_build.py"]).returncode:
        print("clorch could not be compiled, and will be slower", file=sys.stderr)
    card = _answer("import clorch; print(clorch.cuda.get_device_name() if clorch.cuda.is_available() else '')")
    is_real = card not in ("", "Simulated GPU")
    if not is_real:
        os.environ["CLORCH_SIMULATED_GPUS"] = "1"
    names = args.names or [name for name in WORKLOADS if is_real or name not in GPU_TRAINING]
    ways = list(WAYS)[: None if is_real else 3]
    print(card if is_real else "A simulated GPU, beside PyTorch on the CPU. The times say nothing of CUDA", flush=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(CLORCH_CACHE_DIR=cache, CLORCH_CONFORMANCE_DIR=cache)
        conforms = _conforms(args.seconds * _CONFORMED)
        runs = _Runs(cache)
        if is_real:
            runs.warm(names, ways, start + args.seconds * _WARMED)
        reports: dict[str, dict[str, Report | str]] = {name: {} for name in names}
        for way in ways:
            for name in names:
                reports[name][way] = runs.report(name, way, start + args.seconds, f"--steps={40 if is_real else 10}")
    return int(not (_print_table(reports, ways) and conforms))


if __name__ == "__main__":
    sys.exit(main())
