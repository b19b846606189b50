"""What the launcher and `spawn` share: ranks that end with their parent, and finding the rank that failed first."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def die_with_parent(parent: int) -> None:
    """A parent that is killed cannot stop its ranks."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:  # It died while this process was starting.
            os.kill(os.getpid(), signal.SIGKILL)


def culprit(statuses: Sequence[int | None], reports: Sequence[Path]) -> int:
    """The index of the rank whose failure caused the others'. The order in which they were seen to end cannot tell.

    A rank that vanishes makes the others raise, and XLA aborts those that outlive rank 0.
    """

    def lateness(index: int) -> tuple[int, int]:
        if reports[index].exists():
            return 1, reports[index].stat().st_mtime_ns
        return 3 if not statuses[index] else 2 if statuses[index] == -signal.SIGABRT else 0, 0

    return min(range(len(statuses)), key=lateness)
