"""`interrupted.py FOLDER` runs the example. In the launcher's first attempt, rank 0 is killed in its second save."""

import os
import runpy
import signal
import sys
from pathlib import Path

import torch

from clorch.checkpoint import _format

EXAMPLE = Path(__file__).parents[3] / "examples/distributed.py"


def run_example(folder):
    sys.argv[1:] = ["--quick", f"--checkpoints={folder}"]
    torch.use_deterministic_algorithms(True)
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    torch.use_deterministic_algorithms(False)


def write_or_die(folder, progress, *parts, write=_format.write):
    write(folder, progress, *parts)
    if progress.step == 40:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        print(f"XLA's threads: {os.environ['PJRT_NPROC']}")
        _format.write = write_or_die
    run_example(sys.argv[1])
