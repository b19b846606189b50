"""Each op's kernels and their gradients, as the conformance samples in float32 give them."""

from __future__ import annotations

import collections
import contextlib
import io
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from clorch._runtime.execute import cold, policy
from clorch._runtime.execute.earning import COLD
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.program import Program, single
from conformance import cli
from conformance.accelerators.inspection import Findings, inspect

_EXPECTED = Path(__file__).with_name("expected.toml")
_SAMPLING = (
    "--suite op_db --device cuda --executor cold --dtypes float32 --checks values,gradients --samples 3 --jobs 0"
)
# A sample is tiny, so its kernel should need little besides cuBLAS's workspace.
_MOST_TEMPORARY_BYTES = 80 << 20


def _name(kernel: Kernel) -> str:
    return f"{_name(kernel.statics['of'])}.backward" if kernel.op == "pullback" else kernel.op


def _kernels(names: Sequence[str]) -> dict[str, Kernel]:
    """The largest for each name. The samples run on the host, which compiles least."""
    found: dict[str, Kernel] = {}
    run = cold.run

    def noted(program: Program, *others: Any, **options: Any) -> None:
        for kernel in (step[0] for step in program.steps if step[0].device is not CPU):
            found[_name(kernel)] = max(found.get(_name(kernel), kernel), kernel, key=lambda each: each.elements)
        options["on_host"] = True
        run(program, *others, **options)

    with (
        mock.patch.object(cold, "run", noted),
        mock.patch.object(policy, "course_of", lambda *given: COLD),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        cli.main([*names, *_SAMPLING.split(), "--present", "--fresh"])
    return found


def _inspected(kernel: Kernel) -> Findings:
    try:
        return inspect(single(kernel))
    except Exception as error:
        return Findings([f"{type(error).__name__}: {str(error).splitlines()[0]}"], collections.Counter())


def check(names: Sequence[str]) -> list[str]:
    """Prints totals, and returns what was not expected."""
    tables = tomllib.loads(_EXPECTED.read_text())["expected"]
    expected = {(op, table["fault"]) for table in tables for op in table["ops"]}
    found = {name: _inspected(kernel) for name, kernel in sorted(_kernels(names).items())}
    faults = {(name, fault) for name, own in found.items() for fault in own.faults}
    faults |= {(name, "memory") for name, own in found.items() if (own.temporary_bytes or 0) > _MOST_TEMPORARY_BYTES}
    compiled = sum(own.temporary_bytes is not None for own in found.values())
    refused = ", ".join(name for name, own in found.items() if own.is_refused_on_tpu) or "none"
    print(f"{len(found)} kernels: {compiled} compiled, and the others lowered. Refused by name on a TPU: {refused}")
    stale = [
        f"{op}: {fault} is listed in {_EXPECTED.name}, but is gone" for op, fault in expected - faults if op in found
    ]
    return sorted([f"{op}: {fault}" for op, fault in faults - expected] + stale)
