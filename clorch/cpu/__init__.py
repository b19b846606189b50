"""The CPU with the interface of `torch.cuda`, for code that serves any device."""

from __future__ import annotations

import threading

from clorch._core.support.missing import missing_names
from clorch._runtime.ir.devices import DeviceLike
from clorch._runtime.record import segment

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "current_device",
    "current_stream",
    "device_count",
    "is_available",
    "is_initialized",
    "set_device",
    "stream",
    "synchronize",
]


def is_available() -> bool:
    return True


is_initialized = is_available


def device_count() -> int:
    return 1


def current_device() -> str:
    return "cpu"


def set_device(device: DeviceLike) -> None:
    """There is one CPU device, and it is always current."""


def synchronize(device: DeviceLike | None = None) -> None:
    """Finish all pending work, and raise any error that it holds."""
    segment.synchronize()


class Event:
    """Ops take effect in the order of the calls, so only the methods that the caller waits on have work to do."""

    def record(self, stream: Stream | None = None) -> None: ...

    def wait(self, stream: Stream | None = None) -> None: ...

    def synchronize(self) -> None:
        synchronize()

    def query(self) -> bool:
        synchronize()
        return True


class Stream:
    def __init__(self, priority: int = -1) -> None: ...

    def record_event(self) -> None: ...

    def wait_event(self, event: Event) -> None: ...

    def wait_stream(self, stream: Stream) -> None: ...


class _Chosen(threading.local):
    stream = Stream()


_chosen = _Chosen()


def current_stream(device: DeviceLike | None = None) -> Stream:
    return _chosen.stream


class StreamContext:
    """Within the block, `stream` is current. None changes nothing."""

    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        self._previous, _chosen.stream = _chosen.stream, self.stream or _chosen.stream

    def __exit__(self, *exception: object) -> None:
        _chosen.stream = self._previous


def stream(stream: Stream | None) -> StreamContext:
    return StreamContext(stream)


__getattr__ = missing_names(__name__, {"amp": "amp"})
