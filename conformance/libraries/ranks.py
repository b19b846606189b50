"""Runs the training libraries' distributed strategies on two ranks of clorch, against one process of PyTorch."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from typing import Any

from conformance.libraries import judging

_FULL, _SHARDED = "FULL_STATE_DICT", "SHARDED_STATE_DICT"
_LIGHTNING = ["ddp", {"state_dict_type": "full"}, {"state_dict_type": "sharded"}]
# For each program in jobs/ranks/, the argument of each run.
RUNS: dict[str, list[Any]] = {
    "trainer": [
        {"version": 1},
        {"version": 1, "state_dict_type": _SHARDED, "activation_checkpointing": True},
        {"version": 2, "cpu_ram_efficient_loading": True},
        {"version": 2, "state_dict_type": _SHARDED, "activation_checkpointing": True},
    ],
    "plugin": [{"fsdp_version": version, "state_dict_type": kind} for version in (1, 2) for kind in (_FULL, _SHARDED)],
    "lightning_trainer": _LIGHTNING,
    "lightning_fabric": _LIGHTNING,
}
# On a GPU, transformers would download compiled kernels.
_VARIABLES = {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1", "USE_HUB_KERNELS": "0"}
_TORCHRUN = ["-m", "clorch.distributed.run", "--standalone", "--nproc-per-node", "2"]


def _on_ranks(name: str, python: str, path: str, argument: Any) -> judging.Run:
    """The libraries want GPUs for FSDP, so it gets simulated ones. Lightning starts its own ranks."""
    starts_ranks = name.startswith("lightning")
    command = [*judging.interpreter(python, clorch=starts_ranks), *([] if starts_ranks else _TORCHRUN), path]
    variables = _VARIABLES | ({} if argument == "ddp" else {"CLORCH_SIMULATED_GPUS": "2"})
    return judging.run_command([*command, argument if argument == "ddp" else json.dumps(argument)], variables)


def verdicts(name: str, reference: str, subject: str) -> Iterator[tuple[Any, str | None]]:
    """Each run's argument, and its fault if it has one."""
    path = str(judging.JOBS / "ranks" / f"{name}.py")
    expected = judging.run_job(path, reference).result
    for argument in RUNS[name]:
        try:
            yield argument, judging.first_difference(_on_ranks(name, subject, path, argument).result, expected)
        except judging.JobError as error:
            yield argument, f"{error}\n{error.output[-3000:]}"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m conformance.libraries.ranks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="JOB", help=f"some of {', '.join(RUNS)} (default: all)")
    parser.add_argument("--reference", required=True, metavar="PYTHON", help="has the libraries and PyTorch")
    parser.add_argument("--subject", default=sys.executable, metavar="PYTHON", help="has the libraries and clorch")
    given, has_failed = parser.parse_args(arguments), False
    if unknown := set(given.names) - RUNS.keys():
        parser.error(f"no job is called {min(unknown)}")
    for name in given.names or RUNS:
        for argument, fault in verdicts(name, given.reference, given.subject):
            print(f"{name} {json.dumps(argument)}: {fault or 'matches'}", flush=True)
            has_failed |= fault is not None
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
