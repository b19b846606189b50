"""The calls that need no plan. Each gets the function and its arguments, and may leave the call to the rules."""

from __future__ import annotations

import functools
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor import formats
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import detached
from clorch._operators.factories import empty
from clorch._runtime.ir import dtypes
from clorch.distributed.tensor import _on_devices
from clorch.distributed.tensor._parts import Passage, completed, fitted, from_part, from_whole, part_of
from clorch.distributed.tensor._placing import AVERAGE, REPLICATE, SUM, Placing, replicated_on
from clorch.distributed.tensor._rules.registry import Function

DIRECT: dict[str, Function] = {}


def _for(names: str) -> Function:
    def register(function: Function) -> Function:
        DIRECT.update(dict.fromkeys(names.split(), function))
        return function

    return register


@_for("backward data_ptr detach_ is_pinned is_shared record_stream requires_grad_ retain_grad share_memory_")
@_for("register_post_accumulate_grad_hook untyped_storage")
@_for("get_device is_complex is_conj is_floating_point is_inference is_neg is_signed")
def _about_the_object(func: Function, *args: Any, **kwargs: Any) -> Any:
    """These concern the tensor's type, its place in the graph, or its own memory."""
    return func._entry.plainly(args, kwargs)  # type: ignore[attr-defined]


@_for("register_hook")
def _hooked(func: Function, self: Any, hook: Function) -> Any:
    """What the hook returns may be divided in any way."""
    placing = self._placing

    @functools.wraps(hook)
    def fitting(grad: Any) -> Any:
        returned = hook(grad)
        return fitted(returned, placing) if getattr(returned, "shape", None) == placing.shape else returned

    return _about_the_object(func, self, fitting)


@_for("detach numel __iter__")
def _as_method(func: Function, input: Any) -> Any:
    if func.__name__ == "__iter__":
        return iter(input.unbind()) if input.ndim else NotImplemented
    return getattr(input, func.__name__)()


@_for("__bool__ __complex__ __float__ __index__ __int__ is_nonzero item")
def _number(func: Function, input: Any) -> Any:
    """As in PyTorch, this reads the rank's own term of a Partial, so that one rank may do it alone."""
    return NotImplemented if input._placing.splits else func(part_of(input.detach()))


@_for("as_strided_ resize_ resize_as_ set_ squeeze_ swapaxes_ t_ transpose_ unsqueeze_")
def _reshaping(func: Function, *args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError(f"A DTensor cannot change its shape in place, as {func.__name__}() would")


@_for("contiguous")
def _contiguous(func: Function, self: Any, memory_format: Any = formats.contiguous_format) -> Any:
    if self.is_contiguous(memory_format):
        return self
    result = _converted(lambda part: part.clone(memory_format=memory_format), self)
    result._take_strides(formats.in_format(self._whole_layout().spec, memory_format).strides)
    return result


@_for("to type type_as bfloat16 bool byte cdouble cfloat char cpu cuda double float half int long pin_memory short")
def _converted(func: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Of any other tensor, a conversion takes only the dtype and the device."""
    args, kwargs = trees.mapped_where(Tensor, detached, (args, kwargs)) if args or kwargs else ((), {})
    if self._placing is None:
        return func(self, *args, **kwargs)
    placing = self._placing
    passage = Passage([at for at, each in enumerate(placing.placements) if each == REPLICATE])
    part = part_of(self, placing, None, passage)
    result = func(part, *args, **kwargs)
    if result is part or not isinstance(result, Tensor):
        return self if result is part else result
    if placing.terms and not _keeps_terms(placing, self.dtype, result.dtype):
        return func(completed(self), *args, **kwargs)
    if placing.mesh._is_local and self._storage.sharding is not None and not result._requires_grad:
        _on_devices.keep_divided(result, placing)
    converted = from_part(result, placing, None, passage)
    converted._is_surprising = self._is_surprising
    converted._strides = self._strides if self._whole_layout().dense else None
    return converted


def _keeps_terms(placing: Placing, old: dtypes.dtype, new: dtypes.dtype) -> bool:
    is_additive = set(placing.terms.values()) <= {SUM, AVERAGE} and old is not dtypes.bool
    return old is new or (is_additive and new.is_floating_point)


@_for("empty_like full_like ones_like zeros_like")
def _filled_like(func: Function, input: Any, *args: Any, **kwargs: Any) -> Any:
    return _leaf(func(detached(input), *args, **kwargs), input._placing.completed, input._strides)


def _leaf(part: Tensor, placing: Placing, strides: Any = None) -> Any:
    if placing.mesh._is_local:
        _on_devices.keep_divided(part, placing)
    tensor = from_part(detached(part), placing)
    tensor._strides = strides if not part.is_contiguous() and part._layout.dense else None
    return tensor.requires_grad_(part.requires_grad)


@_for("new_empty new_empty_strided new_full new_ones new_tensor new_zeros")
def _new(func: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    if self._placing is None:
        return NotImplemented
    made, placing = func(detached(self), *args, **kwargs), self._placing.completed
    if made.shape != self.shape:
        return _leaf(made, replicated_on(placing.mesh, made.shape))
    return from_whole(made.detach(), placing).requires_grad_(made.requires_grad)


def _blank(like: Any) -> Tensor:
    blank: Tensor = empty(like.shape, dtype=like.dtype, device=like.device)
    return blank


@_for("bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_")
@_for("rand_like randint_like randn_like")
def _random(func: Function, *args: Any, **kwargs: Any) -> Any:
    """Each rank draws for the whole, so that equal seeds give the numbers of one device."""
    like, *others = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
    if others:
        return NotImplemented
    blank = _blank(like)
    args, kwargs = trees.mapped_where(Tensor, lambda _: blank, (args, kwargs))
    drawn = func(*args, **kwargs)
    tensor = from_whole(drawn.detach(), like._placing.completed)
    if drawn is not blank:
        return tensor.requires_grad_(drawn.requires_grad)
    return like.copy_(tensor)


@_for("dropout dropout_ dropout1d dropout2d dropout3d")
def _dropout(func: Function, input: Any, *args: Any, **kwargs: Any) -> Any:
    """The mask is drawn for the whole too. Masks that the ranks drew from one seed would repeat."""
    given = dict(zip(("p", "training", "inplace"), args, strict=False)) | kwargs
    if not (given.get("p", 0.5) and given.get("training", given.get("train", True))):
        func(detached(input), *args, **kwargs)  # It checks the arguments.
        return input
    mask = from_part(func(detached(input).new_ones(input.shape), *args, **kwargs), input._placing.whole)
    return input.mul_(mask) if given.get("inplace") or func.__name__ == "dropout_" else input * mask


@_for("allclose equal")
def _all_alike(func: Function, input: Any, other: Any, *args: Any, **kwargs: Any) -> bool:
    if func.__name__ == "equal" and input.shape != other.shape:
        return False
    matches = input == other if func.__name__ == "equal" else input.isclose(other, *args, **kwargs)
    return bool(matches.all().full_tensor())
