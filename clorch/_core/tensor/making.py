"""Tensors from values and storages, and values from tensors."""

from __future__ import annotations

from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.fields import FIELDS, IS_COMPILED, TensorBase
from clorch._runtime.ir import dtypes, half_complex
from clorch._runtime.ir.layout import Layout, layout_of
from clorch._runtime.memory.storage import Storage, holding
from clorch._runtime.memory.value import Absent, Value
from clorch._runtime.record.threads import this_thread

_allocate, _TENSOR = TensorBase.__new__, Tensor
# Compiled fields begin as None or zero. Slots begin unset.
_STARTS_BLANK = IS_COMPILED


def bare(storage: Storage, layout: Layout, offset: int, counter: list[int] | None) -> Tensor:
    """A tensor outside the graph. Every tensor starts here."""
    tensor: Tensor = _allocate(_TENSOR)
    tensor._storage = storage
    tensor._layout = layout
    tensor._offset = offset
    tensor._counter = counter
    if not _STARTS_BLANK:
        _clear(tensor)
    return tensor


def _clear(tensor: Tensor) -> None:
    tensor._node = tensor._own_grad = tensor._accumulator = tensor._base = None
    tensor._backward_hooks = tensor._post_accumulate_grad_hooks = tensor._unwritable_because = tensor._tangents = None
    tensor._requires_grad = tensor._retains_grad = tensor._history_is_lost = False
    tensor._output_index = tensor._node_version = 0


def with_class(tensor: Tensor, cls: type[Tensor]) -> Tensor:
    """A new tensor as an instance of `cls`, which may have slots of its own."""
    if type(tensor) is cls:
        return tensor
    converted = _allocate(cls)
    for field in _SLOTS:
        field.__set__(converted, field.__get__(tensor))
    return converted


_SLOTS = [getattr(Tensor, name) for name in FIELDS]


def if_tensor(item: Any) -> Tensor | None:
    """The item if it is a tensor, and otherwise None. Compiled code then knows its fields."""
    tensor: Any = item if isinstance(item, TensorBase) else None
    return tensor


def is_hollow(item: Any) -> bool:
    """Whether it is a tensor whose class carries out its ops, such as a sparse tensor or a wrapper."""
    return type(item) is not _TENSOR and isinstance(item, TensorBase) and item._take_over is not None  # type: ignore[attr-defined]


def hollow(cls: type[Tensor], layout: Layout, reason: str, offset: int = 0) -> Any:
    """An instance of `cls` with no elements of its own. To read them raises with `reason`."""
    home = layout_of(layout.spec)
    return over(holding(Value(home.spec, None, Absent(NotImplementedError, reason)), home), layout, offset, cls)


def wrap(value: Value, layout: Layout | None = None) -> Tensor:
    """A new tensor, with a storage of its own, that holds `value` in a dense layout."""
    if layout is None:
        layout = layout_of(value.spec)
    return bare(holding(value, layout), layout, 0, None if this_thread().inference else [0])


def over(storage: Storage, layout: Layout, offset: int = 0, cls: type[Tensor] = Tensor) -> Tensor:
    """A new tensor over an existing storage. Autograd does not know that the two are related."""
    return with_class(bare(storage, layout, offset, None if this_thread().inference else [0]), cls)


def detached(tensor: Tensor, cls: type[Tensor] = Tensor) -> Tensor:
    """The same window and version counter, outside the graph."""
    return with_class(bare(tensor._storage, tensor._layout, tensor._offset, tensor._counter), cls)


def dense_layout(tensor: Tensor) -> Layout | None:
    """The layout in which `wrap` keeps the tensor's strides, or None if they leave gaps or overlap."""
    return tensor._layout if tensor._layout.dense else None


def value_of(tensor: Tensor) -> Value:
    return tensor._storage.read(tensor._layout, tensor._offset)


def on_host(tensor: Tensor) -> Any:
    """The elements as a NumPy array, computed now. Use it at once, and do not write to it."""
    return tensor._storage.peek(tensor._layout, tensor._offset)


def numbers_of(tensor: Tensor) -> Any:
    """As `on_host`, which gives the bits of a complex32 tensor. This gives complex64."""
    array = on_host(tensor)
    return half_complex.unpacked(array) if tensor._layout.dtype is dtypes.complex32 else array
