"""Tensors from Python data and NumPy arrays, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.dispatch.define import overridable
from clorch._core.dispatch.promotion import promote_types
from clorch._core.tensor.making import numbers_of, over, wrap
from clorch._core.tensor.size import Size
from clorch._operators.factories import empty
from clorch._operators.toolkit import Tensor, cast, dtypes, method
from clorch._runtime.ir import devices, half_complex
from clorch._runtime.ir.arrays import with_numpy
from clorch._runtime.ir.devices import CPU, DeviceLike
from clorch._runtime.ir.layout import layout_of, spec_of
from clorch._runtime.memory import windows
from clorch._runtime.memory.exhaustion import allocating
from clorch._runtime.memory.storage import Storage
from clorch._runtime.memory.value import Value
from clorch._runtime.observe import callsite
from clorch._runtime.record.threads import this_thread

__all__ = ["as_tensor", "from_numpy", "is_nonzero", "tensor"]


@overridable
def tensor(
    data: Any,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new tensor that holds a copy of `data`."""
    if isinstance(data, Tensor):
        result: Tensor = data.detach().to(device=device, dtype=dtype, copy=True)
    elif hasattr(type(data), "_as_tensor"):  # A storage, whose memory is shared and not copied.
        result = data._as_tensor(dtype).to(device=device)
    else:
        value = allocating(_host_value, data, None if dtype is None else dtypes.resolve(dtype))
        place = devices.resolve(device)
        result = wrap(value if place is CPU else value.moved_to(place))
    if pin_memory:
        result = result.pin_memory()
    if requires_grad:
        result.requires_grad_()
    return result


def _host_value(data: Any, dtype: dtypes.dtype | None) -> Value:
    if isinstance(data, np.ndarray | np.generic):
        own = dtypes.of(data)
        dtype = dtype or own
        return Value(spec_of(data.shape, dtype, CPU), np.array(with_numpy(_stored_as, data, dtype), order="C"))
    found: set[Any] = set()
    try:
        plain = _plain(data, found)
    except RecursionError:
        raise TypeError("The data holds a list that contains itself") from None
    try:
        array = np.array(plain)
    except ValueError:
        raise ValueError("expected sequences of equal length at each dimension, but the lengths differ") from None
    if array.dtype.kind in "Ou" and int in found and dtype is not dtypes.uint64:
        if dtype is None and found <= {int, bool}:
            raise ValueError("Overflow when unpacking long long: an integer does not fit in int64")
        array = array.astype(np.float64)
    dtype = dtype or _common_dtype(found)
    if complex in found and not dtype.is_complex and dtype is not dtypes.bool:
        raise TypeError(f"can't convert a complex number to {dtype}")
    if dtype._category == dtypes.INTEGRAL and found & {int, float} and array.size:
        _require_fit(array, dtype)
    return Value(spec_of(array.shape, dtype, CPU), np.asarray(with_numpy(_stored_as, array, dtype)))


def _stored_as(array: Any, dtype: dtypes.dtype) -> Any:
    return half_complex.packed(cast(array, dtypes.complex64)) if dtype is dtypes.complex32 else cast(array, dtype)


def _require_fit(array: np.ndarray[Any, Any], dtype: dtypes.dtype) -> None:
    limits = np.iinfo(dtype._numpy)
    # PyTorch lets small negative integers wrap into unsigned types.
    lowest = -limits.max if limits.min == 0 and array.dtype.kind == "i" else limits.min
    if not lowest <= array.min().item() or not array.max().item() <= limits.max:
        raise RuntimeError(f"value cannot be converted to type {dtype} without overflow")


def _plain(data: Any, found: set[Any]) -> Any:
    """Nested lists of numbers and arrays. `found` gains the number types and dtypes that occur."""
    if type(data) in (float, int, bool, complex):
        found.add(type(data))
        return data
    if isinstance(data, Tensor):
        found.add(data.dtype)
        if data.numel() != 1:
            error = TypeError if data.dtype._category <= dtypes.INTEGRAL else ValueError
            raise error("The data holds a tensor that is not a single number. Join tensors with torch.stack")
        return data.item()
    if isinstance(data, np.ndarray | np.generic):
        found.add(dtypes.of(data))
        return data
    if isinstance(data, int | float):
        return _plain(int(data) if isinstance(data, int) else float(data), found)
    if isinstance(data, str | bytes):
        raise TypeError(f"new(): invalid data type '{type(data).__name__}'")
    if not isinstance(data, list | tuple | range):
        if hasattr(data, "__array__"):
            return _plain(np.asarray(data), found)
        if isinstance(data, dict) or not (hasattr(data, "__getitem__") and hasattr(data, "__len__")):
            raise RuntimeError(f"Could not infer dtype of {type(data).__name__}")
        try:
            data = list(data)
        except TypeError as error:
            raise ValueError(f"The items of the {type(data).__name__} cannot be read, so it has no shape") from error
    types = set(map(type, data))
    if types <= {float, int, bool} and isinstance(data, list | tuple):
        found |= types
        return data
    return [_plain(item, found) for item in data]


def _common_dtype(found: set[Any]) -> dtypes.dtype:
    common = None
    for each in found:
        dtype = dtypes.of_number(each) if isinstance(each, type) else each
        common = dtype if common is None else promote_types(common, dtype)
    return common or dtypes.default


@overridable
def as_tensor(data: Any, dtype: dtypes.dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history where that is possible."""
    if isinstance(data, np.ndarray):
        data, device = from_numpy(data), devices.resolve(device)
    if not isinstance(data, Tensor):
        return tensor(data, dtype=dtype, device=device)
    converted: Tensor = data.to(device=device, dtype=dtype)
    return converted


def from_numpy(array: np.ndarray[Any, Any], /) -> Tensor:
    """A tensor that shares the memory of `array`."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(array).__name__})")
    if not array.dtype.isnative:
        raise ValueError(
            "The NumPy array is not in native byte order. Convert it with array.astype(array.dtype.newbyteorder('='))"
        )
    dtype = dtypes.of(array)
    if any(step < 0 for step in array.strides):
        raise ValueError("The NumPy array has a negative stride, which a tensor cannot have. Use array.copy()")
    if any(step % dtype.itemsize for step in array.strides):
        raise ValueError("The strides of the NumPy array are not whole numbers of elements. Use array.copy()")
    if not array.flags.writeable:
        callsite.warn("The given NumPy array is not writable, yet writes to the tensor will reach it")
    layout = layout_of(spec_of(array.shape, dtype, CPU), tuple(step // dtype.itemsize for step in array.strides))
    if layout.dense:
        flat = windows.flatten(np.asarray(array), layout)
    else:
        raw = np.asarray(array).view(f"V{dtype.itemsize}")  # as_strided cannot describe every 8-bit float.
        flat = np.lib.stride_tricks.as_strided(raw, (layout.span,), (dtype.itemsize,)).view(array.dtype)
    return over(Storage.sharing(flat), layout)


def legacy_tensor(
    dtype: dtypes.dtype | None, *args: Any, device: DeviceLike | None = None, size: Any = None, data: Any = None
) -> Tensor:
    """What `Tensor(...)` and `FloatTensor(...)` make, from sizes or from data."""
    if size is not None or data is not None:
        if args or (size is not None and data is not None):
            raise TypeError("A tensor is made either from sizes or from data")
        args = (data if size is None else Size(size),)
    if len(args) == 1 and isinstance(args[0], Tensor):
        if dtype is not None and args[0].dtype is not dtype:
            raise TypeError(f"expected a tensor of {dtype} (got {args[0].dtype})")
        same: Tensor = args[0].view_as(args[0])
        return same
    dtype, device = dtype or dtypes.default, CPU if device is None else device
    if len(args) == 1 and not isinstance(args[0], Size) and hasattr(args[0], "__len__"):
        return as_tensor(args[0], dtype, device)
    made: Tensor = empty(*(args or (0,)), dtype=dtype, device=device)
    return made


@method
def new(self: Tensor, *args: Any, device: DeviceLike | None = None, size: Any = None, data: Any = None) -> Tensor:
    return legacy_tensor(self.dtype, *args, device=self.device if device is None else device, size=size, data=data)


@method
def new_tensor(
    self: Tensor,
    data: Any,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    place = self.device if device is None else device
    return tensor(data, dtype=dtype or self.dtype, device=place, requires_grad=requires_grad)


@method
def numpy(self: Tensor, *, force: bool = False) -> np.ndarray[Any, Any]:
    """An array that shares this tensor's memory."""
    if force:
        self = self.detach().cpu().resolve_conj().resolve_neg()
    if self.device is not CPU:
        raise TypeError(f"NumPy cannot read a tensor on {self.device}. Call .cpu() first.")
    if this_thread().grad and self.requires_grad:
        raise RuntimeError("numpy() would lose the graph of a tensor that requires grad. Call .detach().numpy().")
    if self._layout.flipped:
        raise RuntimeError("NumPy has no conjugate or negative views. Call .resolve_conj().resolve_neg().numpy()")
    if not self.dtype._is_in_numpy:
        raise TypeError(f"Got unsupported ScalarType: NumPy has no {self.dtype}. Use tensor.float().numpy()")
    return windows.host_window(self._storage.share(), self._layout, self._offset)


@method
def to_numpy(self: Tensor) -> np.ndarray[Any, Any]:
    """As `numpy()`. By this name matplotlib knows a tensor for an array, where `torch` is not clorch."""
    array: np.ndarray[Any, Any] = self.numpy()
    return array


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
    array: np.ndarray[Any, Any] = np.array(self.numpy(), dtype, copy=copy)
    return array


@method
def __array_wrap__(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    array = np.asarray(array)
    return from_numpy(array.astype(np.uint8) if array.dtype == bool else array)


@method
def tolist(self: Tensor) -> Any:
    return numbers_of(self).tolist()


@method
def item(self: Tensor) -> Any:
    if self._layout.spec.size != 1:
        raise RuntimeError(
            f"Cannot read one number from a tensor of {self.numel()} elements. Use tolist(), or reduce it first"
        )
    return numbers_of(self).item()


def _only_element(tensor: Tensor) -> Any:
    if tensor._layout.spec.size != 1:
        raise ValueError("A tensor converts to a Python number only if it has exactly one element")
    return numbers_of(tensor).item()


def _real(number: Any) -> Any:
    if isinstance(number, complex) and number.imag:
        raise RuntimeError(f"value {number} cannot be converted to a real type without overflow")
    return number.real


@method
def is_nonzero(input: Tensor) -> bool:
    count = input._layout.spec.size
    if count != 1:
        raise RuntimeError(
            f"Boolean value of Tensor with {'more than one value' if count else 'no values'} is ambiguous"
        )
    return bool(numbers_of(input).item())


@method
def __bool__(self: Tensor) -> bool:
    return is_nonzero(self)


@method
def __int__(self: Tensor) -> int:
    return int(_real(_only_element(self)))


@method
def __float__(self: Tensor) -> float:
    return float(_real(_only_element(self)))


@method
def __complex__(self: Tensor) -> complex:
    return complex(_only_element(self))


@method
def __index__(self: Tensor) -> int:
    if self._layout.spec.size != 1 or self.dtype._category > dtypes.INTEGRAL:
        raise TypeError("To serve as a Python index, a tensor must hold exactly one integer")
    return int(numbers_of(self).item())
