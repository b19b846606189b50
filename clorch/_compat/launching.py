"""The two halves of `torchrun`, for launchers that fill in its arguments themselves."""

from __future__ import annotations

import argparse
import importlib

_run = importlib.import_module("clorch.distributed.run")


def get_args_parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = _run._parser("run", _run.__doc__)
    # Callers copy only the arguments that the parser knows. These must reach `run`, to be refused there.
    for flag in ("--no-python", "--run-path"):
        parser.add_argument(flag, action="store_true", help=argparse.SUPPRESS)
    return parser


def run(args: argparse.Namespace) -> None:
    """The values may be text or numbers, so they are parsed again."""
    flags = []
    for action in get_args_parser()._actions:
        value = getattr(args, action.dest, None)
        if action.option_strings and value is not None and value is not False and value != "":
            text = ":".join(str(part) for part in value if part) if isinstance(value, tuple) else value
            flags.append(action.option_strings[-1] + ("" if action.nargs == 0 else f"={text}"))
    _run.main([*flags, args.training_script, *args.training_script_args])
