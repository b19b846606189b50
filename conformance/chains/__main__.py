"""`python -m conformance.chains` compares random chains of ops with PyTorch, and exits with 1 if any differs."""

from __future__ import annotations

import argparse
import sys
import warnings

from conformance.chains.drawing import drawn
from conformance.chains.judging import WAYS, Expectation


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m conformance.chains", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first chain")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "clorch has spent most of its time")
    failed = decided = elements = 0
    for seed in range(args.first, args.first + args.count):
        expectation = Expectation(drawn(seed))
        failures = [failure for way in args.ways if (failure := expectation.failure(way))]
        if failures:
            print(failures[0], *(f"  and {failure.partition(',')[0]}" for failure in failures[1:]), sep="\n")
        failed += bool(failures)
        decided, elements = decided + expectation.is_decided.mean(), elements + 1
    print(
        f"{args.count - failed} of {args.count} chains agree. {decided / max(elements, 1):.1%} of a result is compared"
    )
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
