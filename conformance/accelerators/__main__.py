"""`python -m conformance.accelerators` compiles the workloads and the ops for an H100, and lowers them for a TPU."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile

PARTS = ("attention", "training", "irregular", "ops")


def main() -> int:
    parser = argparse.ArgumentParser("python -m conformance.accelerators", description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="by default all")
    parser.add_argument("names", nargs="*", help="workloads, or entries of the conformance suite")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(
            JAX_PLATFORMS="cpu", CLORCH_SIMULATED_GPUS="1", CLORCH_CACHE_DIR=cache, TF_CPP_MIN_LOG_LEVEL="2"
        )
        if given.part is None:  # The workloads take clorch for `torch`, and the ops need the real one.
            return max(
                os.spawnv(os.P_WAIT, sys.executable, [sys.executable, "-m", __package__, part]) != 0 for part in PARTS
            )
        faults = _faults(given.part, given.names)
    print(*faults, sep="\n", end="\n" * bool(faults), file=sys.stderr)
    return int(bool(faults))


def _faults(part: str, names: list[str]) -> list[str]:
    if part == "ops":
        from conformance.accelerators import ops

        return ops.check(names)
    from conformance.accelerators import steps

    return steps.check_attention() if part == "attention" else getattr(steps, f"check_{part}")(names)


if __name__ == "__main__":
    sys.exit(main())
