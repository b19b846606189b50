"""Streams and events on a GPU."""

from __future__ import annotations

from clorch._core.support.missing import missing_names
from clorch._runtime.ir import devices
from clorch._runtime.ir.devices import DeviceLike
from clorch.accelerator import _streams
from clorch.cuda._devices import index_of, is_available

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "current_stream",
    "default_stream",
    "is_current_stream_capturing",
    "set_stream",
    "stream",
]


def _require_gpu(name: str) -> None:
    if not is_available():
        raise RuntimeError(f"torch.cuda.{name} requires CUDA support, and JAX finds no GPU")


class Stream(_streams.Stream):
    def __init__(self, device: DeviceLike | None = None, priority: int = 0) -> None:
        _require_gpu("Stream")
        super().__init__(index_of(None if device == -1 else device), priority=priority)

    def record_event(self, event: _streams.Event | None = None) -> _streams.Event:
        return super().record_event(Event() if event is None else event)


class Event(_streams.Event):
    """`blocking` and `external` are hints."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> None:
        _require_gpu("Event")
        super().__init__("cuda", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess)


class StreamContext:
    """Within the block, `stream` and its device are current. None changes nothing."""

    def __init__(self, stream: _streams.Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        if self.stream is not None:
            self.stream.__enter__()

    def __exit__(self, *exception: object) -> None:
        if self.stream is not None:
            self.stream.__exit__(*exception)


def stream(stream: _streams.Stream | None) -> StreamContext:
    return StreamContext(stream)


def set_stream(stream: _streams.Stream | None) -> None:
    if stream is not None:
        _streams.make_current(stream)


def current_stream(device: DeviceLike | None = None) -> Stream:
    found: Stream = _streams.current(devices.resolve(index_of(device)), Stream)
    return found


def default_stream(device: DeviceLike | None = None) -> Stream:
    return Stream._default(devices.resolve(index_of(device)))


def is_current_stream_capturing() -> bool:
    return current_stream().is_capturing()


__getattr__ = missing_names(__name__)
