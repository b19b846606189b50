"""Storing an op's result in a tensor that exists: the first argument of an in-place form, or `out=`."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from clorch._core.dispatch.promotion import can_cast, promote_types
from clorch._core.tape.graph import edge_of
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.mutation import assign, require_writable, resize
from clorch._core.transforms import tangents
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.layout import layout_of
from clorch._runtime.observe import callsite
from clorch._runtime.record.threads import this_thread

Function = Callable[..., Any]


class Form(enum.Flag):
    """What exists besides the function: `Tensor.name`, `Tensor.name_`, and the `out=` argument."""

    FUNCTION = 0
    METHOD = enum.auto()
    INPLACE = enum.auto()
    OUT = enum.auto()
    ALL = METHOD | INPLACE | OUT
    # These restrict `OUT`: it must have the result's dtype, or must share no memory with an argument.
    EXACT_OUT = enum.auto()
    SEPARATE_OUT = enum.auto()
    # It must have the result's dtype where the only tensor among the arguments is real.
    EXACT_OUT_IF_ALONE = enum.auto()
    # It must be bool or uint8.
    TRUTH_OUT = enum.auto()
    # The result is converted to the dtype of `OUT`, even to one of a lower category.
    ANY_OUT = enum.auto()
    # `OUT` keeps its shape if it has as many elements as the result.
    OUT_KEEPS_SHAPE = enum.auto()
    # `OUT` stands in for the `dtype` argument.
    OUT_AS_DTYPE = enum.auto()
    # A wider `OUT` widens the first argument.
    OUT_WIDENS = enum.auto()
    # An op that is elementwise or has an in-place form may write over an operand, but not over a part of one.
    ELEMENTWISE = enum.auto()
    # With these it may write over neither, or over both.
    SEPARATE_TARGET = enum.auto()
    ANY_TARGET = enum.auto()
    # It writes one value to chosen elements, and a 0-d tensor that gives it may lie in the target.
    FILLS = enum.auto()


def without_autocast(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    previous, this_thread().autocast = this_thread().autocast, None
    try:
        return function(*args, **kwargs)
    finally:
        this_thread().autocast = previous


def fitted(result: Tensor, target: Tensor) -> Tensor:
    if result._layout.spec is target._layout.spec:
        return result
    if result.shape != target.shape:
        raise RuntimeError(
            f"Cannot write a result that broadcasts to {list(result.shape)} into a tensor of shape {list(target.shape)}"
        )
    if result.device is not target.device:
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but found {target.device} and {result.device}"
        )
    if not can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"A {result.dtype} result can't be cast to {target.dtype}, the dtype of out=")
    converted: Tensor = result.to(target.dtype)
    return converted


def _overlaps(target: Tensor, argument: Any) -> bool:
    if isinstance(argument, tuple | list):
        return any(_overlaps(target, each) for each in argument)
    if argument is target:
        return True
    if not isinstance(argument, Tensor) or argument._storage is not target._storage:
        return False
    (start, stop), (other_start, other_stop) = _extent(target), _extent(argument)
    return target._layout.dense and argument._layout.dense and max(start, other_start) < min(stop, other_stop)


def _extent(tensor: Tensor) -> tuple[int, int]:
    return tensor._offset * tensor.itemsize, (tensor._offset + tensor._layout.span) * tensor.itemsize


def require_no_overlap(target: Tensor, operands: Iterable[Any], forms: Form = Form.FUNCTION) -> None:
    """Refuse, where PyTorch does, a write whose result would depend on the order of the elements."""
    for operand in operands:
        if isinstance(operand, tuple | list):
            require_no_overlap(target, operand, forms)
        elif isinstance(operand, Tensor) and operand._storage is target._storage and _overlaps(target, operand):
            is_same = _extent(operand) == _extent(target) and operand.stride() == target.stride()
            is_harmless = Form.ANY_TARGET in forms or (Form.FILLS in forms and not operand.ndim)
            if not is_harmless and (not is_same or Form.SEPARATE_TARGET in forms):
                raise RuntimeError(
                    "unsupported operation: an operand and the tensor that is written share some of their memory. "
                    "Pass a clone() of the operand"
                )


def tensor_operands(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments, less the 0-d tensors that PyTorch would read as numbers: factors, and those beside a number."""
    given = [*args, *(value for name, value in kwargs.items() if name not in ("alpha", "beta", "value"))]
    if len(given) > 1 and any(type(each) is float or type(each) is int for each in given[-2:]):
        return [each for each in given if not isinstance(each, Tensor) or each.ndim]
    return given


def _has_one_real_tensor(arguments: Sequence[Any]) -> bool:
    return [each.is_complex() for each in arguments if isinstance(each, Tensor)] == [False]


def into(out: Any, call: Function, forms: Form, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if out is None:
        return call(*args, **kwargs)
    if Form.OUT_AS_DTYPE in forms and isinstance(out, Tensor):
        if kwargs.get("dtype") not in (None, out.dtype):
            raise RuntimeError(f"dtype={kwargs['dtype']} was asked for, but out= is {out.dtype}")
        kwargs["dtype"] = out.dtype
    if Form.OUT_WIDENS in forms and args and isinstance(args[0], Tensor) and isinstance(out, Tensor):
        args = (args[0].to(promote_types(args[0].dtype, out.dtype)), *args[1:])
    returned = without_autocast(call, args, kwargs)
    several = not isinstance(returned, Tensor)
    results, targets = (returned, out) if several else ([returned], [out])
    if (
        not isinstance(targets, tuple | list)
        or len(targets) != len(results)
        or not all(isinstance(t, Tensor) for t in targets)
    ):
        raise TypeError(
            f"{call.__name__}(): argument 'out' must be {f'{len(results)} Tensors' if several else 'Tensor'}"
        )
    if this_thread().grad and any(edge_of(tensor) for tensor in (*results, *targets)):
        raise RuntimeError(
            f"{call.__name__}(): out= records no gradient, yet an argument requires grad. Drop "
            "out=, or call it under torch.no_grad()."
        )
    if this_thread().levels and any(map(tangents.is_dual, (*results, *targets))):
        raise NotImplementedError(f"{call.__name__}(): out= does not work in forward mode. Drop out=")
    if Form.OUT_KEEPS_SHAPE in forms and results[0].numel() == targets[0].numel():
        results = [results[0].view(targets[0].shape)]
    if Form.EXACT_OUT_IF_ALONE in forms and _has_one_real_tensor((*args, *kwargs.values())):
        forms |= Form.EXACT_OUT
    if Form.ANY_OUT in forms:
        results = [result.to(target.dtype) for result, target in zip(results, targets, strict=True)]
    for result, target in zip(results, targets, strict=True):
        require_writable(target, False)
        if Form.SEPARATE_OUT in forms and any(_overlaps(target, argument) for argument in (*args, *kwargs.values())):
            raise RuntimeError(f"{call.__name__}(): unsupported operation: `out` shares memory with an argument")
        if forms & (Form.INPLACE | Form.ELEMENTWISE):
            require_no_overlap(target, tensor_operands(args[Form.SEPARATE_TARGET in forms :], kwargs), forms)
        if Form.EXACT_OUT in forms and result.dtype is not target.dtype:
            raise RuntimeError(f"The result is {result.dtype}, so out= must be too, but it is {target.dtype}")
        if Form.TRUTH_OUT in forms and target.dtype not in (dtypes.bool, dtypes.uint8):
            raise RuntimeError(f"{call.__name__}(): out= must be bool or uint8, but it is {target.dtype}")
        if not can_cast(result.dtype, target.dtype):
            raise RuntimeError(
                f"A {result.dtype} result can't be cast to {target.dtype}, the dtype of the tensor it is written to"
            )
    for result, target in zip(results, targets, strict=True):
        if result.shape != target.shape:
            if target.numel():
                message = (
                    f"out= had shape {list(target.shape)} and was resized to {list(result.shape)}. Pass an "
                    "empty tensor, or one of the result's shape"
                )
                callsite.warn(message)
            resize(target, result.shape)
            if result._layout.dense:
                target._layout = layout_of(target._layout.spec, result._layout.strides)
        assign(target, fitted(result, target))
    return type(returned)(targets) if several else out
