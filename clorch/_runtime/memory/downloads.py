"""Copies from an accelerator to the host that the caller does not wait for."""

from __future__ import annotations

import weakref

from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.layout import spec_of
from clorch._runtime.memory.value import Value
from clorch._runtime.record import segment
from clorch._runtime.system.deferred import is_jax_array

# Each copy keeps its source on the accelerator until it is collected.
_MOST_BYTES_UNDER_WAY = 256 << 20


class _Download:
    def __init__(self, original: Value) -> None:
        self.original = original
        self.copy: weakref.ref[Value]

    def run(self) -> None:
        _under_way.pop(self, None)
        copy = self.copy()
        if copy is not None:
            copy.data, copy.source = self.original.numpy(), None


_under_way: weakref.WeakKeyDictionary[_Download, int] = weakref.WeakKeyDictionary()


def start(value: Value) -> Value:
    """`value` on the CPU. Whatever reads the result waits for the copy."""
    is_ordinary = value.source is None or type(value.source) is segment.Segment
    if not is_ordinary or not is_jax_array(value.computed()):
        return value.moved_to(CPU)
    finish(leaving=_MOST_BYTES_UNDER_WAY)
    value.data.copy_to_host_async()
    download = _Download(value)
    copy = Value(spec_of(value.spec.shape, value.spec.dtype, CPU), None, download)
    download.copy, _under_way[download] = weakref.ref(copy), value.spec.nbytes
    return copy


def finish(leaving: int = 0) -> None:
    """Collect the oldest copies, until those that remain hold at most `leaving` bytes."""
    started = [download for reference in _under_way.keyrefs() if (download := reference()) is not None]
    held = sum(download.original.spec.nbytes for download in started)
    for download in started:
        if held <= leaving:
            break
        held -= download.original.spec.nbytes
        download.run()
