"""Streams and events.

A value never changes, and a program waits for its inputs. So results are those of running every op in the order of the
calls, which satisfies any order that streams can ask for, and all streams of a device share one queue.
"""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from clorch._runtime.execute import hot
from clorch._runtime.ir import devices
from clorch._runtime.ir.devices import DeviceLike
from clorch._runtime.memory import downloads
from clorch._runtime.record import capture, late_checks
from clorch._runtime.record.threads import this_thread

_NOT_SHARED = "clorch cannot share an event between processes"

_stream_ids = itertools.count(1)


class _Chosen(threading.local):
    def __init__(self) -> None:
        self.streams: dict[devices.device, Stream] = {}
        # For each open block, the stream and the device that were current before it.
        self.outer: list[tuple[Stream, int]] = []


_chosen = _Chosen()


class Stream:
    """A queue of work on `device`, by default the accelerator. `with stream:` makes it current."""

    __module__ = "clorch"

    def __init__(self, device: DeviceLike | None = None, *, priority: int = 0) -> None:
        self.device = devices.resolve("auto" if device is None else device)
        self.priority = priority
        self.stream_id = 0 if self.device.index is None else next(_stream_ids)

    @classmethod
    def _default(cls, device: devices.device) -> Self:
        stream = cls(device)
        stream.stream_id = 0
        return stream

    @property
    def device_index(self) -> int:
        return -1 if self.device.index is None else self.device.index

    def record_event(self, event: Event | None = None) -> Event:
        event = Event(self.device) if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Later work already follows what the event marks."""
        _require(Event, event, "event")

    def wait_stream(self, stream: Stream) -> None:
        """Later work already follows that of `stream`."""
        _require(Stream, stream, "stream")

    def query(self) -> bool:
        """Launch the work so far, and say whether it has finished."""
        return _Mark(self.device).is_reached(waits=False)

    def synchronize(self) -> None:
        _Mark(self.device).is_reached(waits=True)

    def is_capturing(self) -> bool:
        """Whether a CUDA graph is being captured."""
        present = capture.current()
        return present is not None and present.is_graph

    def __enter__(self) -> Self:
        _chosen.outer.append((current(self.device, type(self)), devices.selection.cuda_index))
        make_current(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _chosen.streams[self.device], devices.selection.cuda_index = _chosen.outer.pop()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self.device, self.stream_id) == (other.device, other.stream_id)

    def __hash__(self) -> int:
        return hash((self.device, self.stream_id))

    def __repr__(self) -> str:
        return (
            f"torch.Stream device_type={self.device.type}, device_index={self.device_index}, stream_id={self.stream_id}"
        )


def current(device: devices.device, kind: type[Stream] = Stream) -> Any:
    """This thread's current stream on a resolved device, as an instance of `kind`."""
    stream = kind._default(device)
    if device in _chosen.streams:
        vars(stream).update(vars(_chosen.streams[device]))
    return stream


def make_current(stream: Stream) -> None:
    _require(Stream, stream, "stream")
    _chosen.streams[stream.device] = stream
    if stream.device.index is not None:
        devices.selection.cuda_index = stream.device.index


def _require(kind: type, given: Any, name: str) -> None:
    if not isinstance(given, kind):
        raise TypeError(f"argument '{name}' must be torch.{kind.__name__}, not {type(given).__name__}")


class _Mark:
    """A place in one thread's work on a device. The work is not launched until someone asks about it."""

    def __init__(self, device: devices.device) -> None:
        self.device, self.thread = device, threading.get_ident()
        self.pending = this_thread().segments.get(id(device))
        self.has_finished: Callable[[bool], bool] | None = None

    def is_reached(self, waits: bool) -> bool:
        capture.refuse("waits for a stream or an event")
        if self.has_finished is None:
            if self.pending is not None:
                self.pending.run()
            # Whichever of the two threads launched the work has it in its queue.
            self.has_finished, self.pending = hot.progress(self.device, {self.thread, threading.get_ident()}), None
        if waits:
            downloads.finish()
        has_finished = self.has_finished(waits)
        if waits:
            late_checks.settle()
        return has_finished


class Event:
    """A mark in a stream. Recording one that has `enable_timing` waits for the work before it, and reads the clock."""

    __module__ = "clorch"

    def __init__(
        self,
        device: DeviceLike | None = None,
        *,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
    ) -> None:
        if interprocess:
            raise NotImplementedError(_NOT_SHARED)
        self._device_type = devices.device("auto" if device is None else device).type
        self._is_timed = enable_timing
        self._mark: _Mark | None = None
        self._seconds = 0.0

    @property
    def device(self) -> Any:
        return devices.device(self._device_type) if self._mark is None else self._mark.device

    def record(self, stream: Stream | None = None) -> None:
        if self._device_type != "cuda":
            raise RuntimeError(f"{self._device_type} backend doesn't support events.")
        if stream is not None:
            _require(Stream, stream, "stream")
        place = devices.resolve("cuda") if stream is None else stream.device
        if place.type != "cuda" or (self._mark is not None and place is not self._mark.device):
            raise RuntimeError(f"Event device {self.device} does not match recording stream's device {place}.")
        self._mark = _Mark(place)
        if self._is_timed:
            self._mark.is_reached(waits=True)
            self._seconds = time.perf_counter()

    def wait(self, stream: Stream | None = None) -> None:
        """Later work already follows what the event marks."""
        if stream is not None:
            _require(Stream, stream, "stream")

    def query(self) -> bool:
        """Launch the work before the event, and say whether it has finished."""
        return self._mark is None or self._mark.is_reached(waits=False)

    def synchronize(self) -> None:
        if self._mark is not None:
            self._mark.is_reached(waits=True)

    def ipc_handle(self) -> bytes:
        raise NotImplementedError(_NOT_SHARED)

    @classmethod
    def from_ipc_handle(cls, device: DeviceLike, handle: bytes) -> Event:
        raise NotImplementedError(_NOT_SHARED)

    def elapsed_time(self, end_event: Event) -> float:
        """Milliseconds from this event to `end_event`."""
        _require(Event, end_event, "end_event")
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self._mark is None or end_event._mark is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        return (end_event._seconds - self._seconds) * 1000
