"""Work in another thread, whose failure is never lost."""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401  It must register its own exit function before this module does.
import os
import sys
import threading
import traceback
from collections.abc import Callable

# These versions start no thread once the script has ended, so Orbax could not finish a save that is under way.
_LOSES_WORK_AT_EXIT = (3, 12) <= sys.version_info < (3, 12, 3)

_unreported: set[Job] = set()


class Job:
    def __init__(self, work: Callable[[], None]) -> None:
        self.error: BaseException | None = None
        self.finished = threading.Event()
        if _LOSES_WORK_AT_EXIT:
            self._run(work)
        else:
            threading.Thread(target=self._run, args=(work,), name="clorch.checkpoint").start()
        _unreported.add(self)

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            self.error = error
        finally:
            self.finished.set()

    def wait(self) -> None:
        """The first call after a failure raises it."""
        if self in _unreported:
            self.finished.wait()
            _unreported.discard(self)
            error, self.error = self.error, None
            if error is not None:
                raise error


def _finish_all() -> None:
    for job in list(_unreported):
        try:
            job.wait()
        except Exception:
            traceback.print_exc()


# By the time that `atexit` runs its functions, the thread pools that Orbax needs refuse new work.
threading._register_atexit(_finish_all)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unreported.clear)
