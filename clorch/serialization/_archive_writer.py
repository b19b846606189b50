"""Writes PyTorch's zip format. zipfile makes the headers, but would always copy the data and sum it."""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from typing import IO, Any

from clorch.serialization._archive import CHUNK_BYTES
from clorch.utils.serialization import config

_ZIP64_FROM = 1 << 30
_PADDING_FIELD = struct.Struct("<2sH")
_LARGEST_ALIGNMENT = 1 << 15


def write_chunks(file: Any, data: Any) -> None:
    for start in range(0, len(data), CHUNK_BYTES):
        file.write(memoryview(data)[start : start + CHUNK_BYTES])


class _Counting:
    """Makes zipfile stream, and count positions from the archive's start wherever in the file that is."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.written = file, 0

    def write(self, data: Any) -> int:
        self.file.write(data)
        self.written += len(data)
        return len(data)

    def tell(self) -> int:
        return self.written

    def flush(self) -> None:
        pass


class ArchiveWriter:
    """Writes records, and then their directory. In a file that `is_new`, seeking leaves zeros."""

    def __init__(self, file: IO[bytes], is_new: bool) -> None:
        self.alignment, self.with_checksums = config.save.storage_alignment, config.save.compute_crc32
        if not isinstance(self.alignment, int) or not 1 <= self.alignment <= _LARGEST_ALIGNMENT:
            raise ValueError(f"config.save.storage_alignment is from 1 to {_LARGEST_ALIGNMENT}, not {self.alignment!r}")
        self.sink: Any = _Counting(file)
        self.may_seek = is_new and file.seekable()
        self.entries: list[zipfile.ZipInfo] = []

    def add(self, name: str, data: Any) -> None:
        self._begin(name, len(data), zlib.crc32(data) if self.with_checksums else 0)
        write_chunks(self.sink, data)

    def reserve(self, name: str, nbytes: int) -> None:
        """A record of zeros. It has no checksum, so that its bytes can be filled in later."""
        self._begin(name, nbytes, 0)
        if self.may_seek:
            self.sink.file.seek(nbytes, io.SEEK_CUR)
            self.sink.written += nbytes
        else:
            for start in range(0, nbytes, CHUNK_BYTES):
                self.sink.write(bytes(min(CHUNK_BYTES, nbytes - start)))

    def _begin(self, name: str, nbytes: int, checksum: int) -> None:
        entry, zip64 = zipfile.ZipInfo(f"archive/{name}"), nbytes >= _ZIP64_FROM
        entry.CRC, entry.file_size, entry.compress_size = checksum, nbytes, nbytes
        entry.header_offset, entry.external_attr = self.sink.written, 0o600 << 16
        # Padding in an extra field aligns the data, so that it can be used where it is mapped.
        padding = -(self.sink.written + len(entry.FileHeader(zip64)) + _PADDING_FIELD.size) % self.alignment
        entry.extra = _PADDING_FIELD.pack(b"FB", padding) + bytes(padding)
        self.sink.write(entry.FileHeader(zip64))
        entry.extra = b""
        self.entries.append(entry)

    def finish(self) -> None:
        with zipfile.ZipFile(self.sink, "w") as directory:
            directory.filelist.extend(self.entries)
