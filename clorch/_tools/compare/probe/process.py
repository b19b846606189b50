"""Runs the script under a watcher, as `python` would run it."""

from __future__ import annotations

import importlib
import json
import multiprocessing
import os
import runpy
import signal
import sys
import threading
from typing import NoReturn

from clorch._tools.compare.probe.recorder import Recorder
from clorch._tools.compare.probe.watching import Job, Timer


def main(request: str) -> None:
    given, torch = json.loads(request), importlib.import_module("torch")
    job = Job(**given["job"])
    with open(given["log"], "w") as log:
        watcher = (Timer if job.is_timed else Recorder)(torch, job, log, _stop)
        watcher.tell(package=torch.__name__, version=str(torch.__version__))
        with watcher.watching():
            _run(given["program"], given["is_module"])


def _run(program: list[str], is_module: bool) -> None:
    sys.argv[:] = program
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(program[0]))
    try:
        if is_module:
            runpy.run_module(program[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(program[0], run_name="__main__")
    except SystemExit as request:
        if request.code not in (None, 0):
            raise


def _stop() -> NoReturn:
    """An exception could be caught, or make the script save a model that has hardly been trained."""
    if hasattr(signal, "SIGCHLD") and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # PyTorch's DataLoader reports a worker's end as an error.
    for child in multiprocessing.active_children():
        child.terminate()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
