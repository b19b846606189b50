"""Views. A dimension goes on as the one of the result that spans the same bytes, so no view needs a rule of its own."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import dtypes
from clorch.distributed.tensor._choosing import Choice, Dims
from clorch.distributed.tensor._parts import replicated
from clorch.distributed.tensor._rules import indexing
from clorch.distributed.tensor._rules.registry import Call, Function, rule


def _spans(tensor: Tensor) -> list[Hashable]:
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [
        size * stride * tensor.itemsize if size > 1 and stride and tensor.numel() else None for size, stride in pairs
    ]


def _viewed(call: Call, local: Function | None = None, whole_dim: int | None = None) -> Dims:
    """Without `local` the op gets its own arguments, which suit a part only where a dimension keeps its size."""
    input, results = call.operands[0], [*map(_spans, call.results)]
    labels = _spans(input)
    for result, spans in zip(call.results, results, strict=True):
        for dim, label in enumerate(labels):
            if dim == whole_dim or (
                not local and label in spans and result.size(spans.index(label)) != input.size(dim)
            ):
                labels[dim] = None
    keeps_dtype = all(result.dtype is input.dtype for result in call.results)
    return Dims([(input, labels)], results, linear=[[input]] if keeps_dtype else (), only_moves=True, local=local)


@rule("H T adjoint conj imag mH mT movedim permute real resolve_conj select swapaxes t transpose unsqueeze", True)
@rule("view_as_complex view_as_real", True)
def _rearranged(call: Call, *args: Any, **kwargs: Any) -> Dims:
    return _viewed(call)


@rule("narrow unbind", is_view=True)
def _cut(call: Call, input: Any, dim: int = 0, *args: Any, **kwargs: Any) -> Dims:
    return _viewed(call, whole_dim=dim % input.ndim)


@rule("chunk split split_with_sizes tensor_split", is_view=True)
def _split(call: Call, input: Any, sections: Any = None, dim: int = 0, **kwargs: Any) -> Dims:
    return _viewed(call, whole_dim=dim % input.ndim)


@rule("flatten ravel reshape reshape_as squeeze unflatten view view_as", is_view=True)
def _reshaped(call: Call, *args: Any, **kwargs: Any) -> Dims | Function:
    if any(isinstance(each, dtypes.dtype) for each in (*args, *kwargs.values())):
        return _viewed(call)
    if call.name.endswith("_as"):
        return lambda self, other: getattr(self, call.name.removesuffix("_as"))(other.shape)
    return _viewed(call, _reshape_part)


def _reshape_part(choice: Choice, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    return input.reshape(choice.results[0].own_shape)


@rule("broadcast_to expand expand_as", is_view=True)
def _expanded(call: Call, *args: Any, **kwargs: Any) -> Dims | Function:
    if call.name == "expand_as":
        return lambda self, other: self.expand(other.shape)
    return _viewed(call, lambda choice, input, *args, **kwargs: input.expand(choice.results[0].own_shape))


def _is_basic(key: Any) -> bool:
    items = key if isinstance(key, tuple) else (key,)
    return all(each is None or each is ... or type(each) in (int, slice) for each in items)


@rule("__getitem__", is_view=True)
def _subscripted(call: Call, input: Any, key: Any) -> Dims | None:
    return _viewed(call) if _is_basic(key) else indexing.picked(call, input, key)


def assign_to_window(func: Function, self: Any, key: Any, value: Any) -> Any:
    """`self[key] = value`, where that is a write to a view."""
    if self._placing is None or not _is_basic(key) or isinstance(value, list | tuple):
        return NotImplemented
    window = self[key]
    if not isinstance(value, Tensor):
        window.fill_(value)
    else:
        surplus = [dim for dim in range(value.ndim - window.ndim) if value.size(dim) == 1]
        window.copy_(replicated(value.squeeze(surplus) if surplus else value, self))
    return None
