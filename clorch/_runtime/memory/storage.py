"""A storage: the mutable cell that a tensor and its views share."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clorch._runtime.execute import policy
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.arrays import with_numpy
from clorch._runtime.ir.devices import CPU, META
from clorch._runtime.ir.layout import Layout, layout_of, spec_of
from clorch._runtime.memory import leases, spread_values, windows
from clorch._runtime.memory.exhaustion import allocating
from clorch._runtime.memory.value import Value, levels_of, without_data
from clorch._runtime.memory.windows import host_window, reader, writer
from clorch._runtime.record import capture, segment
from clorch._runtime.record.recording import Recording
from clorch._runtime.record.segment import record
from clorch._runtime.record.threads import this_thread
from clorch._runtime.system.ownership import is_sole_holder, may_be_overwritten

# Up to this many elements, NumPy finishes an op about as fast as it could be recorded and launched.
SMALL_ELEMENTS = 1 << 15
# From this size on, copying a storage to change a part of it costs more than cutting the segment.
_HUGE_BYTES = 16 << 20

# Each is called with every new storage.
birth_listeners: list[Callable[[Storage], None]] = []
_listeners = birth_listeners

_NUMPY_VIEW = leases.Lease()
# A lock from before a fork may be held by a thread that the child does not have.
_process = object()


class Storage:
    """Holds `value`, whose elements lie in memory as the dense `layout` says.

    While other code can reach the memory, `shared` is that memory as a flat array, and `value` is used only as long
    as the `lease` vouches for it.
    """

    __slots__ = ("__weakref__", "_lock", "identity", "layout", "lease", "sharding", "shared", "value", "witness")
    lease: leases.Lease
    # Unset or None until a script asks for the storage. Then, what it knows the storage by.
    identity: Any

    def __init__(self, value: Value, layout: Layout) -> None:
        self._begin(value, layout)

    def _begin(self, value: Value, layout: Layout) -> None:
        self.value, self.layout = value, layout
        self.shared: Any = None
        self._lock: Any = None
        self.witness: list[Storage] | None = None
        # If set, whatever is written is divided over local devices as it says.
        self.sharding: Any = None
        if _listeners:
            for listener in tuple(_listeners):
                listener(self)

    def watch(self) -> list[Storage]:
        """A list that is empty until the contents may have changed. Only from then on does it keep the storage."""
        if (twin := self._twin()) is not None:
            return twin.watch()
        if self.shared is not None:
            return [self]
        if self.witness is None:
            self.witness = []
        return self.witness

    def tell_watchers(self) -> None:
        witness, self.witness = self.witness, None
        if witness is not None:
            witness.append(self)

    def lock(self) -> threading.RLock:
        """Held from the read to the write of an update, which replaces more than the elements that it changes."""
        if self._lock is None or self._lock[0] is not _process:
            made = _process, threading.RLock()
            # Threads switch only at calls and loops, so one of them wins.
            if self._lock is None or self._lock[0] is not _process:
                self._lock = made
        lock: threading.RLock = self._lock[1]
        return lock

    def _twin(self) -> Storage | None:
        """Under a capture, what takes the place of a storage that is older than it."""
        present = this_thread().capture
        if present is None or self in present.born or self.layout.device is META:
            return None
        if self not in present.twins:
            placeholder = present.placeholder(self.layout.spec)
            present.twins[self] = Storage(placeholder, self.layout), placeholder
        twin: Storage = present.twins[self][0]
        return twin

    @classmethod
    def sharing(cls, flat: Any, lease: leases.Lease = _NUMPY_VIEW) -> Storage:
        layout = layout_of(spec_of(flat.shape, dtypes.of(flat), CPU))
        storage = cls(without_data(layout.spec), layout)
        storage.move_to(flat, lease)
        return storage

    def move_to(self, flat: Any, lease: leases.Lease = _NUMPY_VIEW, mirror: Any = None) -> None:
        """From now on, live in memory that other code can reach. It already holds the contents."""
        self.tell_watchers()
        value = without_data(self.layout.spec)
        if mirror is not None:
            value = self._holding(mirror)
            value.lent = True
        self.lease, self.shared, self.value = lease, flat, value

    def in_use(self) -> Storage:
        """The storage that holds the present value: this one, or its twin."""
        return self._twin() or self

    def read(self, window: Layout, offset: int) -> Value:
        """The window's present contents, which later writes leave alone."""
        if (twin := self._twin()) is not None:
            return twin.read(window, offset)
        if window.flipped:
            return _flipped(self.read(window.with_flip(False), offset))
        # Another thread may change these three, so they are taken together.
        value, layout, shared = self.value, self.layout, self.shared
        if shared is not None:
            with self.lock():
                if (copy := self._read_shared(window, offset)) is not None:
                    return copy
                value, layout = self.value, self.layout
        if window is layout:
            return value
        if window.device is META:
            return without_data(window.spec)
        if window.spec.size == 0:
            empty = np.empty(window.shape, window.dtype._numpy)
            return Value(window.spec, empty)
        if value.data is not None and self.is_on_host() and policy.executor != "hot":
            if window.spec.nbytes < layout.spec.nbytes:
                # A copy, so that a batch does not drag the whole data set into a program or pin its memory.
                return Value(window.spec, allocating(host_window(_flat(value, layout), window, offset).copy))
            if window.spec.size <= SMALL_ELEMENTS or not window.dtype.is_floating_point or this_thread().eager:
                return Value(window.spec, host_window(_flat(value, layout), window, offset))
        return record(reader(layout, window, offset), [value, offset])[0]

    def _read_shared(self, window: Layout, offset: int) -> Value | None:
        """A copy of the window, or None if the storage's value will do."""
        is_whole = window.spec.nbytes >= self.layout.spec.nbytes
        if not self.is_shared(needs_all=is_whole):
            return None
        if (is_whole or self.value.data is not None) and self.lease.is_untouched(self.shared):
            if self.value.data is None:
                self.value = self._holding(with_numpy(self.shared.copy))
            return None
        self.value = without_data(self.layout.spec)
        return Value(window.spec, allocating(host_window(self.shared, window, offset).copy))

    def _holding(self, flat: Any) -> Value:
        return Value(self.layout.spec, windows.unflatten(flat, self.layout))

    def peek(self, window: Layout, offset: int) -> np.ndarray[Any, Any]:
        """The window on the host, computed now. It may alias the storage, so use it at once and do not write to it."""
        if (twin := self._twin()) is not None:
            return twin.peek(window, offset)
        if window.flipped:
            return np.asarray(windows.flipped(self.peek(window.with_flip(False), offset)))
        value, layout, shared = self.value, self.layout, self.shared
        if shared is not None:
            return host_window(shared, window, offset)
        if window is layout:
            return value.numpy()
        if window.device is not CPU and not self.is_on_host():
            return self.read(window, offset).numpy()
        return host_window(_flat(value, layout), window, offset)

    def write(self, window: Layout, offset: int, value: Value) -> None:
        if window.spec.size == 0 or window.device is META:
            return
        if (twin := self._twin()) is not None:
            return twin.write(window, offset, value)
        if window.flipped:
            return self.write(window.with_flip(False), offset, _flipped(value))
        with self.lock():
            if levels_of(value):
                self._note_batches(value)
            if self.shared is not None and self.is_shared(needs_all=window.spec.nbytes >= self.layout.spec.nbytes):
                self.overwrite(window, offset, value.numpy())
            elif window is self.layout or (window.dense and window.spec.nbytes == self.layout.spec.nbytes):
                self.replace(value, window)
            elif policy.executor != "hot" and self.prefers_host([value]):
                self.overwrite(window, offset, value.numpy())
            else:
                kernel = writer(self.layout, window, offset)
                self.replace(record(kernel, [self.value, value, offset])[0], self.layout)

    def overwrite(self, window: Layout, offset: int, update: Any, key: Any = ...) -> None:
        """Change the window's elements at `key` where they lie on the host."""
        with self.lock():
            flat = self.open_for_writing()
            update = windows.flipped(np.asarray(update, window.dtype._numpy)) if window.flipped else update
            host_window(flat, window, offset)[key] = update
            self.note_written(flat)

    def open_for_writing(self) -> np.ndarray[Any, Any]:
        """The memory as a flat array. The caller holds the lock, and calls `note_written` once it has changed that."""
        flat = self._own_flat() if self.shared is None else self.share()
        if self.shared is not None and not flat.flags.writeable:
            raise RuntimeError("This tensor lies in read-only memory, such as a mapped file. Write to a clone()")
        self.tell_watchers()
        return flat

    def note_written(self, flat: Any) -> None:
        """It holds a new value from now on, since a weak reference may know the old one."""
        if self.shared is None:
            # Another thread's launch may have given the old value a copy meanwhile.
            data = self.value.data
            self.value = self._holding(flat) if self.value.launches else Value(self.layout.spec, data)

    def replace(self, value: Value, layout: Layout) -> None:
        """The last step of a write."""
        if self.sharding is not None and layout.shape == self.layout.shape:
            value = spread_values.spread(value, self.sharding)
        self.tell_watchers()
        if type(value.source) is segment.Segment:
            self._note_write(value.source, value)
        self.value, self.layout = value, layout

    def _note_write(self, pending: Recording, value: Value) -> None:
        old = self.value
        place = old.slot if old.source is pending else pending.inputs.get(old)
        pending.writes.append((weakref.ref(self), value.slot, place, self.layout))
        if value.replaces is None:
            value.replaces = old.replaces if old.source is pending else place

    def keep_spread(self, sharding: Any) -> None:
        """Divide its value, and all that it holds later. While NumPy shares its memory, it stays on the host."""
        if not self.is_shared() and (self.sharding != sharding or self.value.data is not None):
            self.sharding = sharding
            self.replace(self.value, self.layout)

    def restore(self, state: tuple[Value, Layout]) -> None:
        self.value, self.layout = state
        if self.shared is not None:
            self.shared[...] = windows.reinterpret(_flat(state[0], state[1]), dtypes.of(self.shared))

    def share(self) -> np.ndarray[Any, Any]:
        """The memory as a flat, writable array. Writes go both ways for as long as a view of it is alive."""
        if (twin := self._twin()) is not None:
            return twin.share()
        with self.lock():
            if self.shared is None:
                self.move_to(self._own_flat())
            elif not self.shared.flags.writeable and (writable := leases.made_writable(self.shared)) is not None:
                self.shared = writable
            shared: np.ndarray[Any, Any] = self.shared[:]  # A view, or another thread could end the sharing.
        return shared

    def pin(self) -> int:
        """The address of the memory, which stays there and up to date until the storage grows."""
        with self.lock():
            if not self.is_shared():
                self.move_to(*allocating(leases.for_c_code, _flat(self.value, self.layout)))
            if self.lease is _NUMPY_VIEW:
                self.lease = leases.Lease()
            self.lease.is_pinned = True
            return int(self.shared.ctypes.data)

    def grow(self, nbytes: int) -> None:
        """Make room for `nbytes`, keeping the contents."""
        if nbytes > self.layout.spec.nbytes:
            self.resize(nbytes + -nbytes % self.layout.dtype.itemsize)

    def resize(self, nbytes: int) -> None:
        """Hold exactly `nbytes`, starting with as much of the contents as fits."""
        if self._twin():
            capture.refuse("resizes a tensor that is older than the call")
        with self.lock():
            if self.is_shared(needs_all=True, may_move=True):
                raise RuntimeError("This storage is not resizable: NumPy, a file or another process shares its memory")
            old, device = self.layout, self.layout.device
            dtype = dtypes.uint8 if nbytes % old.dtype.itemsize else old.dtype
            layout = layout_of(spec_of((nbytes // dtype.itemsize,), dtype, device))
            flat = allocating(np.zeros, layout.shape if device is not META else 0, dtype._numpy)
            if flat.size and old.spec.size:
                kept = windows.flatten(self.value.numpy(), old).view(np.uint8)[:nbytes]
                flat.view(np.uint8)[: kept.size] = kept
            if nbytes < old.spec.nbytes:
                self.tell_watchers()
            self.value, self.layout = Value(layout.spec, flat).moved_to(device), layout

    def is_on_host(self) -> bool:
        if (twin := self._twin()) is not None:
            return twin.is_on_host()
        if self.sharding is not None:
            return self.shared is not None
        if self.layout.device is not CPU:
            return type(self.value.data) is np.ndarray
        return self.shared is not None or self.value.data is not None

    def prefers_host(self, operands: Sequence[Value]) -> bool:
        """Whether a write of a part, which needs these values, is better done now than recorded."""
        if self.layout.device is not CPU or self.sharding is not None:
            return False
        are_computed = True
        for value in (self.value, *operands):
            if levels_of(value):
                return False
            are_computed = are_computed and value.data is not None
        is_huge = self.layout.spec.nbytes >= _HUGE_BYTES and this_thread().capture is None
        return is_huge or self.shared is not None or are_computed

    def _note_batches(self, update: Value) -> None:
        for level in levels_of(update):
            if level.running and level not in levels_of(self.value) and self.shared is None:
                level.overwritten.setdefault(self, (self.value, self.layout))

    def is_shared(self, *, needs_all: bool = False, may_move: bool = False) -> bool:
        """Whether other code can still reach the memory. If not, the storage goes back to holding values."""
        with self.lock():
            if self.shared is None:
                return False
            lease = self.lease
            stays = (lease.is_pinned and not may_move) or (lease.is_in_file and not needs_all)
            if stays or not lease.is_exclusive(self.shared):
                return True
            if self.value.data is None or not lease.is_untouched(self.shared):
                self.value = self._holding(with_numpy(self.shared.copy) if lease.is_in_file else self.shared)
            lease.end(self.shared)
            self.shared = None
        return False

    def _own_flat(self) -> np.ndarray[Any, Any]:
        """The contents as a flat array that nothing else can see, so that it may be changed in place."""
        self.value.array()
        unshared = is_sole_holder(self, "value") and is_sole_holder(self.value, "data")
        if not (unshared and may_be_overwritten(self.value.data)):
            self.value = self._holding(allocating(_flat(self.value, self.layout).copy))
        return _flat(self.value, self.layout)


def holding(value: Value, layout: Layout) -> Storage:
    """`Storage(value, layout)`, which compiled code reaches with no call through Python."""
    storage = Storage.__new__(Storage)
    storage._begin(value, layout)
    return storage


def _flipped(value: Value) -> Value:
    return record(windows.flipper(value.spec), [value])[0]


def _flat(value: Value, layout: Layout) -> np.ndarray[Any, Any]:
    array = value.numpy()
    in_memory_order = array if layout.contiguous else array.transpose(layout.order)
    if not in_memory_order.flags.c_contiguous:  # Rearrange it once, not at every read.
        in_memory_order = allocating(in_memory_order.copy)
        value.data = windows.unflatten(in_memory_order, layout)
    return in_memory_order.reshape(-1)


def _forget_locks() -> None:
    global _process
    _process = object()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_locks)
