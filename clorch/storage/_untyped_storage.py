"""`UntypedStorage`: the one handle that scripts have on a tensor's memory."""

from __future__ import annotations

import numbers
import operator
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host, over
from clorch._operators.arranging.buffers import from_file
from clorch._operators.factories import empty
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.devices import CPU, DeviceLike
from clorch._runtime.ir.layout import layout_of
from clorch._runtime.memory import leases
from clorch._runtime.memory.storage import Storage as Cell
from clorch._runtime.memory.value import from_host
from clorch.storage._elements import Elements


class _Identity:
    """What a cell keeps of its handle. The handle itself would make a cycle, so memory would be freed late."""

    def __init__(self, handle: UntypedStorage) -> None:
        self.attributes = vars(handle)
        # A subclass may have slots and a finalizer, which no later handle could take over.
        self.handle: Callable[[], Any] = weakref.ref(handle) if type(handle) is UntypedStorage else lambda: handle


class UntypedStorage(Elements):
    """A tensor's memory as bytes. It is made from a size or from a sequence of bytes."""

    __module__ = "clorch.storage"
    __slots__ = ("__dict__", "__weakref__", "_cell")

    _dtype = dtypes.uint8
    is_sparse_csr = False

    def __new__(cls, *args: Any, device: DeviceLike | None = None, **named: Any) -> UntypedStorage:
        given = [*args, *named.values()]
        if len(given) > 1 or named.keys() - {"size", "sequence"}:
            raise TypeError("UntypedStorage takes one size or one sequence, and a device")
        handle = object.__new__(cls)
        handle._cell = _new_cell(given[0] if given else 0, CPU if device is None else devices.resolve(device))
        handle._cell.identity = _Identity(handle)
        return handle

    @staticmethod
    def from_file(filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The first `nbytes` of a mapped file. Writes reach the file only if `shared`."""
        cell: Cell = from_file(os.fspath(filename), shared, nbytes, dtype=dtypes.uint8)._storage
        if shared or not nbytes:
            return handle_of(cell)
        return _part_of(leases.MappedFile(cell.shared), range(nbytes))

    @staticmethod
    def from_buffer(
        buffer: Any, byte_order: str | None = None, count: int = -1, offset: int = 0, dtype: dtypes.dtype | None = None
    ) -> UntypedStorage:
        """A copy of `count` elements of `dtype`, which start `offset` bytes into `buffer`."""
        data = np.frombuffer(buffer, np.uint8)
        if dtype is None:
            raise RuntimeError("from_buffer needs a dtype")
        if byte_order is None and dtype not in (dtypes.uint8, dtypes.int8):
            raise RuntimeError(f"from_buffer needs a byte_order for {dtype}")
        if byte_order not in (None, "big", "little", "native"):
            raise ValueError(f"byte_order is 'big', 'little' or 'native', not {byte_order!r}")
        available, leftover = divmod(data.size - offset, dtype.itemsize)
        if not 0 <= offset <= data.size or count > available or (count < 0 and leftover):
            wanted = "a whole number of" if count < 0 else count
            raise ValueError(f"From offset {offset}, {data.size} bytes do not hold {wanted} elements of {dtype}")
        data = data[offset:][: (available if count < 0 else count) * dtype.itemsize]
        if dtype is dtypes.bool:
            return holding(data != 0)
        return holding(data.copy() if byte_order in (None, "native", sys.byteorder) else swapped(data, dtype))

    def __getitem__(self, index: Any) -> Any:
        """A slice shares this storage's memory."""
        elements = self._readable()
        if not isinstance(index, slice):
            return elements[operator.index(index)].item()
        if index.step not in (None, 1) or self.device is not CPU:
            raise RuntimeError("Only a CPU storage can be sliced, and only with a step of 1")
        lease = None if self._cell.shared is None else self._cell.lease
        if isinstance(lease, leases.FilePart) and lease.span[index]:
            return _part_of(lease.file, lease.span[index])
        return handle_of(Cell.sharing(self._cell.share().view(np.uint8)[index]))

    def __setitem__(self, index: int | slice, value: int) -> None:
        if isinstance(index, slice):
            is_valid = index.step in (None, 1)
        else:
            is_valid = isinstance(index, numbers.Integral) and 0 <= index < self.size()
        if not is_valid:
            raise RuntimeError(f"Cannot write at {index!r} in a storage of {self.size()} bytes")
        self._flat()[index] = _byte(value)

    def fill_(self, value: int) -> UntypedStorage:
        self._flat().fill_(_byte(value))
        return self

    def resize_(self, size: int) -> UntypedStorage:
        """Hold `size` bytes. A tensor that then lies outside the storage raises if it is used."""
        if not isinstance(size, numbers.Integral) or size < 0:
            raise RuntimeError(f"A storage is resized to a number of bytes, not to {size!r}")
        if size != self.nbytes():
            self._cell.resize(int(size))
        return self

    def byteswap(self, dtype: dtypes.dtype) -> None:
        """Reverse the bytes of each number, taking the contents as elements of `dtype`."""
        if self.nbytes() % _number_size(dtype):
            raise RuntimeError(f"{self.nbytes()} bytes are not a whole number of elements of {dtype}")
        self.copy_(holding(swapped(self._bytes(), dtype)))

    def new(self) -> UntypedStorage:
        return UntypedStorage(device=self.device)

    @classmethod
    def _new_shared(cls, size: int, *, device: DeviceLike = "cpu") -> UntypedStorage:
        return cls(size, device=device).share_memory_()

    def mps(self) -> NoReturn:
        raise RuntimeError('clorch has no MPS device. Its devices are "cpu" and "cuda"')

    def untyped(self) -> UntypedStorage:
        return self

    def _like(self, cell: Cell) -> UntypedStorage:
        return handle_of(cell)

    def _type_name(self) -> str:
        return "torch.storage.UntypedStorage"

    def _as_tensor(self, dtype: dtypes.dtype | None) -> Tensor:
        """PyTorch takes the dtype from the elements, which are Python ints."""
        return self._flat(dtype or dtypes.int64)

    def _bytes(self) -> np.ndarray[Any, Any]:
        """The contents on the host. Use them at once, and do not write to them."""
        cell = self._cell
        whole = on_host(over(cell, cell.layout)).transpose(cell.layout.order)
        return np.ascontiguousarray(whole).reshape(-1).view(np.uint8)

    def __deepcopy__(self, memo: dict[int, Any]) -> UntypedStorage:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._bytes(), self._cell.layout.dtype, str(self.device))

    def __repr__(self) -> str:
        return self._listing("UntypedStorage(")


def _byte(value: Any) -> int:
    if not isinstance(value, numbers.Integral):
        raise RuntimeError(f"An untyped storage holds integers, not {type(value).__name__}")
    return int(value) % 256


def _new_cell(source: Any, device: devices.device) -> Cell:
    cell: Cell
    if isinstance(source, numbers.Integral):
        cell = empty(source, dtype=dtypes.uint8, device=device)._storage
    elif isinstance(source, Tensor) or not hasattr(source, "__len__"):
        raise RuntimeError(f"UntypedStorage takes a size or a sequence of integers, not {type(source).__name__}")
    else:
        cell = holding(np.fromiter(map(_byte, source), np.uint8)).to(device=device)._cell
    return cell


def _number_size(dtype: dtypes.dtype) -> int:
    return dtype.itemsize // 2 if dtype.is_complex else dtype.itemsize


def swapped(data: np.ndarray[Any, Any], dtype: dtypes.dtype) -> np.ndarray[Any, Any]:
    """A copy of these bytes in the other byte order."""
    return data.view(f"u{_number_size(dtype)}").byteswap().view(np.uint8)


def handle_of(cell: Cell) -> UntypedStorage:
    """The one handle of `cell`. Pickle and deepcopy see it once, which keeps views together."""
    identity = getattr(cell, "identity", None)
    handle: UntypedStorage | None = identity and identity.handle()
    if handle is None:
        handle = object.__new__(UntypedStorage)
        handle._cell = cell
        if identity is not None:
            handle.__dict__ = identity.attributes
        cell.identity = _Identity(handle)
    return handle


def holding(flat: np.ndarray[Any, Any]) -> UntypedStorage:
    """A CPU storage that takes over `flat`."""
    value = from_host(flat)
    return handle_of(Cell(value, layout_of(value.spec)))


def _part_of(file: leases.MappedFile, span: range) -> UntypedStorage:
    """Other shared memory is copied at each use, which is too slow for weights."""
    return handle_of(Cell.sharing(*file.part(span)))


def _unpickled(data: np.ndarray[Any, Any], dtype: dtypes.dtype, device: str) -> UntypedStorage:
    # An array that owns no memory may be a view of the pickler's source, passed out of band.
    return holding((data if data.flags.owndata else data.copy()).view(dtype._numpy)).to(device=device)


_unpickled.__module__ = "clorch.storage"
