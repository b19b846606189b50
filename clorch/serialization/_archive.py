"""Reads PyTorch's zip format: one folder holding `data.pkl`, and the bytes of each storage as `data/KEY`."""

from __future__ import annotations

import contextlib
import functools
import io
import mmap
import struct
import sys
import threading
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from clorch.serialization import _options

SIGNATURE = b"PK\x03\x04"

_LOCAL_HEADER = struct.Struct("<4s22xHH")
CHUNK_BYTES = 16 << 20
_THREAD_FROM_BYTES = 1 << 20

# PyTorch never compresses, but a checkpoint may have been zipped again. Weights shrink by a tenth or so.
_MOST_EXPANSION = 100
_FREE_BYTES = 256 << 20
_FREE_PICKLE_BYTES = 4 << 20


def damaged(cause: str) -> RuntimeError:
    return RuntimeError(f"The checkpoint is damaged or incomplete: {cause}")


def require_modest_expansion(claimed: int, stored: int, free: int = _FREE_BYTES) -> None:
    """Up to `free` bytes may come from any number of stored ones."""
    if claimed > max(free, _MOST_EXPANSION * stored):
        raise RuntimeError(
            f"The checkpoint expands {stored} bytes to {claimed}, past the limit of {_MOST_EXPANSION} times. "
            "If you trust it, zip it again without compression"
        )


def _is_zipfile(f: IO[bytes]) -> bool:
    start = f.tell()
    head = f.read(len(SIGNATURE))
    f.seek(start)
    return head == SIGNATURE


def read_exactly(file: Any, nbytes: int, on_chunk: Callable[[memoryview], None] | None = None) -> np.ndarray[Any, Any]:
    data, filled = np.empty(nbytes, np.uint8), 0
    while filled < nbytes:
        count = _read_into(file, data.data[filled : filled + CHUNK_BYTES])
        if not count:
            raise damaged(f"a record ends after {filled} of its {nbytes} bytes")
        if on_chunk is not None:
            on_chunk(data.data[filled : filled + count])
        filled += count
    return data


def _read_into(file: Any, target: memoryview) -> int:
    # A raw file's subclass that defines only `read` inherits a `readinto` that does not work.
    with contextlib.suppress(AttributeError, NotImplementedError, io.UnsupportedOperation):
        return int(file.readinto(target) or 0)
    chunk = file.read(len(target))
    target[: len(chunk)] = chunk
    return len(chunk)


class _Checksums:
    """Sums one chunk in another thread while the next is read, since both take about as long."""

    def __init__(self) -> None:
        self.found: dict[zipfile.ZipInfo, int] = {}
        self.thread: threading.Thread | None = None

    def add(self, entry: zipfile.ZipInfo, chunk: memoryview) -> None:
        self._wait()
        if len(chunk) >= _THREAD_FROM_BYTES:
            with contextlib.suppress(RuntimeError):  # No thread can start while Python shuts down.
                thread = threading.Thread(target=self._sum, args=(entry, chunk))
                thread.start()
                self.thread = thread
        if self.thread is None:
            self._sum(entry, chunk)

    def _sum(self, entry: zipfile.ZipInfo, chunk: memoryview) -> None:
        self.found[entry] = zlib.crc32(chunk, self.found.get(entry, 0))

    def _wait(self) -> None:
        if self.thread is not None:
            self.thread.join()
            self.thread = None

    def verify(self) -> None:
        self._wait()
        for entry, checksum in self.found.items():
            if checksum != entry.CRC:
                raise damaged(
                    f"the checksum of {entry.filename} does not match. If the data was changed on purpose, "
                    "as through a shared mapping, load it with mmap=True"
                )


class Archive:
    """A zip checkpoint whose stated sizes have been checked against the file's real one."""

    def __init__(self, file: IO[bytes], mapped: bool) -> None:
        self.file, self.size = file, file.seek(0, io.SEEK_END)
        try:
            self.zip = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError) as error:
            raise damaged(f"failed reading the zip archive's central directory ({error})") from None
        self.entries = {entry.filename: entry for entry in self.zip.infolist()}
        self.folder = self._folder()
        self._check_sizes()
        self.writes_through = mapped and _options.get_default_mmap_options() == getattr(mmap, "MAP_SHARED", -1)
        self.mapping: Any = None
        if self.writes_through:
            self.mapping = np.memmap(file.name, np.uint8, "r+")
        elif mapped:
            self.mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.checksums = _Checksums()
        self.pickled = self._read("data.pkl").tobytes()
        is_stated = self.folder + "byteorder" in self.entries
        order = self._read("byteorder").tobytes() if is_stated else _options.assumed_byte_order().encode()
        self.checksums.verify()
        if order not in (b"little", b"big"):
            raise damaged(f"its byte order is {order[:20]!r}")
        self.swapped = order.decode() != sys.byteorder
        if self.swapped and self.writes_through:
            raise RuntimeError("A file in the other byte order cannot be mapped with MAP_SHARED")

    def _folder(self) -> str:
        found = [name for name in self.entries if name.partition("/")[2] == "data.pkl"]
        if len(found) != 1:
            raise RuntimeError(
                f"This zip archive is not a checkpoint: it has {len(found)} folders with a data.pkl, not one. "
                "If a checkpoint is inside it, extract that first"
            )
        folder = found[0].removesuffix("data.pkl")
        if folder + "constants.pkl" in self.entries:
            raise RuntimeError("This is a TorchScript archive, which clorch cannot load. Save a state_dict() instead")
        return folder

    def _check_sizes(self) -> None:
        entries, pickled = self.entries.values(), self.entries[self.folder + "data.pkl"]
        if sum(entry.compress_size for entry in entries) > self.size:
            raise damaged(f"its records claim more than the file's {self.size} bytes")
        require_modest_expansion(sum(entry.file_size for entry in entries), self.size)
        require_modest_expansion(pickled.file_size, pickled.compress_size, _FREE_PICKLE_BYTES)

    def size_of(self, key: str) -> int:
        return self._entry(f"data/{key}").file_size

    def record(self, key: str) -> np.ndarray[Any, Any]:
        entry = self._entry(f"data/{key}")
        if self.mapping is None:
            return self._read(f"data/{key}")
        if entry.compress_type != zipfile.ZIP_STORED:
            raise RuntimeError("mmap=True needs a checkpoint that is not compressed")
        return np.frombuffer(self.mapping, np.uint8, entry.file_size, self._start(entry))

    def _entry(self, name: str) -> zipfile.ZipInfo:
        entry = self.entries.get(self.folder + name)
        if entry is None:
            raise damaged(f"the record {name} is missing")
        if not 0 <= entry.header_offset <= self.size - _LOCAL_HEADER.size:
            raise damaged(f"the record {name} lies outside the file")
        return entry

    def _start(self, entry: zipfile.ZipInfo) -> int:
        if entry.file_size != entry.compress_size:
            raise damaged(f"the size of {entry.filename} is wrong")
        self.file.seek(entry.header_offset)
        signature, name, extra = _LOCAL_HEADER.unpack(self.file.read(_LOCAL_HEADER.size))
        start: int = entry.header_offset + _LOCAL_HEADER.size + name + extra
        if signature != SIGNATURE or start + entry.file_size > self.size:
            raise damaged(f"{entry.filename} is not where the zip directory says")
        return start

    def _read(self, name: str) -> np.ndarray[Any, Any]:
        entry = self._entry(name)
        if entry.flag_bits & 1 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise RuntimeError(f"{entry.filename} is encrypted, or compressed by a method other than deflate")
        if entry.compress_type == zipfile.ZIP_DEFLATED:
            try:
                with self.zip.open(entry) as record:
                    return read_exactly(record, entry.file_size)
            except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
                raise damaged(f"{entry.filename} does not decompress ({error})") from None
        self.file.seek(self._start(entry))
        # PyTorch writes zero when told to skip checksums.
        return read_exactly(
            self.file, entry.file_size, functools.partial(self.checksums.add, entry) if entry.CRC else None
        )
