"""Which samples of an entry to run, and where."""

from __future__ import annotations

import random
from dataclasses import dataclass, replace

from conformance.records import ANY_DTYPE, BAD_INPUTS, DTYPES, Entry
from conformance.suites import CHECKS, SUITES, Suite

EXECUTORS = ("cold", "hot")
# Hot, with each of an accelerator's kernels in its form for sizes that change. It runs only when named.
PADDED = "padded"
# Cold, with every op passed through a dispatch mode. It runs only when named.
DISPATCHED = "dispatched"
DEVICES = ("cpu", "cuda")

_COMPILED_WHEN_QUICK = 1 / 6


@dataclass(frozen=True)
class Options:
    checks: tuple[str, ...] = CHECKS
    dtypes: tuple[str, ...] = DTYPES
    executors: tuple[str, ...] = EXECUTORS
    devices: tuple[str, ...] = ("cpu",)
    samples: int | None = None
    only_sample: int | None = None
    seed: int = 0
    quick: bool = False
    hot_samples: int | None = None

    def within(self, suite: Suite) -> Options:
        """What these options come to in one suite."""
        own = replace(self, checks=tuple(check for check in suite.checks if check in self.checks))
        return replace(own, executors=("cold",), devices=("cpu",), quick=False) if suite.instant else own


@dataclass(frozen=True)
class Batch:
    """Trials that are all recorded before any is read."""

    dtype: str
    executor: str
    device: str
    probes: tuple[str, ...]
    samples: int | None


def batches(entry: Entry, options: Options) -> list[Batch]:
    suite = SUITES[entry.suite]
    options = options.within(suite)
    dtypes = [dtype for dtype in entry.dtypes if dtype in (*options.dtypes, ANY_DTYPE)]
    if options.quick and len(dtypes) > 2:
        dtypes.sort(key=lambda dtype: dtype != "float64")
        dtypes = [dtypes[0], random.Random(f"{options.seed} {entry.name}").choice(dtypes[1:])]
    if options.quick:
        dtypes = dtypes[: suite.quick_dtypes]
    # Compiling takes most of the time, so a quick run compiles a seeded part of the entries.
    is_passed_over = (
        options.quick and random.Random(f"{options.seed} hot {entry.name}").random() >= _COMPILED_WHEN_QUICK
    )
    executors = [executor for executor in options.executors if executor == "cold" or not is_passed_over]
    planned = []
    for dtype in [*dtypes, BAD_INPUTS] if "errors" in entry.checks else dtypes:
        for device in options.devices:
            for executor in [each for each in executors if each != PADDED or device != "cpu"]:
                probes = [name for name in suite.probes if _applies(suite, name, dtype, device, options)]
                samples = options.samples if options.only_sample is None else options.only_sample + 1
                if options.quick:
                    compiles = executor == "hot" or device != "cpu"
                    probes, samples = _quick_slice(suite, probes, dtype, dtype in dtypes[:1], compiles=compiles)
                    samples = options.samples or samples
                if executor != "cold" and options.hot_samples and options.only_sample is None:
                    samples = options.hot_samples
                if probes:
                    planned.append(Batch(dtype, executor, device, tuple(probes), samples))
    return planned


def _applies(suite: Suite, probe: str, dtype: str, device: str, options: Options) -> bool:
    if (probe == "bad input") != (dtype == BAD_INPUTS) or (probe == "draws" and device == "cpu"):
        return False
    return any(check in options.checks for check in suite.probes[probe].checks)


def _quick_slice(suite: Suite, probes: list[str], dtype: str, first: bool, *, compiles: bool) -> tuple[list[str], int]:
    if compiles:
        return [probe for probe in probes if first and probe in suite.compiled_when_quick], 1
    if dtype != "float64":  # Narrow second derivatives are mostly rounding, which changes with the processor.
        probes = [probe for probe in probes if probe != "second derivatives"]
    return probes, 8 if dtype == BAD_INPUTS else suite.quick_samples if first else 1
