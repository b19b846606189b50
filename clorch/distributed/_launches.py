"""A process's collectives run on one thread, in the order of their calls, while the caller goes on or waits."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from clorch.distributed import _job
from clorch.distributed._errors import DistBackendError
from clorch.distributed._wires import RankLost

_T = TypeVar("_T")

# The errors that no caller has been told of. The next collective raises them.
_unreported: list[Exception] = []


class Launch(Generic[_T]):
    """A call of `function` for `purpose`, which `ranks` must all reach within `seconds` of a wait.

    If the launch that it comes `after` has failed, it fails likewise.
    """

    def __init__(
        self,
        function: Callable[[], _T],
        purpose: str,
        ranks: Sequence[int],
        seconds: float,
        after: Launch[Any] | None = None,
    ) -> None:
        self._purpose, self._ranks, self._seconds = purpose, ranks, seconds
        self._error: Exception | None = None
        self._running = threading.Lock()
        self._running.acquire()
        _queue_in(os.getpid()).put(functools.partial(self._run, function, after))

    def _run(self, function: Callable[[], _T], after: Launch[Any] | None) -> None:
        try:
            if after is not None and after._error is not None:
                raise after._error
            _require_no_fault(self._purpose)
            self._result = function()
        except DistBackendError as error:
            self._error = error
        except Exception as error:
            cause = error if isinstance(error, RankLost) else f"another rank may have died: {error}"
            self._error = DistBackendError(f"{self._purpose} failed: {cause}")
            _job.fail(str(self._error))
        if self._error is not None and (after is None or after._error is None):
            _unreported.append(self._error)
        self._running.release()

    def has_ended(self) -> bool:
        return not self._running.locked()

    def wait(self, seconds: float | None = None) -> _T:
        """Unlike a wait inside XLA, this also ends at Ctrl-C."""
        seconds = seconds or self._seconds
        try:
            has_ended = self._running.acquire(timeout=min(seconds, threading.TIMEOUT_MAX))
        except BaseException:
            _job.fail(f"{self._purpose} was interrupted")
            raise
        if not has_ended:
            absent = f"ranks {_job.wires.awaited}" if _job.wires.awaited else f"some of ranks {[*self._ranks]}"
            late = f"{self._purpose} timed out after {seconds:g} s, waiting for {absent}"
            _job.fail(late)
            raise DistBackendError(late)
        self._running.release()
        if self._error is not None:
            with contextlib.suppress(ValueError):
                _unreported.remove(self._error)
            raise self._error
        return self._result


def require_sound(purpose: str) -> None:
    """Raise what went wrong with an earlier collective, if that rules out this one or nobody has been told."""
    if _unreported and not _job.fault:
        raise _unreported.pop(0)
    _require_no_fault(purpose)


def _require_no_fault(purpose: str) -> None:
    if _job.fault:
        raise DistBackendError(f"{purpose} cannot run, because earlier {_job.fault}")


@functools.cache
def _queue_in(pid: int) -> queue.SimpleQueue[Any]:
    """The queue of a thread that, unlike an executor's, is not waited for at exit."""
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            calls.get()()

    threading.Thread(target=serve, name="clorch.distributed", daemon=True).start()
    return calls
