"""Work in another thread, whose failure is never lost."""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401  It must register its own exit function before this module does.
import os
import sys
import threading
from collections.abc import Callable

from clorch._runtime.system.exiting import at_exit

# These versions start no thread once the script has ended, so Orbax could not finish a save that is under way.
_LOSES_WORK_AT_EXIT = (3, 12) <= sys.version_info < (3, 12, 3)

_unreported: set[Job] = set()


class Job:
    def __init__(self, work: Callable[[], None], purpose: str) -> None:
        self.error: BaseException | None = None
        self.finished, self.purpose = threading.Event(), purpose
        if not threading.main_thread().is_alive():  # The last check at exit may be over.
            work()
            return
        if _LOSES_WORK_AT_EXIT:
            self._run(work)
        else:
            threading.Thread(target=self._run, args=(work,), name="clorch.checkpoint").start()
        _unreported.add(self)

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            error.add_note(f"This happened in the background, while {self.purpose}")
            self.error = error
        finally:
            self.finished.set()

    def forget(self) -> None:
        """For a caller that learns the outcome in another way."""
        _unreported.discard(self)

    def wait(self) -> None:
        """The first call after a failure raises it."""
        if self in _unreported:
            self.finished.wait()
            _unreported.discard(self)
            error, self.error = self.error, None
            if error is not None:
                raise error


@at_exit
def _finish_all() -> None:
    errors = []
    for job in list(_unreported):
        try:
            job.wait()
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0] if len(errors) == 1 else ExceptionGroup("Several saves in the background failed", errors)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unreported.clear)
