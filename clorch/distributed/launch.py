"""The older launcher: `clorch.distributed.run`, but the script also gets `--local-rank=N` as its first argument."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from clorch._core.support.missing import missing_names
from clorch.distributed import run
from clorch.distributed.launcher import _flags

__all__ = ["main"]


def main(args: Sequence[str] | None = None) -> None:
    message = "This launcher is deprecated. Use clorch.distributed.run, and read LOCAL_RANK from the environment"
    warnings.warn(message, FutureWarning, stacklevel=2)
    parser = _flags.make_parser("launch", __doc__)
    parser.add_argument("--use-env", "--use_env", action="store_true", help="give the rank only as LOCAL_RANK")
    run._main(parser, args)


__getattr__ = missing_names(__name__)

if __name__ == "__main__":
    main()
