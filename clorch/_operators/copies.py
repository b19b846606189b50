"""Copies, fills, and changes of dtype, device and memory format."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.dispatch.destinations import require_no_overlap
from clorch._core.tape.graph import edge_of, is_differentiable
from clorch._core.tensor.making import value_of, wrap
from clorch._core.tensor.mutation import assign
from clorch._core.transforms.tangents import copied, linked, unchanged
from clorch._operators.arguments import require_tensors
from clorch._operators.factories import require_representable
from clorch._operators.shapes import given_shape, same_shape
from clorch._operators.toolkit import (
    METHOD,
    Raw,
    Tensor,
    cast,
    checks,
    composite,
    dtypes,
    formats,
    input_bounds,
    method,
    op,
    xp,
    zero_gradient,
)
from clorch._runtime.ir import devices
from clorch._runtime.ir.devices import CPU, DeviceLike
from clorch._runtime.ir.layout import Layout
from clorch._runtime.memory import downloads, exhaustion
from clorch._runtime.memory.value import Value
from clorch._runtime.record.threads import this_thread

__all__ = ["clone", "dequantize", "fill", "fill_", "zero_"]


def _rewrapped(input: Tensor, value: Value, layout: Layout, node: str, backward: Callable[[Tensor], Tensor]) -> Tensor:
    """A copy of `input` that needs no kernel, since values never change."""
    if exhaustion.is_huge(value.spec):
        exhaustion.require_room(value.spec)
    # A tangent takes its tensor's layout and device when it is set.
    return linked(wrap(value, layout), input, node, backward, copied)


@composite(METHOD)
def clone(input: Tensor, *, memory_format: formats.memory_format | None = None) -> Tensor:
    layout = formats.in_format(input._layout.spec, memory_format, input._layout)
    return _rewrapped(input, value_of(input), layout, "CloneBackward0", unchanged)


@method
def contiguous(self: Tensor, memory_format: formats.memory_format = formats.contiguous_format) -> Tensor:
    if formats.is_in_format(self._layout, memory_format):
        return self
    if memory_format is formats.preserve_format:
        raise RuntimeError("contiguous() needs a definite memory_format, which torch.preserve_format is not")
    copy: Tensor = clone(self, memory_format=memory_format)
    return copy


@op(
    portable=True,
    strides=formats.like_input,
    gradient=lambda grad: grad,
    bounds=input_bounds,
    node="ToCopyBackward0",
    shape=same_shape,
    gives_dtype=True,
)
def _converted(input: Raw, dtype: dtypes.dtype) -> Any:
    return cast(input, dtype)


def _moved(input: Tensor, device: devices.device, non_blocking: bool = False) -> Tensor:
    """A copy to an accelerator never waits for it."""
    original, origin = value_of(input), input.device
    value = downloads.start(original) if non_blocking and device is CPU else original.moved_to(device)
    layout = formats.in_format(value.spec, None, input._layout)
    return _rewrapped(input, value, layout, "ToCopyBackward0", lambda grad: _moved(grad, origin))


def parse_to(args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `Tensor.to` and `Module.to`, by name."""
    names = ["device", "dtype", "non_blocking", "copy"]
    if args and isinstance(args[0], Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    elif args and isinstance(args[0], dtypes.dtype | type):
        names.remove("device")
    given = dict(zip(names, args, strict=False))
    if len(args) > len(names) or given.keys() & kwargs.keys() or kwargs.keys() - {*names, "device", "memory_format"}:
        raise TypeError("to() takes a device, a dtype, both, or a tensor, then non_blocking, copy and memory_format")
    return given | kwargs


def _suggested_format(layout: Layout) -> formats.memory_format:
    """`to` leaves a tensor alone if its strides resemble the format, even if it is not contiguous in it."""
    if not formats.looks_channels_last(layout):
        return formats.contiguous_format
    return formats.channels_last if layout.spec.ndim == 4 else formats.channels_last_3d


@method
def to(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if len(args) == 1 and type(args[0]) is dtypes.dtype and not kwargs:  # Autocast's call, for every weight.
        return self if args[0] is self._layout.dtype else _converted(self, args[0])
    given = parse_to(args, kwargs)
    dtype, device, format = given.get("dtype"), given.get("device"), given.get("memory_format")
    place = self.device if device is None else devices.resolve(device)
    dtype = self.dtype if dtype is None else dtypes.resolve(dtype)
    result: Tensor = self if dtype is self.dtype else _converted(self, dtype)
    if place is not result.device:
        result = _moved(result, place, bool(given.get("non_blocking")))
    has_format = format is not None and format is not formats.preserve_format
    reformats = has_format and (result is not self or format is not _suggested_format(self._layout))
    if reformats or (given.get("copy") and result is self):
        layout = formats.in_format(result._layout.spec, format, result._layout)
        result = _rewrapped(result, value_of(result), layout, "ToCopyBackward0", unchanged)
    return result


def _add_conversion(name: str, dtype: dtypes.dtype) -> None:
    def convert(self: Tensor, memory_format: formats.memory_format | None = None) -> Tensor:
        if memory_format is not None:
            return to(self, dtype, memory_format=memory_format)
        return self if self._layout.dtype is dtype else _converted(self, dtype)

    convert.__name__ = convert.__qualname__ = name
    method(convert)


for _name, _dtype in {
    "bool": dtypes.bool,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "short": dtypes.int16,
    "int": dtypes.int32,
    "long": dtypes.int64,
    "half": dtypes.float16,
    "bfloat16": dtypes.bfloat16,
    "float": dtypes.float32,
    "double": dtypes.float64,
    "chalf": dtypes.complex32,
    "cfloat": dtypes.complex64,
    "cdouble": dtypes.complex128,
}.items():
    _add_conversion(_name, _dtype)


@method
def type_as(self: Tensor, other: Tensor) -> Tensor:
    require_tensors("type_as", other=other)
    return to(self, other)


@method
def cpu(self: Tensor, memory_format: formats.memory_format | None = None) -> Tensor:
    return to(self, devices.selection.only or CPU, memory_format=memory_format)


@method
def cuda(
    self: Tensor,
    device: DeviceLike | None = None,
    non_blocking: bool = False,
    memory_format: formats.memory_format | None = None,
) -> Tensor:
    if device is None:
        device = self.device if self.is_cuda else "cuda"
    if devices.device(device).type != "cuda":
        raise RuntimeError(f"cuda(): {device} is not a CUDA device")
    return to(self, device, memory_format=memory_format)


@op(
    portable=True,
    gradient={"old": zero_gradient, "new": lambda grad: grad},
    bounds=lambda new: new,
    node="CopyBackwards",
    shape=given_shape,
    gives_dtype=True,
    sizes=("shape",),
)
def _overwritten(old: Raw | None, new: Raw, shape: Sequence[int], dtype: dtypes.dtype, device: devices.device) -> Any:
    return xp.broadcast_to(cast(new, dtype), shape)


def _overwrite(target: Tensor, new: Any) -> Tensor:
    # What is overwritten gets a gradient of zero, which only matters if it has a history.
    old: Any = target if this_thread().grad and is_differentiable(target.dtype) and edge_of(target) else None
    if old is None and isinstance(new, Tensor) and new._layout.spec is target._layout.spec and not new.requires_grad:
        return assign(target, new)
    if old is None and isinstance(new, Tensor) and new.requires_grad:
        old = 0  # The node then has PyTorch's two edges.
    return assign(target, _overwritten(old, new, target._layout.shape, target.dtype, target.device))


@method
def copy_(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    if not isinstance(src, Tensor):
        return _overwrite(self, src)
    if src._layout.shape != self._layout.shape:
        checks.require_broadcastable_to(src.shape, self.shape)
    if src._storage is self._storage:
        if self._layout.is_expanded and src._layout is self._layout and src._offset == self._offset:
            return self
        require_no_overlap(self, [src])
    return _overwrite(self, src if src.device is self.device else _moved(src, self.device, non_blocking))


def distinct(input: Tensor) -> Any:
    """A view of each element once, though an expansion repeats them."""
    if input._layout.dense or not input._layout.is_expanded:
        return input
    return input[tuple(slice(None if step else 1) for step in input._layout.strides)]


@method
def fill_(input: Tensor, value: Any) -> Tensor:
    if not isinstance(value, Tensor):
        value = require_representable(value, input.dtype)
    elif value.ndim:
        raise RuntimeError(f"fill_: value takes a number or a 0-dim tensor, not a {value.ndim}D one")
    elif value.device is not input.device:
        value = _moved(value, input.device)
    _overwrite(distinct(input), value)
    return input


@composite(METHOD)
def dequantize(input: Tensor) -> Tensor:
    """`input` as float32, since no tensor is quantized. It lets code read a quantized layer's `weight()`."""
    return input.float()


@composite()
def fill(input: Tensor, value: Any) -> Tensor:
    return fill_(clone(input), value)


@method
def zero_(input: Tensor) -> Tensor:
    _overwrite(distinct(input), 0)
    return input
