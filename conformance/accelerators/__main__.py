"""`python -m conformance.accelerators` compiles the workloads and the ops for an H100, and lowers them for a TPU."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile

PARTS = ("attention", "training", "irregular", "ops", "divided", "llama")


def main() -> int:
    parser = argparse.ArgumentParser("python -m conformance.accelerators", description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, help="by default all")
    parser.add_argument("names", nargs="*", help="workloads, entries of the conformance suite, or fsdp and fsdp+tp")
    llama = parser.add_argument_group("llama")
    llama.add_argument("--layers", type=int, default=32)
    llama.add_argument("--batch", type=int, default=8, help="sequences in all")
    llama.add_argument("--checkpoints", action="store_true", help="compute each layer's activations again")
    llama.add_argument("--without-cudnn", action="store_true", help="attend in blocks of queries")
    given = parser.parse_args()
    if given.layers < 1 or given.batch < 1 or given.batch % 8:
        parser.error("--layers must be positive, and --batch a positive multiple of 8")
    with tempfile.TemporaryDirectory() as cache:
        gpus = "8" if given.part in ("divided", "llama") else "1"
        os.environ.update(
            JAX_PLATFORMS="cpu", CLORCH_SIMULATED_GPUS=gpus, CLORCH_CACHE_DIR=cache, TF_CPP_MIN_LOG_LEVEL="2"
        )
        if given.part is None:  # The workloads take clorch for `torch`, and the ops need the real one.
            return max(
                os.spawnv(os.P_WAIT, sys.executable, [sys.executable, "-m", __package__, part]) != 0 for part in PARTS
            )
        faults = _faults(given)
    print(*faults, sep="\n", end="\n" * bool(faults), file=sys.stderr)
    return int(bool(faults))


def _faults(given: argparse.Namespace) -> list[str]:
    part, names = given.part, given.names
    if part == "llama":
        from conformance.accelerators import large_model

        sizes = {name: getattr(given, name) for name in ("layers", "batch", "checkpoints")}
        return large_model.check(names, not given.without_cudnn, **sizes)
    if part == "divided":
        from conformance.accelerators import divided_attention

        return divided_attention.check()
    if part == "ops":
        from conformance.accelerators import ops

        return ops.check(names)
    from conformance.accelerators import steps

    return steps.check_attention() if part == "attention" else getattr(steps, f"check_{part}")(names)


if __name__ == "__main__":
    sys.exit(main())
