"""What typed and untyped storages have in common."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import over
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.devices import CPU, META, DeviceLike
from clorch._runtime.ir.layout import layout_of, spec_of
from clorch._runtime.memory.storage import Storage as Cell
from clorch.storage._addresses import address_of, mapped_file_of


class Elements:
    """A cell seen as a flat run of elements."""

    __slots__ = ()

    _cell: Cell
    _dtype: dtypes.dtype
    is_sparse = is_hpu = False

    def _flat(self, dtype: dtypes.dtype | None = None) -> Tensor:
        dtype = dtype or self._dtype
        return over(self._cell, layout_of(spec_of((self.nbytes() // dtype.itemsize,), dtype, self.device)))

    def _like(self, cell: Cell) -> Self:
        raise NotImplementedError

    def untyped(self) -> Any:
        raise NotImplementedError

    @property
    def device(self) -> devices.device:
        return self._cell.layout.device

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def filename(self) -> str | None:
        """The file that writes reach, if there is one."""
        mapping = mapped_file_of(self._cell)
        return None if mapping is None else mapping.filename

    @property
    def _cdata(self) -> int:
        """Libraries tell storages apart by this."""
        return id(self._cell)

    def get_device(self) -> int | None:
        return self.device.index

    def nbytes(self) -> int:
        return self._cell.layout.spec.nbytes

    def element_size(self) -> int:
        return self._dtype.itemsize

    def size(self) -> int:
        return self.nbytes() // self._dtype.itemsize

    __len__ = size

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self.nbytes()

    def data_ptr(self) -> int:
        """On the CPU, the address of the contents. C code may keep it, and read and write there."""
        return address_of(self._cell)

    def resizable(self) -> bool:
        cell = self._cell
        return cell.shared is None or (not cell.lease.is_in_file and cell.lease.is_exclusive(cell.shared))

    def _readable(self) -> Tensor:
        if self.device is META:
            raise NotImplementedError("A storage on the meta device has no elements to read")
        return self._flat()

    def tolist(self) -> list[Any]:
        return list(self._readable().tolist()) if self.size() else []

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def copy_(self, source: Elements, non_blocking: bool | None = None) -> Self:
        if not isinstance(source, Elements):
            raise TypeError(f"A storage is copied from a storage, not from {type(source).__name__}")
        if source.nbytes() != self.nbytes():
            raise RuntimeError(f"Cannot copy {source.nbytes()} bytes into a storage of {self.nbytes()}")
        self._flat(dtypes.uint8).copy_(source._flat(dtypes.uint8))
        return self

    def clone(self) -> Self:
        cell = self._cell
        return self._like(Cell(cell.read(cell.layout, 0), cell.layout))

    __copy__ = clone

    def to(self, *, device: DeviceLike, non_blocking: bool = False) -> Self:
        place, cell = devices.resolve(device), self._cell
        if place is self.device:
            return self
        if self.device is META:
            raise NotImplementedError(f"A storage on the meta device has no data to copy to {place}")
        value = cell.read(cell.layout, 0).moved_to(place)
        return self._like(Cell(value, layout_of(value.spec, cell.layout.strides)))

    def cpu(self) -> Self:
        return self.to(device=CPU)

    def cuda(self, device: DeviceLike | None = None, non_blocking: bool = False) -> Self:
        return self.to(device="cuda" if device is None else device)

    def hpu(self, device: DeviceLike | None = None, non_blocking: bool = False) -> NoReturn:
        raise AssertionError('clorch has no HPU. Its devices are "cpu" and "cuda"')

    def is_pinned(self, device: DeviceLike | None = None) -> bool:
        return bool(self._flat().is_pinned(device))

    def pin_memory(self, device: DeviceLike | None = None) -> Self:
        if self.device is not CPU:
            raise TypeError(f"Only a CPU storage can be pinned, and this one is on {self.device}")
        return self._like(self._flat(dtypes.uint8).pin_memory(device)._storage)

    def is_shared(self) -> bool:
        return bool(self._flat().is_shared())

    def share_memory_(self) -> Self:
        self._flat().share_memory_()
        return self

    def _listing(self, kind: str) -> str:
        rows = "..." if self.device is META else " " + "\n ".join(map(str, self))
        return f"{rows}\n[torch.storage.{kind}device={self.device}) of size {self.size()}]"

    def _type_name(self) -> str:
        raise NotImplementedError

    def type(self, dtype: Any = None, non_blocking: bool = False) -> Any:
        """The name of this storage's class or, given a class or its name, the same bytes in an instance of it."""
        if dtype is None:
            return self._type_name()
        kind = pkgutil.resolve_name("clorch" + dtype.removeprefix("torch")) if isinstance(dtype, str) else dtype
        untyped = self.untyped()
        return untyped if kind is type(untyped) else kind(untyped.size()).copy_(untyped)


def _cast(name: str, dtype: dtypes.dtype) -> Callable[[Elements], Any]:
    def cast(self: Elements) -> Any:
        """A new typed storage, with each element converted."""
        return self._flat().to(dtype, copy=True).storage()

    cast.__name__ = cast.__qualname__ = name
    return cast


_CASTS = {
    "bfloat16": dtypes.bfloat16,
    "bool": dtypes.bool,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "complex_double": dtypes.complex128,
    "complex_float": dtypes.complex64,
    "double": dtypes.float64,
    "float": dtypes.float32,
    "float8_e4m3fn": dtypes.float8_e4m3fn,
    "float8_e4m3fnuz": dtypes.float8_e4m3fnuz,
    "float8_e5m2": dtypes.float8_e5m2,
    "float8_e5m2fnuz": dtypes.float8_e5m2fnuz,
    "half": dtypes.float16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "short": dtypes.int16,
}
for _name, _dtype in _CASTS.items():
    setattr(Elements, _name, _cast(_name, _dtype))
