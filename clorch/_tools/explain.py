"""`clorch.explain()`: which lines made pending work run, what was compiled there, and why."""

from __future__ import annotations

import dataclasses
import linecache

from clorch._runtime.execute.policy import Cut
from clorch._runtime.observe import history

_CAUSES = {
    Cut.READ: "a value was needed",
    Cut.STEP: "a training step ended",
    Cut.BOUND: "too much work was pending",
    Cut.OVERLAP: "a forward pass was launched early",
    Cut.ORPHANED: "a thread had ended with work pending",
    Cut.CAPTURED: "a captured function ran",
}
SHOWN_SITES = 20


@dataclasses.dataclass(frozen=True)
class Site:
    """One line at which pending work was run."""

    file: str
    line: int
    cause: str
    cuts: int
    """How many times work was run here."""
    ops: int
    """The ops in all those runs."""
    compiled_runs: int
    programs: int
    """How many programs were compiled here, or loaded from the disk cache."""
    compile_seconds: float
    """The time that those took, tracing included."""
    run_seconds: float
    """The time that this line spent running ops or launching programs. A program goes on in the background."""
    reasons: dict[str, int]
    """Why new programs were needed, and how many for each reason."""

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        lines = [
            f"{self.file}:{self.line}  {source}".rstrip(),
            f"  {self.cause}: {self.cuts} times, {self.ops / self.cuts:.0f} ops each, {self.compiled_runs} compiled. "
            f"{self.run_seconds:.3f} s running, {self.compile_seconds:.3f} s compiling",
        ]
        return "\n".join(lines + [f"  {count} compiled for: {reason}" for reason, count in self.reasons.items()])


@dataclasses.dataclass(frozen=True)
class Explanation:
    """The lines at which pending work was run. Printing it gives a report."""

    sites: tuple[Site, ...]
    """The dearest first."""

    def __repr__(self) -> str:
        if not self.sites:
            return "No pending work has been run."
        rest = len(self.sites) - SHOWN_SITES
        return "\n".join([*map(str, self.sites[:SHOWN_SITES]), *[f"And {rest} cheaper lines."] * (rest > 0)])


def explain(*, reset: bool = False) -> Explanation:
    """What has happened since the process started, or since the last call with `reset`."""
    sites = [_site(file, line, cut, tally) for (file, line, cut), tally in list(history.tallies.items())]
    if reset:
        history.forget()
    return Explanation(tuple(sorted(sites, key=lambda site: -site.compile_seconds - site.run_seconds)))


def _site(file: str, line: int, cut: Cut, tally: history.Tally) -> Site:
    counts = tally.cuts, tally.ops, tally.compiled_runs, tally.programs
    return Site(file, line, _CAUSES[cut], *counts, tally.compile_seconds, tally.run_seconds, dict(tally.reasons))
