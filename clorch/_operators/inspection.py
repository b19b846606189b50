"""Questions about tensors, dtypes and shapes, and the defaults for new tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeGuard

from clorch._core.dispatch import promotion
from clorch._core.dispatch.signature import as_number
from clorch._core.settings.precision import get_float32_matmul_precision, set_float32_matmul_precision
from clorch._core.settings.thread_settings import (
    get_num_interop_threads,
    get_num_threads,
    init_num_threads,
    set_flush_denormal,
    set_num_interop_threads,
    set_num_threads,
)
from clorch._core.support.limits import finfo, iinfo
from clorch._core.tensor.size import Size
from clorch._operators.arguments import require_tensors
from clorch._operators.tensor_types import set_default_tensor_type, tensor_type
from clorch._operators.toolkit import METHOD, Tensor, checks, composite, dtypes, formats, method
from clorch._runtime.ir import devices
from clorch._runtime.ir.layout import Spec

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "broadcast_shapes",
    "can_cast",
    "finfo",
    "get_default_device",
    "get_device",
    "get_float32_matmul_precision",
    "get_num_interop_threads",
    "get_num_threads",
    "iinfo",
    "init_num_threads",
    "is_complex",
    "is_distributed",
    "is_floating_point",
    "is_inference",
    "is_same_size",
    "is_signed",
    "is_tensor",
    "numel",
    "promote_types",
    "result_type",
    "set_default_device",
    "set_default_tensor_type",
    "set_float32_matmul_precision",
    "set_flush_denormal",
    "set_num_interop_threads",
    "set_num_threads",
    "typename",
]

BFloat16Tensor = tensor_type(dtypes.bfloat16)
BoolTensor = tensor_type(dtypes.bool)
ByteTensor = tensor_type(dtypes.uint8)
CharTensor = tensor_type(dtypes.int8)
DoubleTensor = tensor_type(dtypes.float64)
FloatTensor = tensor_type(dtypes.float32)
HalfTensor = tensor_type(dtypes.float16)
IntTensor = tensor_type(dtypes.int32)
LongTensor = tensor_type(dtypes.int64)
ShortTensor = tensor_type(dtypes.int16)


def is_tensor(obj: Any, /) -> TypeGuard[Tensor]:
    return isinstance(obj, Tensor)


@composite()
def numel(input: Tensor) -> int:
    return input.numel()


@composite()
def is_floating_point(input: Tensor) -> bool:
    return input.is_floating_point()


@composite()
def is_complex(input: Tensor) -> bool:
    return input.is_complex()


@composite()
def is_signed(input: Tensor) -> bool:
    return input.is_signed()


@composite()
def is_inference(input: Tensor) -> bool:
    return input.is_inference()


@composite()
def get_device(input: Tensor) -> int:
    return input.get_device()


@composite(METHOD)
def is_distributed(input: Tensor) -> bool:
    return False


def _is_order_ambiguous(tensor: Tensor, allowed: Sequence[formats.memory_format]) -> bool:
    """The memory formats that are `allowed` decide, if the tensor is in any of them."""
    if matches := sum(tensor.is_contiguous(memory_format=each) for each in allowed):
        return matches > 1
    return tensor.ndim > 1 and (1 in tensor.shape or len(set(tensor.stride())) < tensor.ndim)


@method
def dim_order(self: Tensor, *, ambiguity_check: bool | list[formats.memory_format] = False) -> tuple[int, ...]:
    """The dimensions from the outermost in memory to the innermost."""
    lists_formats = isinstance(ambiguity_check, list) and set(map(type, ambiguity_check)) <= {formats.memory_format}
    if not isinstance(ambiguity_check, bool) and not lists_formats:
        raise TypeError("ambiguity_check takes a bool, or memory formats in a list.")
    sizes, strides = self.shape, self.stride()
    if ambiguity_check is not False and _is_order_ambiguous(self, () if ambiguity_check is True else ambiguity_check):
        raise RuntimeError(f"A tensor of shape {list(sizes)} and strides {list(strides)} has no unique dim order")
    # A dimension with no stride keeps its place, and the others are sorted into the rest.
    moving = [dim for dim in range(self.ndim) if strides[dim]]
    ordered = iter(sorted(moving, key=lambda dim: (-strides[dim], -sizes[dim])))
    return tuple(next(ordered) if strides[dim] else dim for dim in range(self.ndim))


@composite(METHOD)
def is_same_size(input: Tensor, other: Tensor) -> bool:
    require_tensors("is_same_size", other=other)
    return input.shape == other.shape


def typename(obj: Any, /) -> str:
    """A tensor's legacy type, or the qualified name of a class, a function or any other object's class."""
    if isinstance(obj, Tensor):
        return str(obj.type())
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    module = getattr(obj, "__module__", None)
    return named.__qualname__ if module in (None, "builtins") else f"{module}.{named.__qualname__}"


def promote_types(type1: dtypes.dtype, type2: dtypes.dtype) -> dtypes.dtype:
    return promotion.promote_types(dtypes.resolve(type1), dtypes.resolve(type2))


def can_cast(from_: dtypes.dtype, to: dtypes.dtype) -> bool:
    """Whether a result of one dtype may be written to a tensor of the other."""
    return promotion.can_cast(dtypes.resolve(from_), dtypes.resolve(to))


def result_type(tensor: Any, other: Any) -> dtypes.dtype:
    """The dtype that arithmetic on two tensors or numbers gives."""
    return promotion.result_type([_promoted_as(tensor), _promoted_as(other)])


def _promoted_as(operand: Any) -> Spec | type:
    if isinstance(operand, Tensor):
        return operand._layout.spec
    kind = type(as_number(operand))
    if kind not in (bool, int, float, complex):
        raise TypeError(f"result_type() takes tensors and numbers, not {kind.__name__}")
    return kind


def broadcast_shapes(*shapes: Sequence[int] | int) -> Size:
    sizes = [Size([shape] if isinstance(shape, int) else shape) for shape in shapes]
    if any(size < 0 for shape in sizes for size in shape):
        raise ValueError(f"broadcast_shapes: a size in {shapes} is negative")
    return Size(checks.broadcast(*sizes))


def set_default_device(device: devices.DeviceLike | None) -> None:
    """Choose where this thread's new tensors go when no device is given. None means the CPU."""
    devices.selection.defaults[0] = devices.CPU if device is None else devices.device(device)


def get_default_device() -> devices.device:
    return devices.resolve(None)
