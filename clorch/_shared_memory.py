"""Storages whose writes other processes see: by inheriting a mapping in a fork, or by being sent its file."""

from __future__ import annotations

import mmap
import os
import tempfile
import weakref
from multiprocessing import reduction
from typing import Any

import numpy as np

from clorch._runtime import dtypes
from clorch._runtime.storage import Storage
from clorch._runtime.value import without_data
from clorch.storage import UntypedStorage, _handle

_descriptors: weakref.WeakKeyDictionary[Storage, int] = weakref.WeakKeyDictionary()


def is_shared(storage: UntypedStorage) -> bool:
    return storage._cell in _descriptors


def share(storage: UntypedStorage) -> None:
    if storage.device.type == "meta":
        raise RuntimeError("A meta tensor has no memory to share")
    if storage.is_cuda or is_shared(storage):
        return
    cell = storage._cell
    with tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as file:
        file.write(storage._bytes().data)
        file.write(b"\0")  # An empty file cannot be mapped.
        file.flush()
        descriptor = os.dup(file.fileno())
    cell.shared = _mapped(descriptor, storage.nbytes(), cell.layout.dtype)
    cell.value = without_data(cell.layout.spec)
    _keep(cell, descriptor)


def _mapped(descriptor: int, nbytes: int, dtype: dtypes.dtype) -> np.ndarray[Any, Any]:
    return np.frombuffer(mmap.mmap(descriptor, 0), dtype._numpy, nbytes // dtype.itemsize)


def _keep(cell: Storage, descriptor: int) -> None:
    _descriptors[cell] = descriptor
    weakref.finalize(cell, os.close, descriptor)


def _reduce(storage: UntypedStorage) -> tuple[Any, ...]:
    if not is_shared(storage):
        return storage.__reduce__()
    cell = storage._cell
    return _attached, (reduction.DupFd(_descriptors[cell]), storage.nbytes(), cell.layout.dtype)


def _attached(duplicate: Any, nbytes: int, dtype: dtypes.dtype) -> UntypedStorage:
    descriptor = duplicate.detach()
    cell = Storage.sharing(_mapped(descriptor, nbytes, dtype))
    _keep(cell, descriptor)
    return _handle(cell)


reduction.ForkingPickler.register(UntypedStorage, _reduce)
