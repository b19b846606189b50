"""Whole steps: the benchmarks' training loops and attention at full size, recorded but never computed."""

from __future__ import annotations

import collections
import contextlib
import functools
import io
import json
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np

import clorch
from benchmarks.running import GPU_TRAINING, IRREGULAR, TRAINING, WORKLOADS, print_heading, print_row
from clorch._runtime.execute import hot
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.program import Program
from clorch._tools.launcher import aliases
from conformance.accelerators.inspection import Findings, inspect, with_cudnn

_STEPS, _MEGABYTE = 40, 1e6
# These take a turn for each block of queries or for each token.
_WITH_LOOPS = ("lstm", "gpt2", "gpt-long")
_ATTENTION_SHAPE, _MOST_ATTENTION_BYTES = (8, 16, 4096, 64), 2 << 30


class _Dry:
    """Takes an executable's place. Its results are zeros that hold no memory."""

    def __init__(self, program: Program, launched: list[Program]) -> None:
        self.program, self.launched = program, launched

    @functools.cached_property
    def results(self) -> list[Any]:
        return [np.broadcast_to(np.zeros((), spec.dtype._numpy), spec.shape) for spec in self.program.output_specs()]

    def launch(self, inputs: Any, scalars: Any, delivered: list[Any], may_donate: bool = True) -> None:
        self.launched.append(self.program)
        delivered.append([_Unread(result) for result in self.results])


class _Unread:
    """Unlike a NumPy array, it counts as being on the device."""

    def __init__(self, zeros: Any) -> None:
        self.zeros, self.shape = zeros, zeros.shape

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.zeros


@contextlib.contextmanager
def _noting_launches(computes: bool) -> Iterator[list[Program]]:
    launched: list[Program] = []
    prepare, dry = hot.prepare, functools.cache(lambda program: _Dry(program, launched))

    def prepared(program: Program, placement: Any = None) -> Any:
        if program.steps[0][0].device is not CPU and not computes:
            return dry(program)
        launched.extend([program] * (program.steps[0][0].device is not CPU))
        return prepare(program, placement)

    clorch.kernel_cache.clear()
    with mock.patch.object(hot, "prepare", prepared):
        yield launched
        clorch.synchronize()


def _run(script: str, *arguments: str) -> dict[str, Any]:
    aliases.install()
    printed = io.StringIO()
    with (
        mock.patch.multiple(sys, argv=[script, *arguments], path=[str(WORKLOADS), *sys.path]),
        contextlib.redirect_stdout(printed),
    ):
        runpy.run_path(str(WORKLOADS / script), run_name="__main__")
    clorch.set_default_device("cpu")
    report: dict[str, Any] = json.loads(printed.getvalue().splitlines()[-1])
    return report


def _last_step(launched: list[Program]) -> list[Program]:
    """The shortest stretch with which the launches end five times over."""
    return next(
        launched[-count:] for count in range(1, len(launched)) if launched[-5 * count :] == launched[-count:] * 5
    )


def _faults(name: str, found: Sequence[Findings], allowed: Sequence[str] = ()) -> list[str]:
    return sorted({f"{name}: {fault}" for own in found for fault in own.faults if fault not in allowed})


def _temporary(found: Sequence[Findings]) -> str:
    known = [own.temporary_bytes for own in found if own.temporary_bytes is not None]
    return f"{max(known) / _MEGABYTE:,.0f} MB" if len(known) == len(found) else "needs a card"


def check_training(names: Sequence[str]) -> list[str]:
    faults = []
    print_heading(["Workload", "Host time", "With `clorch.jit`", "Launches", "Programs in all", "Donated", "Temporary"])
    for name in [name for name in (*TRAINING, *GPU_TRAINING) if name in names or not names]:
        with _noting_launches(computes=False):
            captured = _run("train.py", name, f"--steps={_STEPS}", "--jit")
        with _noting_launches(computes=False) as launched:
            report = _run("train.py", name, f"--steps={_STEPS}")
        step = _last_step(launched)
        found = [inspect(program) for program in dict.fromkeys(step)]
        donated = sum(program.inputs[place].nbytes for program in step for place in program.donated)
        times = [f"{each['step_ms']:.2f} ms" for each in (report, captured)]
        print_row(name, *times, len(step), len(set(launched)), f"{donated / _MEGABYTE:,.1f} MB", _temporary(found))
        faults += _faults(name, found, ["loop"] * (name in _WITH_LOOPS))
    return faults


def check_irregular(names: Sequence[str], most_programs: int = 40) -> list[str]:
    """Their shapes depend on their values, so these are computed."""
    faults = []
    print_heading(["Workload", "Programs", "Launched on the device", "Temporary"])
    for name in [name for name in IRREGULAR if name != "loader" and (name in names or not names)]:
        with _noting_launches(computes=True) as launched:
            _run("irregular.py", name)
        found, stats = [inspect(program) for program in dict.fromkeys(launched)], clorch.kernel_cache.stats()
        print_row(name, stats.misses, stats.hits + stats.misses, _temporary(found) if found else "")
        faults += _faults(name, found) + [f"{name}: {stats.misses} programs"] * (stats.misses > most_programs)
    return faults


def _attention(shape: Sequence[int], keys: int | None = None, **options: Any) -> Program:
    """A forward and a backward pass."""
    shapes = [shape, *[(*shape[:2], keys or shape[2], shape[3])] * 2]
    with _noting_launches(computes=False) as launched:
        states = [clorch.empty(each, dtype=clorch.bfloat16, device="cuda", requires_grad=True) for each in shapes]
        given: dict[str, Any] = {name: each() if callable(each) else each for name, each in options.items()}
        clorch.synchronize()
        clorch.nn.functional.scaled_dot_product_attention(*states, **given).sum().backward()
    return launched[-1]


def check_attention() -> list[str]:
    batch, heads, length, width = shape = _ATTENTION_SHAPE
    padding = functools.partial(clorch.ones, batch, 1, 1, length, dtype=clorch.bool, device="cuda")
    cases: dict[str, Callable[[], Program]] = {
        "causal": lambda: _attention(shape, is_causal=True),
        "a mask of keys": lambda: _attention(shape, attn_mask=padding),
        "an odd length": lambda: _attention((batch, heads, length - 1, width), length, attn_mask=padding),
        "a short query": lambda: _attention((batch, heads, 100, width), length),
        "heads of 256": lambda: _attention((batch, heads // 4, length, 256)),
        "dropout": lambda: _attention(shape, dropout_p=0.1),
    }
    faults = []
    print_heading(["Attention", "cuDNN's calls, forward and back", "Temporary, in blocks"])
    for name, record in cases.items():
        with mock.patch("clorch._runtime.execute.policy.is_worth_overlapping", lambda steps: False):
            program = record()
        with with_cudnn():
            calls = collections.Counter(
                "Backward" in call for call in inspect(program, for_tpu=False).calls.elements() if "cudnn" in call
            )
        found = inspect(program)
        print_row(name, f"{calls[False]}, {calls[True]}", _temporary([found]))
        faults += _faults(name, [found], ["loop"])
        faults += [f"{name}: cuDNN's calls"] * ([calls[False], calls[True]] != [name != "dropout"] * 2)
        faults += [f"{name}: memory"] * ((found.temporary_bytes or 0) > _MOST_ATTENTION_BYTES)
    return faults
