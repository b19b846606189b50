"""Storages whose writes other processes see: by inheriting a mapping in a fork, or by being sent its file."""

from __future__ import annotations

import contextlib
import mmap
import os
import secrets
import tempfile
import weakref
from multiprocessing import reduction, util
from pathlib import Path
from typing import Any

import numpy as np

from clorch._runtime.ir import dtypes
from clorch._runtime.ir.devices import CPU
from clorch._runtime.memory import leases
from clorch._runtime.memory.storage import Storage
from clorch._runtime.system.drafts import scratch_folder
from clorch.storage._addresses import mapped_file_of
from clorch.storage._untyped_storage import UntypedStorage, handle_of

strategy = "file_descriptor"

# A storage holds its file by a descriptor, or by a hard link of its own. Either way the system counts the holders.
_files: weakref.WeakKeyDictionary[Storage, int | str] = weakref.WeakKeyDictionary()
# The folder of links that each process has made, with what removes it, by process id.
_folders: dict[int, tuple[Path, contextlib.ExitStack[Any], util.Finalize[Any]]] = {}


def is_shared(storage: UntypedStorage) -> bool:
    return storage._cell in _files


def share(storage: UntypedStorage) -> None:
    if storage.device.type == "meta":
        raise RuntimeError("A meta tensor has no memory to share")
    if storage.is_cuda or is_shared(storage):
        return
    cell = storage._cell
    folder = _own_folder() if strategy == "file_system" else None
    with (
        tempfile.NamedTemporaryFile(dir=folder) if folder else tempfile.TemporaryFile(dir=_memory_folder()) as file,
        cell.lock(),
    ):
        file.write(storage._bytes().data)
        file.write(b"\0")  # An empty file cannot be mapped.
        file.flush()
        cell.move_to(_mapped(file.fileno(), storage.nbytes(), cell.layout.dtype))
        _hold(cell, _new_link(file.name, folder) if folder else os.dup(file.fileno()))


def _mapped(descriptor: int, nbytes: int, dtype: dtypes.dtype) -> np.ndarray[Any, Any]:
    return np.frombuffer(
        leases.mapped(descriptor, nbytes + 1, mmap.ACCESS_WRITE), dtype._numpy, nbytes // dtype.itemsize
    )


def _memory_folder() -> Path:
    return Path("/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir())


def _own_folder() -> Path:
    """Holds this process's links, so that another can clear them away if it is killed."""
    if os.getpid() in _folders and _folders[os.getpid()][0].exists():
        folder, cleanup, finalizer = _folders[os.getpid()]
        if finalizer.still_active():
            return folder
    else:
        cleanup = contextlib.ExitStack()
        folder = cleanup.enter_context(scratch_folder(_memory_folder()))
    _folders[os.getpid()] = folder, cleanup, util.Finalize(None, cleanup.close, exitpriority=-20)
    return folder


def _new_link(path: str, folder: Path) -> str:
    link = os.path.join(folder, f"clorch_{secrets.token_hex(12)}")
    os.link(path, link)
    return link


def _hold(cell: Storage, file: int | str) -> None:
    _files[cell] = file
    if isinstance(file, int):
        weakref.finalize(cell, os.close, file).atexit = False
        return
    # Unlike weakref's, this runs when a child process ends, after its queues have drained, and not in a fork.
    finalizer, holder = util.Finalize(cell, os.unlink, (file,), exitpriority=-10), os.getpid()

    def hold_again(cell: Storage) -> None:
        """A fork server's child drops its finalizers after it has received its arguments."""
        if os.getpid() == holder and not finalizer.still_active():
            _own_folder()
            _hold(cell, file)

    util.register_after_fork(cell, hold_again)


def _reduce(storage: UntypedStorage) -> tuple[Any, ...]:
    """A CPU tensor that is sent to another process becomes shared, as in PyTorch."""
    if storage.device is not CPU:
        return storage.__reduce__()
    mapping = mapped_file_of(storage._cell)
    if mapping is not None and storage.nbytes() and mapping.filename and os.path.exists(mapping.filename):
        start = mapping.offset + storage._cell.shared.ctypes.data - mapping.ctypes.data
        return _mapped_again, (mapping.filename, start, storage.nbytes())
    share(storage)
    file = _files[storage._cell]
    # The receiver's link lies outside this process's folder, which may be gone before it is received.
    ticket = reduction.DupFd(file) if isinstance(file, int) else _new_link(file, _memory_folder())
    return _attached, (ticket, storage.nbytes(), storage._cell.layout.dtype)


def _mapped_again(filename: str, start: int, nbytes: int) -> UntypedStorage:
    return handle_of(Storage.sharing(np.asarray(np.memmap(filename, np.uint8, "r+", start, nbytes))))


def _attached(ticket: Any, nbytes: int, dtype: dtypes.dtype) -> UntypedStorage:
    if isinstance(ticket, str):
        file = _new_link(ticket, _own_folder())
        os.unlink(ticket)
    else:
        file = ticket.detach()
    with open(file, "r+b", buffering=0, closefd=isinstance(file, str)) as opened:
        cell = Storage.sharing(_mapped(opened.fileno(), nbytes, dtype))
    _hold(cell, file)
    return handle_of(cell)


reduction.ForkingPickler.register(UntypedStorage, _reduce)
