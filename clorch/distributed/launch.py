"""The older launcher: `clorch.distributed.run`, but the script also gets `--local-rank=N` as its first argument."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from clorch._core.support.missing import missing_names
from clorch.distributed import run

__all__ = ["main"]


def main(args: Sequence[str] | None = None) -> None:
    message = "This launcher is deprecated. Use clorch.distributed.run, and read LOCAL_RANK from the environment"
    warnings.warn(message, FutureWarning, stacklevel=2)
    parser = run._parser("launch", __doc__)
    parser.add_argument("--use-env", "--use_env", action="store_true", help="give the rank only as LOCAL_RANK")
    parser.set_defaults(use_env=False)
    run._run(run._options(parser, args))


__getattr__ = missing_names(__name__)

if __name__ == "__main__":
    main()
