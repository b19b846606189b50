"""The methods of Tensor that expose or replace its storage."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from clorch._core.dispatch.define import method
from clorch._core.tensor import checks, formats, mutation
from clorch._core.tensor.base import Tensor
from clorch._operators.arguments import given_once, require_tensors
from clorch._operators.uninitialized import fill_grown
from clorch._runtime.ir import devices
from clorch._runtime.ir.devices import CPU, DeviceLike
from clorch._runtime.ir.layout import layout_of, spec_of
from clorch._runtime.memory.storage import Storage
from clorch._runtime.record.threads import this_thread
from clorch.autograd.graph import increment_version
from clorch.storage import _shared_memory
from clorch.storage._addresses import address_of, mapped_file_of
from clorch.storage._elements import Elements
from clorch.storage._layouts import checked_layout
from clorch.storage._typed_storage import NAMED, TypedStorage, _typed
from clorch.storage._untyped_storage import UntypedStorage, handle_of

_pinned: weakref.WeakSet[Storage] = weakref.WeakSet()


@method
def untyped_storage(self: Tensor) -> UntypedStorage:
    return handle_of(self._storage)


@method
def storage(self: Tensor) -> TypedStorage:
    return _typed(handle_of(self._storage), self.dtype)


@method
def _typed_storage(self: Tensor) -> TypedStorage:
    return storage(self)


@method
def storage_type(self: Tensor) -> type[TypedStorage] | None:
    return NAMED.get(self.device.type, {}).get(self.dtype)


@method
def data_ptr(self: Tensor) -> int:
    """On the CPU, the first element's address. C code may keep it, and read and write there."""
    return address_of(self._storage) + self._offset * self.itemsize if self.numel() else 0


@method
def const_data_ptr(self: Tensor) -> int:
    """As `data_ptr`, for C code that only reads."""
    return data_ptr(self)


@method
def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    require_tensors("is_set_to", tensor=tensor)
    ours, theirs = self._layout, tensor._layout
    same_window = (ours.shape, ours.strides, self._offset) == (theirs.shape, theirs.strides, tensor._offset)
    return self._storage is tensor._storage and same_window


@method
def set_(
    self: Tensor,
    source: Tensor | Elements | None = None,
    storage_offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Make this tensor a window onto the memory of `source`."""
    if source is None:
        source = UntypedStorage(device=self.device)
    if not isinstance(source, Tensor | Elements):
        raise TypeError(f"set_(): source takes a tensor or a storage, not {type(source).__name__}")
    if isinstance(source, Tensor | TypedStorage) and source.dtype is not self.dtype:
        raise RuntimeError(f"Could not set a tensor of type {self.dtype} to data of type {source.dtype}")
    if source.device is not self.device:
        raise RuntimeError(f"Attempted to set a tensor on device {self.device} to data on device {source.device}")
    if size is None and (storage_offset or stride is not None):
        raise TypeError("set_() needs 'size' when it is given 'storage_offset' or 'stride'")
    mutation.require_writable(self.detach().new_empty(0) if _is_plain_expansion(self) else self, False)
    if isinstance(source, Tensor):
        cell, layout, start = source._storage, source._layout, source._offset
    else:
        cell, start = source._cell, 0
        layout = layout_of(spec_of((source.nbytes() // self.itemsize,), self.dtype, self.device))
    if size is not None:
        layout = checked_layout(self.dtype, self.device, storage_offset, size, stride or None)
        if layout.span:
            cell.grow((start + storage_offset + layout.span) * self.itemsize)
    if cell is not self._storage:
        self._base = self._unwritable_because = self._tangents = self._accumulator = None
    self._storage, self._layout, self._offset = cell, layout, start + storage_offset
    increment_version(self)
    return self


def _is_plain_expansion(tensor: Tensor) -> bool:
    """Repeated elements bar a write, but not a change of window."""
    return tensor._layout.is_expanded and not tensor.requires_grad


@method
def resize_(self: Tensor, *sizes: Any, size: Any = None, memory_format: formats.memory_format | None = None) -> Tensor:
    shape = tuple(checks.sizes(given_once(sizes, size, "size"), "size"))
    if self.requires_grad and not (self.is_inference() and this_thread().inference):
        raise RuntimeError("Cannot resize a tensor while it requires grad. Resize its detach(), or use reshape()")
    if any(length < 0 for length in shape):
        raise RuntimeError(f"Trying to resize a tensor to a negative dimension: {list(shape)}")
    if shape == self._layout.shape and memory_format is None:
        return self
    checks.require_addressable(shape, self.itemsize)
    old_nbytes = self._storage.layout.spec.nbytes
    mutation.resize(self, shape, memory_format or formats.contiguous_format)
    fill_grown(self, old_nbytes)
    increment_version(self)
    return self


@method
def resize_as_(self: Tensor, the_template: Tensor, *, memory_format: formats.memory_format | None = None) -> Tensor:
    require_tensors("resize_as_", the_template=the_template)
    if memory_format is formats.preserve_format:
        like = formats.in_format(the_template._layout.spec, None, the_template._layout)
        resize_(self, like.shape, memory_format=formats.contiguous_format)
        self._layout = self._layout.restrided(like.shape, like.strides)
        return self
    return resize_(self, the_template.shape, memory_format=memory_format)


@method
def pin_memory(self: Tensor, device: DeviceLike | None = None) -> Tensor:
    """JAX stages its own transfers, so this is a copy that only reports itself as pinned."""
    if self.device is not CPU:
        raise RuntimeError(f"pin_memory() takes a CPU tensor, and this one is on {self.device}")
    if not devices.gpu_count():
        raise RuntimeError("Pinned memory needs a GPU, and none was found")
    if self._storage in _pinned:
        return self
    pinned: Tensor = self.clone()
    _pinned.add(pinned._storage)
    return pinned


@method
def is_pinned(self: Tensor, device: DeviceLike | None = None) -> bool:
    return self._storage in _pinned


@method
def share_memory_(self: Tensor) -> Tensor:
    if not is_shared(self):
        _shared_memory.share(self.untyped_storage())
    return self


@method
def is_shared(self: Tensor) -> bool:
    is_in_file = mapped_file_of(self._storage) is not None
    return self.is_cuda or is_in_file or _shared_memory.is_shared(self.untyped_storage())


@method
def record_stream(self: Tensor, s: Any) -> None:
    """Memory is never reused while a program reads it, so there is nothing to note."""
    from clorch.accelerator._streams import Stream

    if not isinstance(s, Stream):
        raise TypeError(f"record_stream(): argument 's' must be torch.Stream, not {type(s).__name__}")
    if not self.is_cuda:
        raise NotImplementedError(f"record_stream() is for tensors on an accelerator, but this one is on {self.device}")
