"""The terms on which code outside clorch holds a storage's memory, where that is more than a NumPy view."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import sys
import weakref
from typing import Any

import numpy as np

from clorch._runtime.system.ownership import is_sole_holder, is_sole_view

Memory = np.ndarray[Any, Any]

# Below this size, copying the memory at each read is as quick as asking whether it has changed.
_SMALLEST_MIRRORED_BYTES = 64 << 10
_ALIGNMENT = 64
# The top three bits of an entry in /proc/self/pagemap: present, swapped out, and still the file's own page.
_STATE_SHIFT, _COPIED_STATES = 61, np.array([False, False, True, False, True, False, True, False])


class Lease:
    """Memory that a NumPy array shares, or that is pinned: C code has its address, and may use it at any time."""

    is_pinned = False
    # A file can be overwritten, so no value may lie in one.
    is_in_file = False

    def is_exclusive(self, memory: Memory) -> bool:
        """Whether no other array reaches it."""
        return is_sole_view(memory)

    def is_untouched(self, memory: Memory) -> bool:
        """Whether it is known not to have changed. If not, each read copies it."""
        return False

    def end(self, memory: Memory) -> None:
        """Nothing will read `memory` through this lease again."""


class _PrivateMapping(Lease):
    """Memory that is a private mapping, so Linux can say whether any of its pages was written."""

    _may_be_untouched = True

    def is_exclusive(self, memory: Memory) -> bool:
        return is_sole_holder(memory, "base")

    def is_untouched(self, memory: Memory) -> bool:
        self._may_be_untouched = self._may_be_untouched and not _has_copied_pages(memory)
        return self._may_be_untouched


def _has_copied_pages(memory: Memory) -> bool:
    start = memory.__array_interface__["data"][0]
    first, last = start // mmap.PAGESIZE, (start + memory.nbytes - 1) // mmap.PAGESIZE
    table, length = _page_table(os.getpid()), 8 * (last - first + 1)
    entries = b"" if table is None else os.pread(table, length, 8 * first)
    return len(entries) != length or bool(_COPIED_STATES[np.frombuffer(entries, np.uint64) >> _STATE_SHIFT].any())


@functools.cache
def _page_table(process: int) -> int | None:
    try:
        return os.open("/proc/self/pagemap", os.O_RDONLY)
    except OSError:
        return None


def for_c_code(flat: Memory) -> tuple[Memory, Lease, Memory | None]:
    """New memory with these contents, its lease, and a mirror that shares its pages until they are written."""
    if flat.nbytes < _SMALLEST_MIRRORED_BYTES or sys.platform != "linux" or _page_table(os.getpid()) is None:
        room = np.empty(flat.nbytes + _ALIGNMENT, np.uint8)
        memory = room[-room.ctypes.data % _ALIGNMENT :][: flat.nbytes].view(flat.dtype)
        memory[...] = flat
        return memory, Lease(), None
    with open(os.memfd_create("clorch"), "wb") as file:
        file.write(flat.view(np.uint8).data)
        file.flush()
        memory, mirror = (mapped(file.fileno(), flat.nbytes, way) for way in (mmap.ACCESS_COPY, mmap.ACCESS_READ))
    # A view, so that the memory's holders can be counted through its base.
    return np.frombuffer(memory, flat.dtype)[:], _PrivateMapping(), np.frombuffer(mirror, flat.dtype)


class MappedFile:
    """A private mapping of a file, which is cut into storages."""

    def __init__(self, memory: Memory) -> None:
        self._buffer = memoryview(memory.data)
        self._parts: list[tuple[range, weakref.ref[Memory]]] = []

    def part(self, span: range) -> tuple[Memory, FilePart]:
        own = np.frombuffer(self._buffer, np.uint8, len(span), span.start)
        self._parts.append((span, weakref.ref(own)))
        return own[:], FilePart(self, span)

    def is_shared(self, span: range) -> bool:
        overlapping = (own for other, own in self._parts if other.start < span.stop and span.start < other.stop)
        alive = (own for own in overlapping if own() is not None)
        return next(alive, None) is not None and next(alive, None) is not None


class FilePart(_PrivateMapping):
    is_in_file = True

    def __init__(self, file: MappedFile, span: range) -> None:
        self.file, self.span = file, span

    def is_exclusive(self, memory: Memory) -> bool:
        return super().is_exclusive(memory) and not self.file.is_shared(self.span)

    def end(self, memory: Memory) -> None:
        """The file stays mapped for its other parts, and would count as a second copy of this one."""
        start = -(-memory.ctypes.data // mmap.PAGESIZE) * mmap.PAGESIZE
        length = (memory.ctypes.data + memory.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
        if length > 0 and self.is_untouched(memory):
            _libc().madvise(start, length, mmap.MADV_DONTNEED)


def mapped(descriptor: int, nbytes: int, access: int) -> Any:
    """A buffer. Python's `mmap` would keep a descriptor open for each, and a process often may have only 1024."""
    protection = mmap.PROT_READ | mmap.PROT_WRITE * (access != mmap.ACCESS_READ)
    sharing = mmap.MAP_PRIVATE if access == mmap.ACCESS_COPY else mmap.MAP_SHARED
    address = _libc().mmap(None, nbytes, protection, sharing, descriptor, 0)
    if address == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"Cannot map {nbytes:,} bytes of memory: {os.strerror(code)}")
    pages = (ctypes.c_byte * nbytes).from_address(address)
    weakref.finalize(pages, _libc().munmap, address, nbytes).atexit = False
    return memoryview(pages).toreadonly() if access == mmap.ACCESS_READ else pages


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.mmap.restype = ctypes.c_ssize_t
    libc.munmap.argtypes = [ctypes.c_ssize_t, ctypes.c_size_t]
    libc.madvise.argtypes = [ctypes.c_ssize_t, ctypes.c_size_t, ctypes.c_int]
    return libc


def made_writable(memory: Memory) -> Memory | None:
    """The same memory without its read-only flag, which PyTorch ignores. None if its pages cannot be written."""
    if not memory.size:
        return memory.copy()
    raw = (ctypes.c_byte * memory.nbytes).from_address(memory.ctypes.data)
    raw.owner = memory  # type: ignore[attr-defined]
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as source, open(writing, "wb", buffering=0) as sink:
        # Where a store would crash the process, the system returns an error.
        sink.write(memoryview(raw)[:1])
        try:
            source.readinto(memoryview(raw)[:1])
        except OSError:
            return None
    return np.frombuffer(memoryview(raw), memory.dtype)
