"""What runs in a worker process. It answers each request in order, with the batch and then its random state."""

from __future__ import annotations

import contextlib
import dataclasses
import multiprocessing
import os
import pickle
import queue
import random
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._core.settings import thread_settings
from clorch._core.support.failures import ExceptionWrapper
from clorch._core.support.missing import missing_names
from clorch._runtime.record import segment
from clorch.random import manual_seed
from clorch.utils.data._utils import channel, randomness
from clorch.utils.data._utils.fetch import Exhausted, Fetcher

__all__ = ["WorkerInfo", "get_worker_info"]

_PARENT_CHECK_SECONDS = 1.0

Failure = ExceptionWrapper  # Pickles from 0.1.0 may name it so.


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    """Which worker this is. `dataset` is this process's own copy."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """The present worker, or None in the main process."""
    return _worker_info


def work(
    link: socket.socket,
    fetcher: Fetcher,
    info: WorkerInfo,
    init: Callable[[int], None] | None,
    state: randomness.States,
) -> None:
    global _worker_info
    _worker_info = info
    # Ctrl-C reaches the whole process group. The main process decides what follows from it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    mailbox = _Mailbox(link)
    _seed(info)
    thread_settings.set_num_threads(1)
    failure = None
    try:
        if init is not None:
            with segment.eagerly():
                init(info.id)
    except Exception:
        failure = ExceptionWrapper(where=f"in DataLoader worker process {info.id}")
    sources = {**randomness.GLOBAL_SOURCES, **randomness.sources_in(info.dataset)}
    randomness.set_states(sources, state)
    while (request := mailbox.next_request()) is not None:
        answer = _answer(fetcher, request, info.id) if failure is None else channel.encode(failure)
        mailbox.replies.put([*answer, pickle.dumps(randomness.states_of(sources))])


def _answer(fetcher: Fetcher, request: list[Any], worker: int) -> channel.Message:
    try:
        new_epoch, keys = channel.decode(request)
        if new_epoch:
            fetcher.begin_epoch()
        return channel.encode(fetcher.fetch(keys))
    except Exhausted:
        return channel.encode(Exhausted)
    except Exception:
        return channel.encode(ExceptionWrapper(where=f"in DataLoader worker process {worker}"))


def _seed(info: WorkerInfo) -> None:
    manual_seed(info.seed)
    random.seed(info.seed)
    high, low = divmod(info.seed - info.id, 1 << 32)
    np.random.seed(np.random.SeedSequence([info.id, low, high, 0]).generate_state(4))


class _Mailbox:
    """Threads that keep the socket moving in both directions, so that neither process blocks the other."""

    def __init__(self, link: socket.socket) -> None:
        self.link, self.closed = link, False
        self.link.setblocking(True)
        self.requests: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()
        self.replies: queue.SimpleQueue[channel.Message] = queue.SimpleQueue()
        for job in (self._listen, self._reply, _exit_with_parent):
            threading.Thread(target=job, daemon=True).start()

    def next_request(self) -> list[Any] | None:
        request = self.requests.get()
        return None if self.closed else request

    def _listen(self) -> None:
        try:
            with contextlib.suppress(EOFError, OSError):
                while True:
                    self.requests.put(channel.receive(self.link))
        finally:
            self.closed = True
            self.requests.put(None)

    def _reply(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                channel.send(self.link, self.replies.get())


def _exit_with_parent() -> None:
    # Processes forked later hold the parent's end of every pipe open, so its id is watched as well.
    parent, parent_id = multiprocessing.parent_process(), os.getppid()
    assert parent is not None
    while parent.is_alive() and os.getppid() == parent_id:
        parent.join(_PARENT_CHECK_SECONDS)
    os._exit(1)


__getattr__ = missing_names(__name__)
