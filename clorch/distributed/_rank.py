"""What the launcher runs in each process: `python -m clorch`, which also reports a failure to the launcher."""

from __future__ import annotations

import sys
import traceback
from pathlib import Path

from clorch._tools.launcher import command
from clorch.distributed import _job, _supervision


def main(launcher: int, report: str, arguments: list[str]) -> None:
    _supervision.die_with_parent(launcher)

    def write_report(kind: type[BaseException], error: BaseException, trace: object) -> None:
        Path(report).write_text("".join(traceback.format_exception(error)), errors="backslashreplace")

    sys.excepthook = write_report
    try:
        command.main(arguments)
    except SystemExit as request:
        _job.leave_for(request)
        raise
    _job.leave()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
