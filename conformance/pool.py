"""Worker processes that outlive a task which crashes or hangs."""

from __future__ import annotations

import faulthandler
import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any


@dataclass(frozen=True)
class Lost:
    """In place of the result of a task whose worker died or was stopped."""

    cause: str


def _serve(function: Callable[[Any], Any], connection: Connection) -> None:
    faulthandler.enable()
    try:
        connection.send(None)
        while True:
            connection.send(function(connection.recv()))
    except (EOFError, BrokenPipeError, KeyboardInterrupt):
        return


class _Worker:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        context = multiprocessing.get_context("spawn")  # XLA does not survive a fork.
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(function, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.task: Any = None
        self.deadline = 0.0

    def begin(self, task: Any, timeout: float) -> None:
        if not self.deadline:
            self.connection.recv()  # Starting up does not count against the first task's time.
        self.task, self.deadline = task, time.monotonic() + timeout
        self.connection.send(task)

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()

    def collect(self, timeout: float) -> Any:
        if not self.connection.poll():
            return Lost(f"no result after {timeout:g} s")
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return Lost(f"the process died with exit code {self.process.exitcode}")


def run(function: Callable[[Any], Any], tasks: Iterable[Any], jobs: int, timeout: float) -> Iterator[tuple[Any, Any]]:
    """Each task with its result or a `Lost`, as they finish."""
    waiting = deque(tasks)
    idle: list[_Worker] = []
    busy: list[_Worker] = []
    try:
        idle.extend(_Worker(function) for _ in range(min(jobs, len(waiting))))
        while waiting or busy:
            while waiting and len(busy) < jobs:
                worker = idle.pop() if idle else _Worker(function)
                busy.append(worker)
                worker.begin(waiting.popleft(), timeout)
            soonest = min(worker.deadline for worker in busy)
            ready = wait([worker.connection for worker in busy], max(soonest - time.monotonic(), 0))
            for worker in [each for each in busy if each.connection in ready or each.deadline <= time.monotonic()]:
                result = worker.collect(timeout)
                busy.remove(worker)
                if isinstance(result, Lost):
                    worker.stop()
                else:
                    idle.append(worker)
                yield worker.task, result
    finally:
        for worker in idle + busy:
            worker.stop()
