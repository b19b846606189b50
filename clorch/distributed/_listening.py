"""Finds out which rank wants to meet this one, for a receive from any source.

A listener is this rank's half of a pair's exchange of notes, left open in a thread until the peer does its half. It
cannot be withdrawn. So a pair that meets first finishes its listeners, and then exchanges notes again.
"""

from __future__ import annotations

import concurrent.futures
import functools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from clorch.distributed import _job

NOTE = "listening"

# For each peer, the note that it has sent to the listener, or will.
_listeners: dict[int, concurrent.futures.Future[Any]] = {}
has_listened = False


def heard(
    peers: Sequence[int], exchange: Callable[[int], Any], is_wanted: Callable[[Any], bool], seconds: float
) -> int:
    """The first of `peers` that comes with a note that is wanted. It then waits for this rank to meet it."""
    global has_listened
    has_listened, deadline = True, time.monotonic() + seconds
    while time.monotonic() < deadline:
        notes = {peer: _listeners[peer].result() for peer in peers if peer in _listeners and _listeners[peer].done()}
        for peer in peers:
            if notes.get(peer, NOTE) != NOTE and is_wanted(notes[peer]):
                return peer
            if peer not in _listeners or notes.get(peer) == NOTE:  # Two listeners that meet both start again.
                _listeners[peer] = concurrent.futures.Future()
                arguments = functools.partial(exchange, peer), _listeners[peer]
                threading.Thread(target=_job.settle, args=arguments, daemon=True).start()
        silent = [_listeners[peer] for peer in peers if notes.get(peer, NOTE) == NOTE]
        if not silent:
            break
        concurrent.futures.wait(silent, deadline - time.monotonic(), concurrent.futures.FIRST_COMPLETED)
    raise TimeoutError


def finish(peer: int) -> None:
    if peer in _listeners:
        _listeners.pop(peer).result()
