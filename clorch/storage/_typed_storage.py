"""`TypedStorage`, and the classes that each stand for a dtype on a kind of device."""

from __future__ import annotations

import numbers
import os
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch._operators.factories import empty
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.devices import CPU, DeviceLike
from clorch._runtime.memory.storage import Storage as Cell
from clorch._runtime.system.naming import defining_module
from clorch.storage._elements import Elements
from clorch.storage._untyped_storage import UntypedStorage, handle_of

# The named classes, by kind of device and dtype. Checkpoints give a storage's dtype as one of the CPU's.
NAMED: dict[str, dict[dtypes.dtype, Any]] = {"cpu": {}, "cuda": {}}


class TypedStorage(Elements):
    """A tensor's memory as elements of one dtype."""

    __module__ = "clorch.storage"

    dtype: dtypes.dtype
    _device_type: ClassVar[str]  # Of a named class only.
    _untyped_storage: UntypedStorage

    def __new__(
        cls,
        *args: Any,
        wrap_storage: UntypedStorage | None = None,
        dtype: dtypes.dtype | None = None,
        device: DeviceLike | None = None,
        _internal: bool = False,
    ) -> TypedStorage:
        if isinstance(cls, _Named):
            return _named_instance(cls, args, wrap_storage, dtype, device)
        made = object.__new__(cls)
        made.dtype = dtypes.default if dtype is None else dtypes.resolve(dtype)
        if wrap_storage is None:
            made._untyped_storage = handle_of(_new_cell(args, made._dtype, CPU if device is None else device))
        elif args or device is not None or dtype is None:
            raise RuntimeError("A typed storage takes 'wrap_storage' together with its dtype, and with nothing else")
        elif not isinstance(wrap_storage, UntypedStorage):
            raise TypeError(f"wrap_storage takes an UntypedStorage, not {type(wrap_storage).__name__}")
        else:
            made._untyped_storage = wrap_storage
        return made

    @classmethod
    def from_buffer(cls, *args: Any, **kwargs: Any) -> TypedStorage:
        """As `UntypedStorage.from_buffer`. A named class takes no dtype."""
        dtype, device = kwargs.pop("dtype", None), kwargs.pop("device", None)
        if isinstance(cls, _Named):
            if dtype is not None or device is not None or len(args) > 4:
                raise RuntimeError(f"{cls.__name__}.from_buffer takes no dtype and no device")
            dtype, device = cls.dtype, cls._device_type
        if device is not None and devices.device(device).type != "cpu":
            raise RuntimeError(f"from_buffer makes storages on the CPU only, not on {device}")
        dtype = dtype or dtypes.default
        return _typed(UntypedStorage.from_buffer(*args, dtype=dtype, **kwargs), dtype)  # type: ignore[misc]

    _from_buffer = from_buffer

    @classmethod
    def from_file(cls, filename: str | os.PathLike[str], shared: bool, size: int) -> TypedStorage:
        """The first `size` elements of a mapped file. Writes reach the file only if `shared`."""
        if not isinstance(cls, _Named):
            raise RuntimeError("from_file needs a class that has a dtype, such as FloatStorage")
        return cls(wrap_storage=UntypedStorage.from_file(filename, shared, size * cls.dtype.itemsize))

    @property
    def _cell(self) -> Cell:  # type: ignore[override]
        return self._untyped_storage._cell

    @property
    def _dtype(self) -> dtypes.dtype:  # type: ignore[override]
        return _element_dtype(self.dtype)

    def untyped(self) -> UntypedStorage:
        return self._untyped_storage

    def __getitem__(self, idx: int) -> Any:
        if not isinstance(idx, numbers.Integral):
            raise RuntimeError(f"A typed storage is read at an integer, not at {idx!r}. Its untyped() can be sliced")
        return self._readable()[idx].item()

    def __setitem__(self, idx: int | slice, value: Any) -> None:
        if not isinstance(idx, numbers.Integral | slice):
            raise RuntimeError(f"A storage is written at an integer or a slice, not at {idx!r}")
        if isinstance(value, Elements):
            raise RuntimeError("An element cannot be set to a storage. Use copy_()")
        self._flat()[idx] = value

    def fill_(self, value: Any) -> TypedStorage:
        self[:] = value
        return self

    def resize_(self, size: int) -> None:
        self._untyped_storage.resize_(size * self.element_size())

    def pickle_storage_type(self) -> str:
        if self.dtype not in NAMED["cpu"]:
            raise KeyError(f"{self.dtype} has no storage class of its own")
        return str(NAMED["cpu"][self.dtype].__name__)

    def _new_shared(self, size: int, *, device: DeviceLike | None = None) -> TypedStorage:
        return self._like(UntypedStorage._new_shared(size * self.element_size(), device=device or "cpu")._cell)

    def _like(self, cell: Cell) -> TypedStorage:
        return _typed(handle_of(cell), self.dtype)

    def _type_name(self) -> str:
        kind = NAMED.get(self.device.type, {}).get(self.dtype, TypedStorage)
        return f"torch{defining_module(kind).removeprefix('clorch')}.{kind.__name__}"

    def _as_tensor(self, dtype: dtypes.dtype | None) -> Tensor:
        if dtype not in (None, self.dtype):
            raise RuntimeError(f"Expected a storage of {dtype} or an UntypedStorage, but got one of {self.dtype}")
        return self._flat(self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _typed, (self._untyped_storage, self.dtype)

    def __repr__(self) -> str:
        return self._listing(f"TypedStorage(dtype={self.dtype}, ")


class _Named(type):
    """Calling such a class makes a plain TypedStorage, and `isinstance` looks at a storage's dtype and device."""

    dtype: dtypes.dtype
    _device_type: str

    def __instancecheck__(cls, instance: Any) -> bool:
        return type(instance) is TypedStorage and (instance.dtype, instance.device.type) == (
            cls.dtype,
            cls._device_type,
        )


def _named_instance(cls: Any, args: tuple[Any, ...], wrap_storage: Any, dtype: Any, device: Any) -> TypedStorage:
    if dtype is not None or device is not None:
        raise RuntimeError(f"{cls.__name__} has its own dtype and device. To choose them, use TypedStorage")
    if wrap_storage is None:
        return TypedStorage(*args, dtype=cls.dtype, device=cls._device_type)
    made = TypedStorage(*args, dtype=cls.dtype, wrap_storage=wrap_storage)
    if made.device.type != cls._device_type:
        raise RuntimeError(f"{cls.__name__} wraps a storage on {cls._device_type}, not one on {made.device}")
    return made


def named(name: str, dtype: dtypes.dtype, device_type: str = "cpu") -> Any:
    module = "clorch" if device_type == "cpu" else f"clorch.{device_type}"
    members = {"dtype": dtype, "_device_type": device_type, "__module__": module}
    return NAMED[device_type].setdefault(dtype, _Named(name, (TypedStorage,), members))


def _element_dtype(dtype: dtypes.dtype) -> dtypes.dtype:
    """A quantized storage holds plain integers, since the scale belongs to a tensor."""
    return dtypes.of(np.empty(0, dtype._numpy)) if dtype._name.startswith("q") else dtype


def _new_cell(args: tuple[Any, ...], dtype: dtypes.dtype, device: DeviceLike) -> Cell:
    if len(args) > 1:
        raise RuntimeError(f"A storage is made from one size or one sequence, not from {len(args)} arguments")
    source = args[0] if args else 0
    if not isinstance(source, numbers.Integral | Sequence):
        raise TypeError(f"A storage is made from a size or a sequence, not from {type(source).__name__}")
    make = empty if isinstance(source, numbers.Integral) else tensor
    cell: Cell = make(source, dtype=dtype, device=device)._storage
    return cell


def _typed(untyped: UntypedStorage, dtype: dtypes.dtype) -> TypedStorage:
    return TypedStorage(dtype=dtype, wrap_storage=untyped)


_typed.__module__ = "clorch.storage"
