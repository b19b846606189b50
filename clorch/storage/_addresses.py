"""Where a storage lies: what `data_ptr` returns, and in which file."""

from __future__ import annotations

import mmap
import weakref
from typing import Any

import numpy as np

from clorch._runtime.ir.devices import CPU, META
from clorch._runtime.memory.storage import Storage
from clorch._runtime.memory.value import levels_of
from clorch._runtime.record import capture

# Untouched pages cost nothing, and keep the addresses of storages apart.
_reservations: weakref.WeakKeyDictionary[Storage, mmap.mmap] = weakref.WeakKeyDictionary()


def address_of(storage: Storage) -> int:
    """On the CPU, where the contents lie from now on. On an accelerator, or with no data, it only identifies."""
    nbytes, device = storage.layout.spec.nbytes, storage.layout.device
    if not nbytes or device is META:
        return 0
    has_data = capture.current() is None and not levels_of(storage.value)
    if device is CPU and (has_data or storage.is_shared()):
        return storage.pin()
    with storage.lock():
        if len(_reservations.get(storage, b"")) != nbytes:
            _reservations[storage] = mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)
        return int(np.frombuffer(_reservations[storage], np.uint8).ctypes.data)


def mapped_file_of(storage: Storage) -> np.memmap[Any, Any] | None:
    """The mapping through which writes to the storage reach a file."""
    owner = storage.shared
    while owner is not None and not (isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap)):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    return owner if owner is not None and owner.mode in ("r+", "w+") else None
