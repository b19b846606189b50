"""The arguments of `clorch compare`, and the order of its runs."""

from __future__ import annotations

import argparse
import dataclasses
import math
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from clorch._tools.compare import judging, report
from clorch._tools.compare.probe.events import LOSS, Event
from clorch._tools.compare.probe.recorder import MOST_CALLS_IN_A_STEP
from clorch._tools.compare.probe.watching import Job
from clorch._tools.compare.runs import CLORCH, PYTORCH, CannotCompare, Run, Script

_DESCRIPTION = """\
Run a script on PyTorch and on clorch from one seed. Report the first module input or output, loss, gradient or
parameter that differs by more than rounding explains, and the speed of both.

A step is one backward pass. The script is started up to six times, one after another, and is stopped when it has done
its steps. It must give the same results each time, so it should not resume from files that it writes."""
_EPILOG = """\
Options go before the script. Everything after it is the script's.

exit status:
  0  no difference
  1  a difference, or the script fails on clorch alone
  2  no comparison: PyTorch is missing, or the script fails on it, is not repeatable or uses no module or gradient"""


def _at_least(kind: Callable[[str], float], least: float, most: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) < most:
            raise argparse.ArgumentTypeError(f"must be at least {least}" + f" and below {most}" * (most < math.inf))
        return value

    return number


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "clorch compare",
        usage="%(prog)s [option ...] (script.py | -m module) [argument ...]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    add("-m", dest="is_module", action="store_true", help="run a module")
    add("--steps", type=_at_least(int, 1), default=10, metavar="N", help="steps to compare (default: 10)")
    add("--timed-steps", type=_at_least(int, 0), default=100, metavar="N", help="steps to time, or 0 (default: 100)")
    add(
        "--seed", type=_at_least(int, 0, 2**32), default=0, metavar="N", help="for torch, NumPy and random (default: 0)"
    )
    halves = "(default: 1e-4; with float16 1e-2, with bfloat16 5e-2)"
    add("--tolerance", type=_at_least(float, 0, 1), metavar="X", help=f"a tensor's relative error {halves}")
    add("--max-size", type=_at_least(float, 0.01), default=128, metavar="MIB", help="of one recording (default: 128)")
    add("--timeout", type=_at_least(float, 0.01), metavar="SECONDS", help="for each run (default: none)")
    add("--python", default=sys.executable, metavar="PATH", help="the interpreter that has PyTorch (default: this one)")
    add("--show-output", action="store_true", help="pass on what the script prints")
    options = parser.parse_args(arguments)
    options.program = options.program[options.program[:1] == ["--"] :]
    if not options.program:
        parser.error("name a script")
    if not options.is_module and not os.path.exists(options.program[0]):
        parser.error(f"there is no file {options.program[0]!r}")
    return options


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    script = Script(options.program, options.is_module, options.python, options.timeout, options.show_output)
    try:
        script.require_pytorch()
        return Comparison(options, script.run).make()
    except CannotCompare as error:
        print(f"clorch compare: {error}", file=sys.stderr)
        return 2


def _say(lines: Iterable[str]) -> None:
    print(*lines, sep="\n", flush=True)


class Comparison:
    def __init__(self, options: argparse.Namespace, start: Callable[[Job], Run]) -> None:
        self._options, self._start = options, start
        self._job = Job(PYTORCH, options.seed, options.steps, int(options.max_size * 2**20))

    def _run(self, doing: str, **changes: Any) -> Run:
        job = dataclasses.replace(self._job, **changes)
        print(f"{doing} {job.library}...", file=sys.stderr, flush=True)
        return self._start(job)

    def _reference(self) -> Run:
        run = self._run("Recording")
        if run.facts.get("package") == "clorch":
            raise CannotCompare(f"`import torch` gives clorch in {self._options.python}. Use --python")
        if run.failure:
            raise CannotCompare(f"the script fails on PyTorch: {run.failure}")
        if not run.events:
            raise CannotCompare(
                "the script called no module and no backward() of `torch` in its main thread, so nothing was recorded"
            )
        return run

    def make(self) -> int:
        """Prints the report, and returns the exit status."""
        theirs, ours = self._reference(), self._run("Recording", library=CLORCH)
        given = self._options.tolerance
        tolerance = judging.default_tolerance(theirs.events) if given is None else given
        drift = judging.Drift(theirs.events, lambda sign: self._run("Nudging", nudge=sign * tolerance / 10))
        outcome = judging.judge(theirs.events, ours.events, tolerance, drift, is_cut=theirs.is_cut or ours.is_cut)
        if outcome.lost_at is not None and outcome.lost_at.event.step == 1:
            raise CannotCompare(
                f"{report.unrepeatable(outcome.lost_at)}\n"
                "Seed each generator that the script makes, and keep it from reading what an earlier run wrote"
            )
        if outcome.difference is not None:
            _say(report.difference(outcome, outcome.difference, tolerance))
        elif outcome.compared:
            _say(report.agreement(outcome, tolerance))
        if any(run.facts.get("is_full") for run in (theirs, ours)):
            _say([f"  The recording reached its limit in step {theirs.events[-1].step}. --max-size raises it."])
        if theirs.facts.get("has_skipped_calls"):
            _say([f"  Of a module's calls in one step, only the first {MOST_CALLS_IN_A_STEP} were compared."])
        if ours.failure:
            _say([f"The script fails on clorch: {ours.failure}"])
            return 1
        status = int(outcome.difference is not None)
        timed = self._timed() if self._options.timed_steps else None
        if timed is not None and timed.failure:
            _say([f"The script fails on clorch in the timed run: {timed.failure}"])
            return 1
        if timed is not None and not status:
            # Reading each tensor kept clorch from compiling a step whole, as it did in the timed run.
            outcome = judging.judge(_losses(theirs), timed.events, tolerance, drift, is_cut=True)
            if outcome.difference is not None:
                _say(["", "With steps left whole, as in the timed run, there is a difference."])
                _say(report.difference(outcome, outcome.difference, tolerance))
                return 1
        return status

    def _timed(self) -> Run | None:
        """Prints the speeds, and returns clorch's run if PyTorch's succeeded."""
        steps = self._options.timed_steps
        theirs, ours = (self._run("Timing", library=name, is_timed=True, steps=steps) for name in (PYTORCH, CLORCH))
        if theirs.failure:
            _say([f"There are no speeds, since the timed run fails on PyTorch: {theirs.failure}"])
        elif "seconds" in theirs.facts and "seconds" in ours.facts:
            _say(["", *report.speeds(theirs.facts, ours.facts)])
        return None if theirs.failure else ours


def _losses(run: Run) -> list[Event]:
    """Those that a timed run keeps."""
    return [event for event in run.events if event.kind == LOSS and math.prod(event.digest.shape) == 1]
