"""DLPack. CPU memory is shared through NumPy. A GPU value never changes, so it crosses as a copy."""

from __future__ import annotations

import ctypes
import enum
import types
from typing import Any

import numpy as np

from clorch._core.dispatch.define import method
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import wrap
from clorch._operators.arguments import require_tensors
from clorch._operators.construction import from_numpy
from clorch._operators.interchange.jax_arrays import from_jax, to_jax
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.devices import CPU, DeviceLike
from clorch._runtime.ir.layout import spec_of
from clorch._runtime.memory import windows
from clorch._runtime.memory.value import Value
from clorch._runtime.system.deferred import is_jax_array, jax


class DLDeviceType(enum.IntEnum):
    kDLCPU = 1
    kDLCUDA = 2
    kDLCUDAHost = 3
    kDLOpenCL = 4
    kDLVulkan = 7
    kDLMetal = 8
    kDLVPI = 9
    kDLROCM = 10
    kDLROCMHost = 11
    kDLExtDev = 12
    kDLCUDAManaged = 13
    kDLOneAPI = 14
    kDLWebGPU = 15
    kDLHexagon = 16
    kDLMAIA = 17


# DLPack's codes for the types that NumPy lacks. They pass through NumPy labelled as unsigned integers.
_UNSIGNED_CODE = 1
_CODES = {
    dtypes.bfloat16: 4,
    dtypes.float8_e4m3fn: 10,
    dtypes.float8_e4m3fnuz: 11,
    dtypes.float8_e5m2: 12,
    dtypes.float8_e5m2fnuz: 13,
    dtypes.float8_e8m0fnu: 14,
}
_HOST_DEVICES = (DLDeviceType.kDLCPU, DLDeviceType.kDLCUDAHost)
# Where the DLTensor starts in each kind of capsule.
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 16 + 2 * ctypes.sizeof(ctypes.c_void_p)}


class _Header(ctypes.Structure):
    """The first fields of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def _capsule_call(name: str, result: Any, capsule: Any, label: bytes) -> Any:
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))(capsule, label)


def _open(capsule: Any) -> tuple[_Header, bool]:
    """The capsule's header, and whether the capsule is of the kind that can say that it is read-only."""
    for label, offset in _OFFSETS.items():
        if _capsule_call("PyCapsule_IsValid", ctypes.c_int, capsule, label):
            address = _capsule_call("PyCapsule_GetPointer", ctypes.c_void_p, capsule, label)
            return _Header.from_address(address + offset), bool(offset)
    raise RuntimeError(
        f"from_dlpack received an invalid capsule, of type {type(capsule).__name__}. A capsule can be used only once"
    )


@method
def __dlpack_device__(self: Tensor) -> tuple[DLDeviceType, int]:
    if self.is_meta:
        raise ValueError("Unknown device type meta for Dlpack")
    if self.is_cpu or (card := devices.jax_device(self.device)).platform == "cpu":
        return DLDeviceType.kDLCPU, 0
    return DLDeviceType.kDLCUDA, card.local_hardware_id


@method
def __dlpack__(
    self: Tensor,
    *,
    stream: Any = -1,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    if self.requires_grad:
        raise BufferError("DLPack cannot carry the graph of a tensor that requires grad. Export its detach()")
    if self._layout.flipped:
        raise BufferError("DLPack has no conjugate or negative views. Export resolve_conj().resolve_neg()")
    if self.is_meta:
        raise BufferError("Cannot export a tensor on the meta device, which has no data")
    if self.is_cpu and stream not in (None, -1):
        raise AssertionError("A CPU tensor has no stream. Pass stream=None.")
    place = self.device if dl_device is None else _device(*dl_device)
    if copy is False and not (self.is_cpu and place is CPU):
        raise BufferError(f"Cannot export a tensor from {self.device} to {place} without a copy, and copy=False")
    source = self.to(place, copy=bool(copy))
    if place is not CPU:
        with jax.enable_x64(True):
            # The consumer may write to what it gets.
            private = jax.device_put(to_jax(source), may_alias=False).block_until_ready()
            return private.__dlpack__(stream=None if stream == -1 else stream, max_version=max_version)
    array = windows.host_window(source._storage.share(), source._layout, source._offset)
    if self.dtype not in _CODES:
        return array.__dlpack__(max_version=max_version)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(max_version=max_version)
    _open(capsule)[0].code = _CODES[self.dtype]
    return capsule


def _device(kind: int, index: int) -> devices.device:
    if kind in _HOST_DEVICES:
        return CPU
    if kind != DLDeviceType.kDLCUDA:
        raise BufferError(f"clorch has no device of DLPack type {kind}")
    return devices.resolve(index)


def to_dlpack(tensor: Tensor, /) -> Any:
    """A capsule that another library can turn into an array, once."""
    require_tensors("to_dlpack", tensor=tensor)
    return __dlpack__(tensor.detach())


def from_dlpack(ext_tensor: Any, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A tensor from another library's array, or from a capsule."""
    if is_jax_array(ext_tensor):
        tensor = from_jax(ext_tensor)
    elif hasattr(ext_tensor, "__dlpack_device__") and _device(*ext_tensor.__dlpack_device__()) is not CPU:
        tensor = _from_gpu(ext_tensor, may_copy=copy is not False)
    else:
        tensor = _from_capsule(_capsule_of(ext_tensor), may_copy=copy is not False)
    place = tensor.device if device is None else devices.resolve(device)
    if copy is False and place is not tensor.device:
        raise ValueError(f"Cannot move a tensor from {tensor.device} to {place} without a copy, and copy=False")
    result: Tensor = tensor.to(place, copy=bool(copy))
    return result


def _capsule_of(source: Any) -> Any:
    if not hasattr(source, "__dlpack__"):
        return source
    try:
        return source.__dlpack__(max_version=(1, 0))
    except TypeError:  # The producer is older than DLPack 1.0.
        return source.__dlpack__()


def _from_gpu(producer: Any, may_copy: bool) -> Tensor:
    """JAX asks for the kind of capsule that it can read, and names the stream that the producer must make wait."""
    if not may_copy:
        raise BufferError("clorch cannot share GPU memory that another library may write to, and copy=False")
    place = _device(*producer.__dlpack_device__())
    with jax.enable_x64(True):
        target = devices.jax_device(place)
        array = jax.device_put(jax.dlpack.from_dlpack(producer), target, may_alias=False).block_until_ready()
    return wrap(Value(spec_of(array.shape, dtypes.of(array), place), array))


def _from_capsule(capsule: Any, may_copy: bool) -> Tensor:
    header, versioned = _open(capsule)
    place = header.device_type, header.device_id
    producer: Any = types.SimpleNamespace(__dlpack__=lambda **options: capsule, __dlpack_device__=lambda: place)
    if _device(*place) is not CPU:
        if versioned:
            raise BufferError("JAX cannot read a versioned capsule of GPU memory. Pass the array itself")
        return _from_gpu(producer, may_copy)
    dtype = next((dtype for dtype, code in _CODES.items() if code == header.code), None)
    if dtype is not None:
        header.code = _UNSIGNED_CODE
    array = np.from_dlpack(producer)
    if not array.size:
        array = array.copy()
    elif not versioned:  # NumPy takes such memory to be read-only, and PyTorch to be writable.
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))
    return from_numpy(array if dtype is None else array.view(dtype._numpy))
