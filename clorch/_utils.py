"""The functions that PyTorch's pickles name to rebuild tensors. Their names and arguments are part of the format."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.support.failures import ExceptionWrapper as ExceptionWrapper
from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.fields import FIELDS
from clorch._core.tensor.making import over, wrap
from clorch._operators.construction import from_numpy
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.devices import CPU, META, DeviceLike
from clorch._runtime.ir.layout import Layout
from clorch._runtime.memory import windows
from clorch._runtime.memory.storage import Storage
from clorch._runtime.memory.value import Value, without_data
from clorch.storage import TypedStorage, UntypedStorage
from clorch.storage._layouts import checked_layout
from clorch.storage._thread_options import thread_options

__getattr__ = missing_names(__name__)


def _element_size(dtype: dtypes.dtype) -> int:
    if not isinstance(dtype, dtypes.dtype):
        raise RuntimeError(f"Only a dtype has an element size, and this is a {type(dtype).__name__}")
    return dtype.itemsize


def _get_obj_state(obj: Tensor) -> Any:
    """The Python attributes of a tensor."""
    return obj.__getstate__()


def _set_obj_state(obj: Tensor, state: Any) -> Tensor:
    if hasattr(type(obj), "__setstate__"):
        obj.__setstate__(state)
        return obj
    for attributes in state if isinstance(state, tuple) else (state,):
        for name, value in (attributes or {}).items():
            if name in FIELDS or name in ("__class__", "__dict__", "_grad"):
                raise pickle.UnpicklingError(f"A tensor's saved attributes may not include '{name}'")
            setattr(obj, name, value)
    return obj


def _rebuild_tensor(storage: TypedStorage, storage_offset: int, size: Sequence[int], stride: Sequence[int]) -> Tensor:
    return _rebuild_tensor_v3(storage, storage_offset, size, stride, False, None, storage.dtype)


def _rebuild_tensor_v2(
    storage: TypedStorage,
    storage_offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    requires_grad: bool,
    backward_hooks: Any,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    dtype = storage.dtype
    return _rebuild_tensor_v3(storage, storage_offset, size, stride, requires_grad, backward_hooks, dtype, metadata)


def _rebuild_tensor_v3(
    storage: TypedStorage | UntypedStorage,
    storage_offset: int,
    size: Sequence[int],
    stride: Sequence[int],
    requires_grad: bool,
    backward_hooks: Any,
    dtype: dtypes.dtype,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    if not isinstance(storage, TypedStorage | UntypedStorage):
        raise TypeError(f"A tensor is rebuilt from a storage, not from {type(storage).__name__}")
    layout = _saved_layout(dtype, storage.device, storage_offset, size, stride)
    needed = (storage_offset + layout.span) * dtype.itemsize if layout.span else 0
    if storage.device.type == "meta" and not storage.nbytes():  # Lazy loaders give an empty one, to learn the shape.
        storage._cell.grow(needed)
    if needed > storage.nbytes():
        raise RuntimeError(
            f"A {dtype} tensor of size {list(size)}, stride {list(stride)} and offset {storage_offset} "
            f"lies outside its storage of {storage.nbytes()} bytes"
        )
    _arrange(storage._cell, layout)
    tensor, flags = over(storage._cell, layout, int(storage_offset)), metadata or {}
    if flags.get("neg") and dtype.is_complex:  # No layout stands for that, and no public function makes one.
        tensor = -tensor
    tensor._layout = tensor._layout.with_flip(bool(flags.get("conj" if dtype.is_complex else "neg")))
    return _with_autograd(tensor, requires_grad, backward_hooks)


def _saved_layout(dtype: Any, device: Any, offset: int, size: Any, stride: Any) -> Layout:
    if not isinstance(size, tuple | list) or not isinstance(stride, tuple | list) or len(size) > 64:
        raise RuntimeError("A saved tensor's size and stride must be tuples of at most 64 integers")
    return checked_layout(dtypes.resolve(dtype), device, offset, size, stride)


def _arrange(cell: Storage, layout: Layout) -> None:
    """Give a flat storage the shape of a tensor that fills it, so that reading the tensor needs no kernel."""
    flat, spec = cell.value.data, cell.layout.spec
    fills = layout.dense and layout.spec.size and layout.spec.nbytes == spec.nbytes
    if fills and spec.ndim == 1 and spec.device is CPU and type(flat) is np.ndarray and layout is not cell.layout:
        cell.value = Value(layout.spec, windows.unflatten(windows.reinterpret(flat, layout.dtype), layout))
        cell.layout = layout


def _with_autograd(tensor: Tensor, requires_grad: bool, backward_hooks: Any) -> Tensor:
    tensor.requires_grad_(requires_grad)
    if backward_hooks:
        tensor._backward_hooks = backward_hooks
    return tensor


def _rebuild_meta_tensor_no_storage(
    dtype: dtypes.dtype, size: Sequence[int], stride: Sequence[int], requires_grad: bool
) -> Tensor:
    layout = _saved_layout(dtype, META, 0, size, stride)
    home = layout if layout.dense else layout.restrided((layout.span,), (1,))
    return _with_autograd(over(wrap(without_data(home.spec), home)._storage, layout), requires_grad, None)


def _rebuild_sparse_tensor(layout: Any, data: tuple[Any, ...]) -> Tensor:
    from clorch._operators.sparse.construction import rebuilt

    return rebuilt(layout, data)


def _rebuild_wrapper_subclass(
    cls: type[Tensor],
    dtype: dtypes.dtype,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int,
    layout: Any,
    device: DeviceLike,
    requires_grad: bool,
) -> Any:
    saved = _saved_layout(dtype, META, storage_offset, size, stride)
    if thread_options.restore is not None:
        device = thread_options.restore(UntypedStorage(), str(device)).device
    options = {"dtype": dtype, "layout": layout, "device": device, "requires_grad": requires_grad}
    return Tensor._make_wrapper_subclass(cls, saved.shape, saved.strides, storage_offset, **options)  # type: ignore[attr-defined]


def _rebuild_device_tensor_from_cpu_tensor(
    data: Tensor, dtype: dtypes.dtype, device: DeviceLike, requires_grad: bool
) -> Tensor:
    if data.nbytes > data.untyped_storage().nbytes():
        raise RuntimeError("A tensor saved through the CPU is larger than its storage")
    return _with_autograd(data.to(device=device, dtype=dtype), requires_grad, None)


def _rebuild_device_tensor_from_numpy(
    data: np.ndarray[Any, Any], dtype: dtypes.dtype, device: DeviceLike, requires_grad: bool
) -> Tensor:
    return _rebuild_device_tensor_from_cpu_tensor(from_numpy(data), dtype, device, requires_grad)


def _rebuild_parameter(data: Tensor, requires_grad: bool, backward_hooks: Any) -> Tensor:
    from clorch.nn.parameter import Parameter

    return _with_autograd(Parameter(data, requires_grad), requires_grad, backward_hooks)


def _rebuild_parameter_with_state(data: Tensor, requires_grad: bool, backward_hooks: Any, state: Any) -> Tensor:
    return _set_obj_state(_rebuild_parameter(data, requires_grad, backward_hooks), state)
