"""Counts of what is alive."""

from __future__ import annotations

import collections
import gc
import weakref
from typing import NamedTuple, Self

from clorch._runtime.ir import devices
from clorch._runtime.memory.storage import Storage, birth_listeners
from clorch._runtime.memory.value import Absent, Value
from clorch._runtime.observe.callsite import user_frame
from clorch._runtime.record import segment
from clorch.memory import _heap


class Usage(NamedTuple):
    """What the live tensors on one device hold."""

    tensors: int
    """A tensor and its views count once."""
    bytes: int
    """Including what graphs keep for their backward pass. Copies that still share their data count once."""


class Leak(NamedTuple):
    """The live tensors that one line made on one device."""

    filename: str
    lineno: int
    device: devices.device
    tensors: int
    bytes: int


def _holds_data(storage: Storage) -> bool:
    return storage.shared is not None or not isinstance(storage.value.source, Absent)


def live() -> dict[str, Usage]:
    """What each device holds, by its name. This runs the thread's pending work and collects garbage first."""
    segment.flush()
    gc.collect()
    counts: collections.Counter[str] = collections.Counter()
    buffers: dict[str, dict[int, int]] = collections.defaultdict(dict, cpu={})
    for found in _heap.objects_where(lambda kind: kind is Storage or kind is Value):
        if type(found) is Storage:
            spec, data = found.layout.spec, found.shared
            counts[str(spec.device)] += _holds_data(found)
        else:
            spec, data = found.spec, found.data
        if data is not None:
            buffers[str(spec.device)][id(data)] = spec.nbytes
    return {name: Usage(counts[name], sum(sizes.values())) for name, sizes in sorted(buffers.items())}


class track:
    """Within the block, note the line that makes each tensor, in any thread. Ask later which are still alive."""

    def __init__(self) -> None:
        self._lines: weakref.WeakKeyDictionary[Storage, tuple[str, int]] = weakref.WeakKeyDictionary()

    def __enter__(self) -> Self:
        birth_listeners.append(self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        birth_listeners.remove(self._note)

    def _note(self, storage: Storage) -> None:
        frame = user_frame()
        self._lines[storage] = frame.f_code.co_filename, frame.f_lineno

    def leaks(self) -> list[Leak]:
        """The lines whose tensors are alive now, those with the most bytes first."""
        gc.collect()
        sizes = collections.defaultdict(list)
        for storage, line in self._lines.copy().items():
            if _holds_data(storage):
                sizes[(*line, storage.layout.device)].append(storage.layout.spec.nbytes)
        found = [Leak(*origin, len(each), sum(each)) for origin, each in sizes.items()]
        return sorted(found, key=lambda leak: -leak.bytes)

    def report(self) -> str:
        """`leaks()` as a table."""
        lines = [f"{'Bytes':>15} {'Tensors':>8}  {'Device':<7} Made at"]
        for leak in self.leaks():
            lines.append(f"{leak.bytes:>15,} {leak.tensors:>8}  {leak.device!s:<7} {leak.filename}:{leak.lineno}")
        return "\n".join(lines)
