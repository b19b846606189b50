"""The suites. docs/conformance.md says how to add one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from conformance import distributions_probes, module_probes, name_probes, op_probes, optim_probes, scheduler_probes
from conformance.records import DTYPES, Entry, Recording, Trial
from conformance.trials import Probe


@dataclass(frozen=True)
class Suite:
    name: str  # Also the module here that has `entries()` and `record(name, dtype, seed, count)`.
    title: str
    probes: dict[str, Probe]
    sources: tuple[str, ...]  # Its other modules. A change to any of them makes its recordings stale.
    headline: tuple[str, ...] = ()  # The checks that are also counted together.
    headline_dtypes: tuple[str, ...] = DTYPES  # The others have only totals of their own.
    compiled_when_quick: tuple[str, ...] = ()  # The probes that `--quick` runs hot and on a GPU.
    quick_samples: int = 3
    quick_dtypes: int = 2
    instant: bool = False  # Nothing in it is worth compiling or leaving out, so all of it runs cold on the CPU.
    group: Callable[[Entry], str] | None = None  # Entries with the same label have a total of their own.

    @property
    def checks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(check for probe in self.probes.values() for check in probe.checks))


_ALL = (
    Suite(
        "op_db",
        "Ops",
        op_probes.PROBES,
        sources=("op_probes", "gauges"),
        headline=("values", "gradients"),
        compiled_when_quick=("forward", "draws", "gradients"),
    ),
    Suite(
        "sparse_db",
        "Ops on sparse tensors",
        op_probes.SPARSE_PROBES,
        sources=("op_probes", "op_db"),
        headline=("values", "gradients"),
        quick_samples=2,
        quick_dtypes=1,
    ),
    Suite(
        "module_db",
        "Layers",
        module_probes.PROBES,
        sources=("module_probes",),
        headline=("outputs", "gradients", "initial", "modes"),
        headline_dtypes=("float32", "float64"),
        quick_samples=1,
        quick_dtypes=1,
        compiled_when_quick=("training",),
    ),
    Suite(
        "optim_db",
        "Optimizers",
        optim_probes.PROBES,
        sources=("optim_probes",),
        headline=("parameters", "state", "param_groups", "resume"),
        quick_samples=1,
        quick_dtypes=1,
    ),
    Suite(
        "schedulers",
        "Learning-rate schedulers",
        scheduler_probes.PROBES,
        sources=("scheduler_probes",),
        instant=True,
    ),
    Suite(
        "distributions",
        "Distributions",
        distributions_probes.PROBES,
        sources=("distributions_probes", "distributions_cases"),
        headline=("values", "gradients"),
        quick_samples=2,
    ),
    Suite(
        "names",
        "Public names",
        name_probes.PROBES,
        sources=("name_probes",),
        instant=True,
        group=name_probes.namespace_of,
    ),
)
SUITES = {suite.name: suite for suite in _ALL}
CHECKS = tuple(dict.fromkeys(check for suite in _ALL for check in suite.checks))


def probe_of(recording: Recording, trial: Trial) -> Probe:
    return SUITES[recording.suite].probes[trial.probe]
