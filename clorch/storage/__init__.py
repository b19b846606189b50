"""The memory behind a tensor as scripts see it."""

from __future__ import annotations

import io
import operator
import os
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host, over
from clorch._operators.arranging.buffers import from_file
from clorch._operators.construction import legacy_tensor
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.devices import CPU, META, DeviceLike
from clorch._runtime.ir.layout import Layout, layout_of, spec_of
from clorch._runtime.memory import leases
from clorch._runtime.memory.storage import Storage as _Cell
from clorch._runtime.memory.value import from_host
from clorch.storage._addresses import address_of

__all__ = [
    "BFloat16Storage",
    "BoolStorage",
    "ByteStorage",
    "CharStorage",
    "ComplexDoubleStorage",
    "ComplexFloatStorage",
    "DoubleStorage",
    "FloatStorage",
    "HalfStorage",
    "IntStorage",
    "LongStorage",
    "ShortStorage",
    "Storage",
    "TypedStorage",
    "UntypedStorage",
    "is_storage",
]
__getattr__ = missing_names(__name__)

# A handle keeps its cell alive, so an id here is never stale.
_handles: weakref.WeakValueDictionary[int, UntypedStorage] = weakref.WeakValueDictionary()
_pinned: weakref.WeakSet[_Cell] = weakref.WeakSet()


class _Elements:
    """A cell seen as a flat run of elements."""

    _cell: _Cell
    _dtype: dtypes.dtype

    def _flat(self) -> Tensor:
        return over(self._cell, layout_of(spec_of((self.size(),), self._dtype, self.device)))

    def _like(self, cell: _Cell) -> Any:
        raise NotImplementedError

    @property
    def device(self) -> devices.device:
        return self._cell.layout.device

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def nbytes(self) -> int:
        return self._cell.layout.spec.nbytes

    def element_size(self) -> int:
        return self._dtype.itemsize

    def size(self) -> int:
        return self.nbytes() // self._dtype.itemsize

    __len__ = size

    def data_ptr(self) -> int:
        """On the CPU, the address of the contents. C code may keep it, and read and write there."""
        return address_of(self._cell)

    def is_pinned(self, device: DeviceLike = "cuda") -> bool:
        return self._cell in _pinned

    def tolist(self) -> list[Any]:
        return list(self._flat().tolist())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __getitem__(self, index: Any) -> Any:
        return self._flat()[operator.index(index)].item()

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._flat()[index] = value

    def fill_(self, value: Any) -> Any:
        self._flat().fill_(value)
        return self

    def copy_(self, source: _Elements, non_blocking: bool | None = None) -> Any:
        if source.nbytes() != self.nbytes():
            raise RuntimeError(f"Cannot copy {source.nbytes()} bytes into a storage of {self.nbytes()}")
        _handle(self._cell)._flat().copy_(_handle(source._cell)._flat())
        return self

    def clone(self) -> Any:
        cell = self._cell
        return self._like(_Cell(cell.read(cell.layout, 0), cell.layout))

    __copy__ = clone

    def to(self, *, device: DeviceLike, non_blocking: bool = False) -> Any:
        place, cell = devices.resolve(device), self._cell
        if place is self.device:
            return self
        value = cell.read(cell.layout, 0).moved_to(place)
        return self._like(_Cell(value, layout_of(value.spec, cell.layout.strides)))

    def cpu(self) -> Any:
        return self.to(device=CPU)

    def cuda(self, device: DeviceLike | None = None, non_blocking: bool = False) -> Any:
        return self.to(device="cuda" if device is None else device)

    def _listing(self, kind: str) -> str:
        rows = "...\n" if self.device is META else "".join(f" {element}\n" for element in self)
        return f"{rows}[torch.storage.{kind}device={self.device}) of size {self.size()}]"


class UntypedStorage(_Elements):
    """A tensor's memory as bytes. It is made from a size or from a sequence of bytes."""

    _dtype = dtypes.uint8

    def __new__(cls, *args: Any, device: DeviceLike | None = None) -> UntypedStorage:
        return _handle(_new_cell(dtypes.uint8, args, device))

    @staticmethod
    def from_file(filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The first `nbytes` of a mapped file. Writes reach the file only if `shared`."""
        cell: _Cell = from_file(os.fspath(filename), shared, nbytes, dtype=dtypes.uint8)._storage
        if shared or not nbytes:
            return _handle(cell)
        return _part_of(leases.MappedFile(cell.shared), range(nbytes))

    def __getitem__(self, index: Any) -> Any:
        """A slice shares this storage's memory."""
        if not isinstance(index, slice):
            return super().__getitem__(index)
        if index.step not in (None, 1) or self.device is not CPU:
            raise RuntimeError("Only a CPU storage can be sliced, and only with a step of 1")
        lease = None if self._cell.shared is None else self._cell.lease
        if isinstance(lease, leases.FilePart) and lease.span[index]:
            return _part_of(lease.file, lease.span[index])
        return _handle(_Cell.sharing(self._cell.share().view(np.uint8)[index]))

    def _like(self, cell: _Cell) -> UntypedStorage:
        return _handle(cell)

    def _bytes(self) -> np.ndarray[Any, Any]:
        """The contents on the host. Use them at once, and do not write to them."""
        cell = self._cell
        whole = on_host(over(cell, cell.layout)).transpose(cell.layout.order)
        return np.ascontiguousarray(whole).reshape(-1).view(np.uint8)

    def untyped(self) -> UntypedStorage:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._bytes(), self._cell.layout.dtype, str(self.device))

    def __repr__(self) -> str:
        return self._listing("UntypedStorage(")


class TypedStorage(_Elements):
    """A tensor's memory as elements of one dtype."""

    def __init__(
        self,
        *args: Any,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
        wrap_storage: UntypedStorage | None = None,
        _internal: bool = False,
    ) -> None:
        self._dtype = dtypes.default if dtype is None else dtypes.resolve(dtype)
        if wrap_storage is None:
            self._cell = _new_cell(self._dtype, args, device)
        elif args or device is not None or dtype is None:
            raise RuntimeError("TypedStorage takes 'wrap_storage' together with 'dtype', and with nothing else")
        elif not isinstance(wrap_storage, UntypedStorage):
            raise TypeError(f"wrap_storage takes an UntypedStorage, not {type(wrap_storage)}")
        else:
            self._cell = wrap_storage._cell

    def _like(self, cell: _Cell) -> TypedStorage:
        return _typed(_handle(cell), self._dtype)

    @property
    def dtype(self) -> dtypes.dtype:
        return self._dtype

    def untyped(self) -> UntypedStorage:
        return _handle(self._cell)

    def __reduce__(self) -> tuple[Any, ...]:
        return _typed, (self.untyped(), self._dtype)

    def __repr__(self) -> str:
        return self._listing(f"TypedStorage(dtype={self._dtype}, ")


class _NamedStorage(TypedStorage):
    """The classes that checkpoints name to give a storage's dtype."""

    dtype: ClassVar[dtypes.dtype]

    def __init__(self, *args: Any, wrap_storage: UntypedStorage | None = None) -> None:
        super().__init__(*args, dtype=self.dtype, wrap_storage=wrap_storage)


_CLASSES: dict[dtypes.dtype, type[_NamedStorage]] = {}


def _named(name: str, dtype: dtypes.dtype) -> type[_NamedStorage]:
    _CLASSES[dtype] = type(name, (_NamedStorage,), {"dtype": dtype, "__module__": "clorch"})
    return _CLASSES[dtype]


BoolStorage = _named("BoolStorage", dtypes.bool)
ByteStorage = _named("ByteStorage", dtypes.uint8)
CharStorage = _named("CharStorage", dtypes.int8)
ShortStorage = _named("ShortStorage", dtypes.int16)
IntStorage = _named("IntStorage", dtypes.int32)
LongStorage = _named("LongStorage", dtypes.int64)
HalfStorage = _named("HalfStorage", dtypes.float16)
BFloat16Storage = _named("BFloat16Storage", dtypes.bfloat16)
FloatStorage = Storage = _named("FloatStorage", dtypes.float32)
DoubleStorage = _named("DoubleStorage", dtypes.float64)
ComplexFloatStorage = _named("ComplexFloatStorage", dtypes.complex64)
ComplexDoubleStorage = _named("ComplexDoubleStorage", dtypes.complex128)


def is_storage(obj: object, /) -> bool:
    return isinstance(obj, _Elements)


def _new_cell(dtype: dtypes.dtype, args: tuple[Any, ...], device: DeviceLike | None) -> _Cell:
    if len(args) > 1:
        raise TypeError(f"a storage is made from one size or one sequence, not from {len(args)} arguments")
    if args and hasattr(args[0], "__len__"):
        args = (list(args[0]),)
    return legacy_tensor(dtype, *args, device=device)._storage


def _handle(cell: _Cell) -> UntypedStorage:
    """The one handle of `cell`. Pickle and deepcopy see it once, which keeps views together."""
    handle = _handles.get(id(cell))
    if handle is None:
        handle = _handles[id(cell)] = object.__new__(UntypedStorage)
        handle._cell = cell
    return handle


def _typed(untyped: UntypedStorage, dtype: dtypes.dtype) -> TypedStorage:
    return TypedStorage(dtype=dtype, wrap_storage=untyped)


def _holding(flat: np.ndarray[Any, Any]) -> UntypedStorage:
    """A CPU storage that takes over `flat`."""
    value = from_host(flat)
    return _handle(_Cell(value, layout_of(value.spec)))


def _part_of(file: leases.MappedFile, span: range) -> UntypedStorage:
    """Other shared memory is copied at each use, which is too slow for weights."""
    return _handle(_Cell.sharing(*file.part(span)))


def _unpickled(data: np.ndarray[Any, Any], dtype: dtypes.dtype, device: str) -> Any:
    # An array that owns no memory may be a view of the pickler's source, passed out of band.
    return _holding((data if data.flags.owndata else data.copy()).view(dtype._numpy)).to(device=device)


def _load_from_bytes(b: bytes) -> Any:
    """What a storage in one of PyTorch's plain pickles is rebuilt by."""
    from clorch.serialization import load

    return load(io.BytesIO(b))


def _checked_layout(
    dtype: dtypes.dtype, device: devices.device, offset: int, size: Sequence[int], stride: Sequence[int] | None
) -> Layout:
    shape = tuple(map(operator.index, size))
    strides = None if stride is None else tuple(map(operator.index, stride))
    if strides is not None and len(strides) != len(shape):
        raise RuntimeError(f"unequal size and stride counts: {len(shape)} and {len(strides)}")
    if not all(0 <= number < 2**63 for number in (operator.index(offset), *shape, *(strides or ()))):
        raise RuntimeError(f"Invalid window: size {list(shape)}, stride {strides}, storage offset {offset}")
    return layout_of(spec_of(shape, dtype, device), strides)
