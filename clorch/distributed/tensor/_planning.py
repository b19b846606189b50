"""Works out, once for each kind of call, how an op runs on DTensors."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from clorch._core.dispatch.signature import with_pytorch_keywords
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import over
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.layout import Shape, layout_of, packed_strides, spec_of
from clorch._runtime.memory.storage import holding
from clorch._runtime.memory.value import without_data
from clorch._runtime.record.threads import hiding, this_thread
from clorch.autograd.grad_mode import no_grad
from clorch.distributed.tensor._choosing import Choice, Dims, chosen
from clorch.distributed.tensor._rules import rule_of
from clorch.distributed.tensor._rules.registry import Call, Function


class Plan(NamedTuple):
    """How to run the op on parts."""

    choice: Choice
    local: Function | None
    strides: list[Shape | None]
    is_view: bool


def with_tensors(item: Any, tensors: Iterator[Any]) -> Any:
    """The arguments with their tensors replaced, in the order in which `described` finds them."""
    if isinstance(item, Tensor):
        return next(tensors)
    if type(item) is tuple or type(item) is list:
        return type(item)([with_tensors(each, tensors) for each in item])
    return {name: with_tensors(each, tensors) for name, each in item.items()} if type(item) is dict else item


def described(item: Any, tensors: list[Any], sees_floats: bool) -> Any:
    """All that a plan may depend on. The tensors are appended to `tensors`."""
    kind = type(item)
    if isinstance(item, Tensor):
        tensors.append(item)
        if item._placing is None:
            return item._layout.spec, item._requires_grad
        return item._placing, item._layout.dtype, item._strides, item._requires_grad
    if kind is tuple or kind is list:
        return (kind, *[described(each, tensors, sees_floats) for each in item])
    if kind is dict:
        return (*item, described([*item.values()], tensors, sees_floats))
    if kind is slice:
        return repr(item)
    return kind if kind is float and not sees_floats else (kind, item)


def _meta(tensor: Any, is_packed: bool, is_cast: bool) -> Any:
    """A tensor with the whole's shape and no data. With `is_cast`, floats all agree, as autocast will make them."""
    dtype = dtypes.float32 if is_cast and tensor.is_floating_point() else tensor.dtype
    spec = spec_of(tensor._placing.shape, dtype, devices.META)
    home = layout_of(spec)
    meta = over(holding(without_data(spec), home), home if is_packed else layout_of(spec, tensor.stride()))
    meta.placing, meta.is_tracked = tensor._placing, this_thread().grad and tensor._requires_grad
    return meta


def planned(func: Function, arguments: Any, operands: Sequence[Any], target: int | None) -> Plan | Function | None:
    """A plan, a function of other ops that takes the op's arguments, or None if the op needs whole tensors."""
    rule = rule_of(func)
    if rule is None:
        return None
    is_cast = this_thread().autocast is not None and not rule.is_view

    def tried(is_packed: bool) -> tuple[list[Any], Any, Any]:
        metas = [_meta(each, is_packed, is_cast) for each in operands]
        args, kwargs = with_tensors(arguments, iter(metas))
        with no_grad(), hiding(*this_thread().transforms):
            return metas, (args, kwargs), func(*args, **kwargs)

    try:
        # A bad call fails here, with the whole's sizes and on every rank.
        metas, (args, kwargs), result = tried(is_packed=False)
        results = _tensors_in(result)
        is_view = target is None and any(each._storage is metas[0]._storage for each in results)
        strides = [None if each.stride() == packed_strides(each.shape) else each.stride() for each in results]
        if rule.is_view and any(each._strides for each in operands):
            metas, (args, kwargs), result = tried(is_packed=True)
            results = _tensors_in(result)
    except NotImplementedError:  # It needs data.
        return None
    answer = _asked(rule.function, Call(func, metas, results), args, kwargs)
    if not isinstance(answer, Dims):
        return None if answer is None else functools.partial(_called, answer)
    choice = chosen(answer, metas, results, target) if results else None
    return choice and Plan(choice, answer.local and functools.partial(_called, answer.local), strides, is_view)


def _tensors_in(result: Any) -> list[Any]:
    return [each for each in trees.leaves(result) if isinstance(each, Tensor)]


@functools.lru_cache(1024)
def _names_taken_by(function: Function) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def _called(function: Function, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **(kwargs and with_pytorch_keywords(kwargs, _names_taken_by(function))))


def _asked(rule: Function, call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> Dims | Callable[..., Any] | None:
    """A rule names only the arguments that it understands."""
    kwargs = with_pytorch_keywords(kwargs, _names_taken_by(rule))
    try:
        inspect.signature(rule).bind(call, *args, **kwargs)
    except TypeError:
        return None
    answer: Dims | Callable[..., Any] | None = rule(call, *args, **kwargs)
    return answer
