"""This process's saves in the background. A failure that the script never asks about fails the process at its exit."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from clorch._checkpointing.background import Job
from clorch._runtime.observe import callsite
from clorch._runtime.system.exiting import at_exit
from clorch.distributed.checkpoint.metadata import Metadata

_unsettled: list[Saving] = []
_failed: list[Saving] = []


class Saving(Future[Metadata]):
    def __init__(self, folder: Path, work: Callable[[], Metadata]) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()  # The other ranks count on it, so it cannot be cancelled.
        self._folder, self._is_known = folder.resolve(), False
        self._job = Job(lambda: self._run(work), f"saving to {folder}")
        _unsettled.append(self)

    def _run(self, work: Callable[[], Metadata]) -> None:
        try:
            outcome = work()
        except BaseException as error:
            self.set_exception(error)
        else:
            self.set_result(outcome)

    def result(self, timeout: float | None = None) -> Metadata:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self._is_known = True
        return error

    def _unknown_error(self) -> BaseException | None:
        error = super().exception()
        return None if self._is_known else error


def wait_for(folder: Path | None) -> None:
    """Wait for the saves to `folder`, or for all. Warns of those that failed unnoticed."""
    for saving in list(_unsettled):
        if folder is None or saving.done() or saving._folder == folder.resolve():
            _unsettled.remove(saving)
            if (error := saving._unknown_error()) is not None:
                _failed.append(saving)
                if folder is not None:
                    callsite.warn(f"An earlier async_save to {saving._folder} failed: {error}")
            saving._job.forget()


@at_exit
def _raise_unknown() -> None:
    wait_for(None)
    for saving in _failed:
        if (error := saving._unknown_error()) is not None:
            raise error


def _forget() -> None:
    _unsettled.clear()
    _failed.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
