"""Tells listeners of each new storage. The constructor is swapped while there are any, and otherwise pays nothing."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from clorch._runtime.memory.storage import Storage

Listener = Callable[[Storage], None]

_construct = Storage.__init__
_listeners: list[Listener] = []
_lock = threading.Lock()


def _construct_and_tell(storage: Storage, *arguments: Any) -> None:
    _construct(storage, *arguments)
    for listener in tuple(_listeners):
        listener(storage)


def listen(listener: Listener) -> None:
    with _lock:
        _listeners.append(listener)
        Storage.__init__ = _construct_and_tell  # type: ignore[method-assign, assignment]


def stop_listening(listener: Listener) -> None:
    with _lock:
        _listeners.remove(listener)
        if not _listeners:
            Storage.__init__ = _construct  # type: ignore[method-assign]
