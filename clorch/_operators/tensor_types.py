"""`FloatTensor` and its kin, which each stand for a dtype on a kind of device."""

from __future__ import annotations

from typing import Any

from clorch._operators.construction import legacy_tensor
from clorch._operators.toolkit import Tensor, dtypes, formats, method
from clorch._operators.warning import warn_once
from clorch._runtime.ir import devices
from clorch._runtime.ir.devices import CPU, DeviceLike

_STEMS = {
    dtypes.bool: "Bool",
    dtypes.uint8: "Byte",
    dtypes.int8: "Char",
    dtypes.int16: "Short",
    dtypes.int32: "Int",
    dtypes.int64: "Long",
    dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat16",
    dtypes.float32: "Float",
    dtypes.float64: "Double",
    dtypes.complex32: "ComplexHalf",
    dtypes.complex64: "ComplexFloat",
    dtypes.complex128: "ComplexDouble",
}
_CUDA = devices.device("cuda")
_by_name: dict[str, tensortype] = {}


def _type_name(dtype: dtypes.dtype, device: devices.device) -> str:
    stem = _STEMS.get(dtype) or dtype._name.capitalize().replace("Uint", "UInt")
    return f"torch.{'' if device.type == 'cpu' else f'{device.type}.'}{stem}Tensor"


class tensortype(type):
    """Calling such a type makes a plain Tensor, and `isinstance` looks at a tensor's dtype and device."""

    dtype: dtypes.dtype
    is_cuda: bool
    _device: devices.device
    layout = formats.strided
    is_sparse = is_xpu = False

    def __init__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> None:
        if bases:
            raise TypeError(f"{name} cannot derive from a type such as FloatTensor. Derive it from torch.Tensor")
        super().__init__(name, bases, members)

    def __call__(cls, *args: Any, device: DeviceLike | None = None, **named: Any) -> Tensor:
        place = cls._usable_device() if device is None else devices.device(device)
        if place.type != cls._device.type:
            raise RuntimeError(f"legacy constructor expects device type: {cls._device.type} but got {place.type}")
        return legacy_tensor(cls.dtype, *args, device=place, **named)

    def __instancecheck__(cls, instance: Any) -> bool:
        is_strided = isinstance(instance, Tensor) and instance.layout is formats.strided
        return is_strided and (instance.dtype, instance.device.type) == (cls.dtype, cls._device.type)

    def __repr__(cls) -> str:
        return f"<class '{_type_name(cls.dtype, cls._device)}'>"

    def _usable_device(cls) -> devices.device:
        if cls.is_cuda and not devices.gpu_count():
            raise TypeError(f"type {_type_name(cls.dtype, cls._device)} not available: JAX finds no GPU")
        return cls._device


def tensor_type(dtype: dtypes.dtype, *, cuda: bool = False) -> Any:
    device = _CUDA if cuda else CPU
    name = _type_name(dtype, device)
    module, _, short_name = name.replace("torch", "clorch").rpartition(".")
    members = {"__module__": module, "dtype": dtype, "is_cuda": cuda, "_device": device}
    return _by_name.setdefault(name, tensortype(short_name, (), members))


def _default_type() -> tensortype:
    found: tensortype = tensor_type(dtypes.default, cuda=devices.selection.defaults[0] is _CUDA)
    return found


def _named_type(given: Any) -> tensortype:
    if isinstance(given, tensortype):
        return given
    if given is Tensor or given == "torch.Tensor":
        return _default_type()
    if not isinstance(given, str | type):
        raise TypeError(f"expected a tensor type, its name or a dtype, not {type(given).__name__}")
    if not isinstance(given, str) or given not in _by_name:
        raise ValueError(f"invalid type: {given!r}")
    return _by_name[given]


def set_default_tensor_type(t: Any, /) -> None:
    """The older way to set the default dtype and device together."""
    if isinstance(t, dtypes.dtype):
        raise TypeError(f"invalid type object: {t} is a dtype. Use torch.set_default_dtype")
    warn_once("torch.set_default_tensor_type is deprecated. Use torch.set_default_dtype and torch.set_default_device")
    chosen = _named_type(t)
    device = chosen._usable_device()
    dtypes.set_default_dtype(chosen.dtype)
    if chosen.is_cuda or _default_type().is_cuda:
        devices.selection.defaults[0] = device


def _type(
    self: Tensor, dtype: Any = None, non_blocking: bool = False, *, memory_format: formats.memory_format | None = None
) -> Any:
    """The name of this tensor's type or, given a type, its name or a dtype, the tensor converted to that."""
    if dtype is None:
        return _type_name(self.dtype, self.device)
    if isinstance(dtype, dtypes.dtype):
        return self.to(dtype, memory_format=memory_format)
    target = _named_type(dtype)
    device = self.device if self.device.type == target._device.type else target._device
    return self.to(device, target.dtype, memory_format=memory_format)


_type.__name__ = _type.__qualname__ = "type"
method(_type)
