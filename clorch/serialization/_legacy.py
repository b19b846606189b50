"""The format from before PyTorch 1.6: five pickles in a row, then each storage's length and bytes."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from clorch import storage
from clorch.serialization._archive import damaged, read_exactly
from clorch.serialization._archive_writer import write_chunks
from clorch.serialization._opcodes import Global, instructions

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
PROTOCOL_VERSION = 1001
_TYPE_SIZES = {"short": 2, "int": 4, "long": 4}
_PLATFORM = {"protocol_version": PROTOCOL_VERSION, "little_endian": True, "type_sizes": _TYPE_SIZES}
# The first pickle holds only the magic number: as bytes from protocol 2 on, and as digits before.
_MAGIC_SPELLINGS = (MAGIC_NUMBER.to_bytes(10, "little"), str(MAGIC_NUMBER).encode())
_ITEMSIZES = {name: dtype.itemsize for dtype, name in storage._dtype_to_storage_type_map().items()}
_ITEMSIZES["UntypedStorage"] = 1

HEAD_BYTES = 32


def recognizes(head: bytes) -> bool:
    return any(spelling in head for spelling in _MAGIC_SPELLINGS)


def write(file: IO[bytes], pickled: bytes, storages: dict[str, storage.TypedStorage], protocol: int) -> None:
    for header in (MAGIC_NUMBER, PROTOCOL_VERSION, _PLATFORM):
        file.write(pickle.dumps(header, protocol))
    file.write(pickled + pickle.dumps(list(storages), protocol))
    for each in storages.values():
        file.write(each.size().to_bytes(8, "little"))
        write_chunks(file, each.untyped()._bytes()[: each.size() * each.element_size()])


class _Clamped:
    """A file sets aside as much memory as a read asks for, so this asks for no more than the file has."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self.file, self.size, self.readline, self.tell = file, size, file.readline, file.tell

    def read(self, count: int) -> bytes:
        if count > self.size:
            raise ValueError(f"it claims {count} bytes of a file of {self.size}")
        return self.file.read(count)


class Stream:
    """A checkpoint in this format. Finding the storages first lets tensors have their data as they are built."""

    swapped = writes_through = False

    def __init__(self, file: IO[bytes]) -> None:
        start = file.tell()
        self.file, self.size = file, file.seek(0, io.SEEK_END)
        file.seek(start)
        try:
            _, version, _ = (self._constants() for _ in range(3))
            start = file.tell()
            itemsizes = dict(self._references())
            length = file.tell() - start
            file.seek(start)
            self.pickled = file.read(length)
            keys = dict.fromkeys(key for key in self._constants() if isinstance(key, str))
        except (ValueError, OverflowError) as error:
            raise damaged(f"one of its pickles cannot be read ({error})") from None
        if PROTOCOL_VERSION not in version:
            raise RuntimeError("The checkpoint has a protocol version that is not known")
        self.places = {key: self._skip_storage(key, itemsizes) for key in keys}
        self.end = file.tell()

    def _constants(self) -> list[Any]:
        return [each.recent[-1] for each in instructions(_Clamped(self.file, self.size))]

    def _references(self) -> Iterable[tuple[str, int]]:
        """The key and item size of each storage that the next pickle refers to."""
        for each in instructions(_Clamped(self.file, self.size)):
            if each.opcode == "BINPERSID":
                for tag, kind, key in zip(each.recent, each.recent[1:], each.recent[2:], strict=False):
                    if tag == "storage" and isinstance(kind, Global):
                        yield str(key), _ITEMSIZES.get(kind.name, 0)

    def _skip_storage(self, key: str, itemsizes: dict[str, int]) -> tuple[int, int]:
        if not itemsizes.get(key):
            raise damaged(f"storage {key} has no known type")
        start = self.file.tell() + 8
        nbytes = int.from_bytes(self.file.read(8), "little") * itemsizes[key]
        if start + nbytes > self.size:
            raise damaged(f"storage {key} runs past the end of the file")
        self.file.seek(start + nbytes)
        return start, nbytes

    def size_of(self, key: str) -> int:
        if key not in self.places:
            raise damaged(f"the record of storage {key} is missing")
        return self.places[key][1]

    def record(self, key: str) -> np.ndarray[Any, Any]:
        start, nbytes = self.places[key]
        self.file.seek(start)
        data = read_exactly(self.file, nbytes)
        self.file.seek(self.end)  # Several checkpoints may follow each other in one file.
        return data
