"""Checks that run as the process exits, and can fail it. Python ignores what its own exit handlers raise."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys
import threading
from collections.abc import Callable


def at_exit(check: Callable[[], object]) -> Callable[[], object]:
    """Run `check` at exit, in a multiprocessing child too. If it raises, print the error and exit with status 1.

    It runs when the main thread ends, while thread pools still take work. Unless it failed, it runs again after the
    other threads have ended. The rest of the exit goes on as usual.
    """
    has_failed = False

    def run() -> None:
        nonlocal has_failed
        try:
            if not has_failed:
                check()
        except BaseException as error:
            has_failed = True
            _fail_at_the_very_end()
            sys.excepthook(type(error), error, error.__traceback__)

    # A forked child runs only the functions of `threading`, which takes no more once it has begun to run them.
    with contextlib.suppress(RuntimeError):
        threading._register_atexit(run)  # type: ignore[attr-defined]
    atexit.register(run)
    return check


def _fail_at_the_very_end() -> None:
    """Python has chosen the status by now, and has yet to run exit handlers and flush files."""
    leave = os._exit
    os._exit = lambda status: leave(status or 1)  # This is how multiprocessing ends a forked child.
    if os.name == "posix":
        # A second call of C's `exit`, from one of its handlers, runs the remaining ones and replaces the status.
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc.exit, ctypes.c_void_p(1), None)
