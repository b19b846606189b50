"""`python -m conformance.upstream FOLDER`."""

from __future__ import annotations

import argparse
import collections
import dataclasses
import json
import re
import sys
from pathlib import Path

from conformance.upstream import judging, running
from conformance.upstream.judging import SET_APART, Verdict

FILES = (
    *("test_autograd.py", "test_torch.py", "test_serialization.py", "test_nn.py", "test_indexing.py"),
    *("test_view_ops.py", "test_type_promotion.py", "optim/test_lrscheduler.py"),
    *("distributions/test_distributions.py", "test_dataloader.py"),
)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m conformance.upstream", description="Run PyTorch's own tests.")
    parser.add_argument("folder", type=Path, help="the `test` folder of PyTorch's source")
    parser.add_argument("files", nargs="*", default=FILES, help="relative to the folder (default: ten core files)")
    parser.add_argument("-k", dest="pattern", default="", help="only tests whose Class.name matches this regex")
    parser.add_argument("--executor", choices=("cold", "hot"), default="cold")
    parser.add_argument("--limit", type=float, default=300, help="the seconds that one test may take")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every verdict, with its reason")
    parser.add_argument("-v", dest="verbose", action="count", default=0, help="tracebacks; twice, every verdict too")
    arguments = parser.parse_args()
    for name in arguments.files:
        if not (arguments.folder / name).is_file():
            parser.error(f"{arguments.folder} has no {name}")
    return arguments


def _judge(file: Path, arguments: argparse.Namespace) -> dict[str, Verdict]:
    theirs = running.under_pytorch(file, arguments.limit)
    chosen = [name for name, each in theirs.items() if each.status == "passed" and re.search(arguments.pattern, name)]
    ours = running.run(file, arguments.executor, chosen, arguments.limit) if chosen else {}
    known, verdicts = judging.listings(file, arguments.executor), {}
    for name, outcome in ours.items():
        verdict = verdicts[name] = judging.verdict(name, outcome, known)
        if not verdict.is_expected or arguments.verbose > 1:
            print(f"{file.stem} {name} ({verdict.kind}, {outcome.seconds:g} s): {verdict.reason[:300]}", flush=True)
        if arguments.verbose and verdict.kind != "passed" and (not verdict.is_expected or arguments.verbose > 1):
            print(outcome.detail, flush=True)
    return verdicts


def _row(name: str, verdicts: list[Verdict]) -> str:
    counts = collections.Counter(verdict.kind for verdict in verdicts)
    counted = len(verdicts) - sum(counts[kind] for kind in SET_APART)
    share = f"{counts['passed'] / counted:.1%}" if counted else ""
    cells = [
        name,
        len(verdicts),
        *(counts[kind] for kind in SET_APART),
        counts["passed"],
        counted - counts["passed"],
        share,
    ]
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> int:
    arguments = _arguments()
    by_file = {Path(name).stem: _judge((arguments.folder / name).resolve(), arguments) for name in arguments.files}
    if arguments.json:
        arguments.json.write_text(json.dumps(by_file, default=dataclasses.asdict, indent=1), "utf-8")
    everything = [verdict for verdicts in by_file.values() for verdict in verdicts.values()]
    print("| File | Pass under PyTorch | Wording | Private names | Pass | Fail | Share |\n| --- |" + " ---: |" * 6)
    for name, verdicts in by_file.items():
        print(_row(name, list(verdicts.values())))
    print(_row("All", everything))
    return int(not everything or not all(verdict.is_expected for verdict in everything))


if __name__ == "__main__":
    sys.exit(main())
