"""`PyTorchFileReader`, with which libraries read a checkpoint one tensor at a time."""

from __future__ import annotations

import os
import threading
import weakref
from typing import IO, Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._operators.construction import from_numpy
from clorch._operators.factories import empty
from clorch._runtime.ir import dtypes
from clorch.serialization._archive import Archive


class PyTorchFileReader:
    """The records of a file that `torch.save` wrote, held to the same limits and checksums as in `torch.load`."""

    def __init__(self, file: str | os.PathLike[str] | IO[bytes]) -> None:
        if isinstance(file, str | os.PathLike):
            try:
                file = open(file, "rb")  # noqa: SIM115 - it is read for as long as the reader lives
            except OSError as error:
                raise RuntimeError(f"The checkpoint cannot be opened: {error}") from error
            weakref.finalize(self, file.close)
        self._archive, self._lock = Archive(file, mapped=False), threading.Lock()

    def get_all_records(self) -> list[str]:
        folder = self._archive.folder
        return [name.removeprefix(folder) for name in self._archive.entries if name.startswith(folder)]

    def has_record(self, name: str) -> bool:
        return self._archive.folder + name in self._archive.entries

    def get_record(self, name: str) -> bytes:
        return self._read(name).tobytes()

    def get_record_size(self, name: str) -> int:
        return self._archive._entry(name).file_size

    def get_record_header_offset(self, name: str) -> int:
        return self._archive._entry(name).header_offset

    def get_record_offset(self, name: str) -> int:
        with self._lock:
            return self._archive._start(self._archive._entry(name))

    def get_storage_from_record(self, name: str, numel: int, dtype: Any) -> Tensor:
        """An empty tensor whose storage holds the record. A storage class in place of a dtype stands for bytes."""
        dtype = dtype if isinstance(dtype, dtypes.dtype) else dtypes.uint8
        if (size := self.get_record_size(name)) != numel * dtype.itemsize:
            raise RuntimeError(f"The record {name} has {size} bytes, which are not {numel} elements of {dtype}")
        storage = from_numpy(self._read(name)).untyped_storage()
        return empty(0, dtype=dtype, device="cpu").set_(storage, 0, (0,))

    def _read(self, name: str) -> np.ndarray[Any, Any]:
        with self._lock:
            self._archive.checksums.found.clear()
            data = self._archive._read(name)
            self._archive.checksums.verify()
        return data
