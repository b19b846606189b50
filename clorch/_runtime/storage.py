"""A storage: the mutable cell that a tensor and its views share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._runtime import batching, capture, dtypes, policy, segment, windows
from clorch._runtime.devices import CPU, META
from clorch._runtime.exhaustion import allocating
from clorch._runtime.layout import Layout, layout_of, spec_of
from clorch._runtime.ownership import is_sole_holder, is_sole_view, may_be_overwritten
from clorch._runtime.value import Value, without_data

# Up to this many elements, NumPy finishes an op about as fast as it could be recorded and launched.
SMALL_ELEMENTS = 1 << 15
# From this size on, copying a storage to change a part of it costs more than cutting the segment.
_HUGE_BYTES = 16 << 20


class Storage:
    """Holds `value`, whose elements lie in memory as the dense `layout` says.

    While NumPy code can reach the memory, `shared` is that memory as a flat array and `value` is not used.
    """

    __slots__ = ("__weakref__", "layout", "shared", "value")

    def __init__(self, value: Value, layout: Layout) -> None:
        self.value, self.layout = value, layout
        self.shared: Any = None

    def _twin(self) -> Storage | None:
        """Under a capture, what takes the place of a storage that is older than it."""
        present = capture.current()
        if present is None or self in present.born or self.layout.device is META:
            return None
        if self not in present.twins:
            placeholder = present.placeholder(self.layout.spec)
            present.twins[self] = Storage(placeholder, self.layout), placeholder
        twin: Storage = present.twins[self][0]
        return twin

    @classmethod
    def sharing(cls, flat: np.ndarray[Any, Any]) -> Storage:
        layout = layout_of(spec_of(flat.shape, dtypes.of(flat), CPU))
        storage = cls(without_data(layout.spec), layout)
        storage.shared = flat
        return storage

    def in_use(self) -> Storage:
        """The storage that holds the present value: this one, or its twin."""
        return self._twin() or self

    def read(self, window: Layout, offset: int) -> Value:
        """The window's present contents, which later writes leave alone."""
        if capture.running and (twin := self._twin()):
            return twin.read(window, offset)
        if self.shared is not None and self._is_still_shared():
            return Value(window.spec, allocating(windows.host_window(self.shared, window, offset).copy))
        if window is self.layout:
            return self.value
        if window.device is META:
            return without_data(window.spec)
        if window.spec.size == 0:
            empty = np.empty(window.shape, window.dtype._numpy)
            return Value(window.spec, empty)
        if self.is_on_host() and policy.executor != "hot":
            if window.spec.nbytes < self.layout.spec.nbytes:
                # A copy, so that a batch does not drag the whole data set into a program or pin its memory.
                return Value(window.spec, allocating(self.peek(window, offset).copy))
            if window.spec.size <= SMALL_ELEMENTS or not window.dtype.is_floating_point or segment.this_thread.eager:
                return Value(window.spec, self.peek(window, offset))
        return segment.record(windows.reader(self.layout, window, offset), (self.value, offset))[0]

    def peek(self, window: Layout, offset: int) -> np.ndarray[Any, Any]:
        """The window on the host, computed now. It may alias the storage, so use it at once and do not write to it."""
        if capture.running and (twin := self._twin()):
            return twin.peek(window, offset)
        if self.shared is not None:
            return windows.host_window(self.shared, window, offset)
        if window is self.layout:
            return self.value.numpy()
        if window.device is not CPU and not self.is_on_host():
            return self.read(window, offset).numpy()
        return windows.host_window(self._flat(), window, offset)

    def write(self, window: Layout, offset: int, value: Value) -> None:
        if window.spec.size == 0 or window.device is META:
            return
        if capture.running and (twin := self._twin()):
            return twin.write(window, offset, value)
        if batching.in_use:
            self._note_batches(value)
        if self.shared is not None and self._is_still_shared():
            return self._write_on_host(window, offset, value)
        if window is self.layout or (window.dense and window.spec.nbytes == self.layout.spec.nbytes):
            self.replace(value, window)
        elif policy.executor != "hot" and self.prefers_host([value]):
            self._write_on_host(window, offset, value)
        else:
            kernel = windows.writer(self.layout, window, offset)
            self.replace(segment.record(kernel, (self.value, value, offset))[0], self.layout)

    def _write_on_host(self, window: Layout, offset: int, value: Value) -> None:
        update = value.numpy()
        self.writable(window, offset)[...] = update

    def writable(self, window: Layout, offset: int) -> np.ndarray[Any, Any]:
        """The window on the host, to be changed in place at once."""
        if self.shared is None:
            return windows.host_window(self._own_flat(), window, offset)
        if not self.shared.flags.writeable:
            raise RuntimeError("This tensor shares memory with a read-only NumPy array. Write to a clone() of it")
        return windows.host_window(self.shared, window, offset)

    def replace(self, value: Value, layout: Layout) -> None:
        """The last step of a write."""
        old, source = self.value, value.source
        if type(source) is segment.Segment:
            place = old.slot if old.source is source else source.inputs.get(old)
            source.writes.append((id(self), value.slot, place, self.layout))
            if value.replaces is None:
                value.replaces = old.replaces if old.source is source else place
        self.value, self.layout = value, layout

    def restore(self, state: tuple[Value, Layout]) -> None:
        self.value, self.layout = state
        if self.shared is not None:
            self.shared[...] = windows.reinterpret(self._flat(), dtypes.of(self.shared))

    def share(self) -> np.ndarray[Any, Any]:
        """The memory as a flat, writable array. Writes go both ways for as long as a view of it is alive."""
        if capture.running and (twin := self._twin()):
            return twin.share()
        if self.shared is None:
            self.shared = self._own_flat()
            self.value = without_data(self.layout.spec)
        shared: np.ndarray[Any, Any] = self.shared
        return shared

    def grow(self, nbytes: int) -> None:
        """Make room for `nbytes`, keeping the contents."""
        if nbytes <= self.layout.spec.nbytes:
            return
        if capture.running and self._twin():
            capture.refuse("resizes a tensor that is older than the call")
        if self.shared is not None and self._is_still_shared():
            raise RuntimeError("This storage is not resizable: NumPy shares its memory")
        old, dtype, device = self.layout, self.layout.dtype, self.layout.device
        layout = layout_of(spec_of((-(-nbytes // dtype.itemsize),), dtype, device))
        flat = allocating(np.zeros, layout.shape if device is not META else 0, dtype._numpy)
        if device is not META:
            flat[: old.spec.size] = windows.flatten(self.value.numpy(), old)
        self.value, self.layout = Value(layout.spec, flat).moved_to(device), layout

    def is_on_host(self) -> bool:
        if capture.running and (twin := self._twin()):
            return twin.is_on_host()
        if self.layout.device is not CPU:
            return type(self.value.data) is np.ndarray
        return self.shared is not None or self.value.data is not None

    def prefers_host(self, operands: Sequence[Value]) -> bool:
        """Whether a write of a part, which needs these values, is better done now than recorded."""
        values = (self.value, *operands)
        if self.layout.device is not CPU or any(map(batching.levels_of, values)):
            return False
        is_huge = self.layout.spec.nbytes >= _HUGE_BYTES and capture.current() is None
        return is_huge or self.shared is not None or all(value.data is not None for value in values)

    def _note_batches(self, update: Value) -> None:
        for level in batching.levels_of(update):
            if level.running and level not in batching.levels_of(self.value) and self.shared is None:
                level.overwritten.setdefault(self, (self.value, self.layout))

    def _is_still_shared(self) -> bool:
        if not is_sole_view(self.shared):
            return True
        self.value, self.shared = Value(self.layout.spec, windows.unflatten(self.shared, self.layout)), None
        return False

    def _flat(self) -> np.ndarray[Any, Any]:
        array = self.value.numpy()
        in_memory_order = array if self.layout.contiguous else array.transpose(self.layout.order)
        if not in_memory_order.flags.c_contiguous:  # Rearrange it once, not at every read.
            in_memory_order = allocating(in_memory_order.copy)
            self.value.data = windows.unflatten(in_memory_order, self.layout)
        return in_memory_order.reshape(-1)

    def _own_flat(self) -> np.ndarray[Any, Any]:
        """The contents as a flat array that nothing else can see, so that it may be changed in place."""
        self.value.array()
        unshared = is_sole_holder(self, "value") and is_sole_holder(self.value, "data")
        if not (unshared and may_be_overwritten(self.value.data)):
            self.value = Value(self.layout.spec, windows.unflatten(allocating(self._flat().copy), self.layout))
        return self._flat()
