"""Starts, watches and stops the worker processes of a DataLoader."""

from __future__ import annotations

import contextlib
import math
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import sys
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from clorch._runtime.record import segment
from clorch._runtime.system import deferred
from clorch.utils.data._utils import channel
from clorch.utils.data._utils.fetch import Fetcher
from clorch.utils.data._utils.randomness import States
from clorch.utils.data._utils.worker import WorkerInfo, work

# How long workers get to finish the batch in hand before they are killed.
_GRACE_SECONDS = 5.0
_POLL_SECONDS = 1.0


def default_context() -> Any:
    """The start method that the script chose, or else fork where that is safe."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    return multiprocessing.get_context(chosen or ("fork" if sys.platform == "linux" else "spawn"))


class Pool:
    """Workers numbered from 0. They stop when the pool is closed or collected, or when their parent dies."""

    def __init__(
        self,
        context: Any,
        fetcher: Fetcher,
        base_seed: int,
        init: Callable[[int], None] | None,
        states: Sequence[States],
    ) -> None:
        """There is a worker for each of `states`, from which its generators go on."""
        self.processes: list[Any] = []
        self.links: list[socket.socket] = []
        self.close = weakref.finalize(self, _stop, os.getpid(), self.processes, self.links)
        segment.synchronize()
        if context.get_start_method() == "fork":
            deferred.import_jax()  # Or each worker that needs it would, in each epoch.
        with self._aborting_on_error():
            for worker, state in enumerate(states):
                info = WorkerInfo(worker, len(states), base_seed + worker, fetcher.dataset)
                self._start(context, fetcher, info, init, state)

    def _start(self, context: Any, *arguments: Any) -> None:
        ours, theirs = socket.socketpair()
        ours.setblocking(True)
        self.links.append(ours)
        process = context.Process(target=work, args=(theirs, *arguments), daemon=True)
        with theirs, warnings.catch_warnings():
            # Both warn of XLA's threads, which a forked worker never uses.
            warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
            warnings.filterwarnings("ignore", r".*use of fork\(\) may lead to deadlocks", DeprecationWarning)
            process.start()
        self.processes.append(process)

    @property
    def is_open(self) -> bool:
        return self.close.alive

    def send(self, worker: int, request: Any) -> None:
        message = channel.encode(request)
        # A worker that has died is reported when its answer is due.
        with self._aborting_on_error(), contextlib.suppress(ConnectionError):
            channel.send(self.links[worker], message)

    def receive(self, workers: Iterable[int], timeout: float) -> tuple[int, list[Any]]:
        """The first message from any of `workers`, and whom it is from. A `timeout` of 0 waits for ever."""
        links = {self.links[worker]: worker for worker in workers}
        sentinels = {process.sentinel: worker for worker, process in enumerate(self.processes)}
        ready = self._wait([*links, *sentinels], timeout or math.inf)
        with self._aborting_on_error():
            if not ready:
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
            link = next((link for link in links if link in ready), None)
            if link is None:
                raise self._death_of(sentinels[ready[0]])
            try:
                return links[link], channel.receive(link)
            except (EOFError, ConnectionError):
                raise self._death_of(links[link]) from None

    def _wait(self, awaited: list[Any], seconds: float) -> list[Any]:
        """A process that a worker forked keeps its sentinel open, so deaths are also asked about."""
        deadline = time.monotonic() + seconds
        while True:
            ready = multiprocessing.connection.wait(awaited, min(_POLL_SECONDS, deadline - time.monotonic()))
            ready = ready or [process.sentinel for process in self.processes if not process.is_alive()]
            if ready or time.monotonic() >= deadline:
                return ready

    def _death_of(self, worker: int) -> RuntimeError:
        process = self.processes[worker]
        if process.is_alive():
            process.join(_GRACE_SECONDS)
        code = process.exitcode
        cause = f"killed by signal: {signal.strsignal(-code)}" if code and code < 0 else f"exit code {code}"
        return RuntimeError(
            f"DataLoader worker (pid {process.pid}) exited unexpectedly ({cause}). "
            "It may have run out of memory. With num_workers=0 the cause shows in this process"
        )

    @contextlib.contextmanager
    def _aborting_on_error(self) -> Iterator[None]:
        """After a message is cut short, or a worker is lost, the pool cannot go on."""
        try:
            yield
        except BaseException:
            for process in self.processes:
                process.kill()
            self.close()
            raise


def _stop(owner: int, processes: list[Any], links: list[socket.socket]) -> None:
    if os.getpid() != owner:  # A forked process has collected its copy of the pool.
        return
    for link in links:
        with link, contextlib.suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)  # Unlike closing, this is seen even while other processes hold the socket.
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        for process in processes:
            process.join(max(0.0, deadline - time.monotonic()))
    finally:
        for process in processes:
            process.kill()
            process.join()
        processes.clear()
