"""What the launcher runs in each process: `python -m clorch`, which also reports a failure to the launcher."""

from __future__ import annotations

import os
import runpy
import signal
import sys

from clorch._tools.launcher import aliases, command
from clorch.distributed import _job
from clorch.distributed.elastic.multiprocessing.errors import get_error_handler


def run_script_path(training_script: str, *training_script_args: str) -> None:
    aliases.install()
    sys.argv = [training_script, *training_script_args]
    runpy.run_path(training_script, run_name="__main__")


def _become(program: list[str]) -> None:
    """In any Python that the program starts, `torch` is clorch."""
    aliases.install()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(program[0], program)
    except OSError as error:
        raise OSError(error.errno, f"--no-python cannot run {program[0]}: {error.strerror}") from None


def main(arguments: list[str]) -> None:
    sys.excepthook = lambda kind, error, trace: get_error_handler().record_exception(error)
    if arguments[0] == "--no-python":
        _become(arguments[1:])
    try:
        command.main(arguments)
    except SystemExit as request:
        _job.leave_for(request)
        raise
    _job.leave()


if __name__ == "__main__":
    main(sys.argv[1:])
