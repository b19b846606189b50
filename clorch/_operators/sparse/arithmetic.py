"""Elementwise ops that keep a tensor sparse, and those that add one to a strided tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._core.dispatch.destinations import fitted
from clorch._core.tensor.mutation import assign
from clorch._core.transforms.tangents import unchanged
from clorch._operators.inspection import result_type
from clorch._operators.joining import cat
from clorch._operators.large_tables import write_rows
from clorch._operators.mathematics import complex_numbers
from clorch._operators.sparse.copies import cleared
from clorch._operators.sparse.entries import (
    assembled,
    built,
    coalesced,
    dense_shape,
    entries_of,
    for_linear_op,
    found_in,
    gathered,
    in_layout_of,
    picked,
    stored_entries,
    without_duplicates,
)
from clorch._operators.sparse.pattern import COO, Pattern, coo_of_keys, index_tensor, is_rising
from clorch._operators.sparse.rearranging import broadcast_to
from clorch._operators.sparse.reductions import summed_to
from clorch._operators.sparse.taping import needs_gradient, taped, untaped
from clorch._operators.sparse.tensor import become, converted_for, is_sparse, pattern_of, refuse, rule, snapshot
from clorch._operators.toolkit import Tensor, checks, dtypes
from clorch._runtime.record.threads import this_thread

_ZERO_PRESERVING = """
    abs asin asinh atan atanh ceil erf erfinv expm1 floor frac log1p nan_to_num relu round sgn sign sin sinh sqrt tan
    tanh trunc
"""
_PREDICATES = "isinf isnan isneginf isposinf signbit"
# Up to this many entries, unsorted lists are merged as PyTorch's CPU merges them, so that their sum prints the same.
_MOST_WALKED = 4096


def _add_in_place(name: str, function: Callable[..., Any], *, is_linear: bool = True) -> None:
    def update(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not is_sparse(input):
            result = function(input.clone(), *args, **kwargs)
            dense = taped(result.detach().to_dense(), result.grad_fn and result.grad_fn.name(), (result, unchanged))
            return assign(input, fitted(dense, input))
        if not is_linear and input.layout is COO and not input.is_coalesced():
            raise RuntimeError(f"{name}_() needs a coalesced tensor. Call coalesce() first")
        earlier = snapshot(input)
        result = function(earlier, *[earlier if each is input else each for each in args], **kwargs)
        if result.shape != input.shape:
            raise RuntimeError(f"{name}_(): a result of {list(result.shape)} does not fit {list(input.shape)}")
        return become(input, converted_for(input, f"{name}_", result), in_memory=name != "mul")

    rule(f"{name}_")(update)


def _mapped(input: Tensor, node: str, function: Callable[[Tensor], Tensor]) -> Tensor:
    input = without_duplicates(input)
    return assembled(pattern_of(input), function(entries_of(input)), node)


def _add_unary(name: str) -> None:
    node = {"log1p": "Log1P", "nan_to_num": "NanToNum"}.get(name, name.capitalize()) + "Backward0"

    def unary(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        if name == "relu" and (any(args) or kwargs.get("inplace")):
            return input.relu_()
        options = {} if name == "relu" else kwargs
        return _mapped(input, node, lambda entries: getattr(entries, name)(*args * (name != "relu"), **options))

    rule(name)(unary)
    if name not in _PREDICATES.split():
        _add_in_place(name, unary, is_linear=False)


for _name in (*_ZERO_PRESERVING.split(), *_PREDICATES.split()):
    _add_unary(_name)


def _add_linear(name: str, node: str) -> None:
    """These commute with a sum, and are their own transposes."""

    def linear(input: Tensor) -> Tensor:
        own = without_duplicates(input.detach()) if name in ("deg2rad", "rad2deg") else input
        result = built(pattern_of(own), getattr(stored_entries(own), name)())
        return taped(result, node, (input, lambda grad: getattr(grad, name)()))

    rule(name)(linear)
    _add_in_place(name, linear)


_add_linear("neg", "NegBackward0")
_add_linear("deg2rad", "Deg2RadBackward0")
_add_linear("rad2deg", "Rad2DegBackward0")
_add_linear("conj_physical", "ConjPhysicalBackward0")


@rule()
def conj(input: Tensor) -> Any:
    return input.conj_physical() if input.is_complex() else input


rule("resolve_conj", "resolve_neg")(lambda input: input)


@rule()
def angle(input: Tensor) -> Tensor:
    return _mapped(input, "AngleBackward0", lambda entries: entries.angle())


def _add_complex_view(name: str, node: str) -> None:
    def view(input: Tensor) -> Tensor:
        if name == "view_as_complex" and not dense_shape(input):
            raise RuntimeError("view_as_complex() needs a sparse tensor whose last dimension is dense")
        input = for_linear_op(input)
        return assembled(pattern_of(input), getattr(complex_numbers, name)(entries_of(input)), node)

    rule(name)(view)


_add_complex_view("view_as_real", "ViewAsRealBackward0")
_add_complex_view("view_as_complex", "ViewAsComplexBackward0")


@rule("pow")
def power(input: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, Tensor) or not is_sparse(input):
        refuse("pow", input, exponent)
    if exponent == 0:
        raise RuntimeError("pow(): a sparse tensor to the power of 0 would be dense. Convert it with to_dense()")
    return _mapped(input, "PowBackward0", lambda entries: entries**exponent)


@rule()
def square(input: Tensor) -> Tensor:
    return power(input, 2)


def _conjugate(item: Any) -> Any:
    return item.conj() if isinstance(item, Tensor) else item.conjugate()


def _is_number(item: Any) -> bool:
    return not isinstance(item, Tensor) or not (item.ndim or is_sparse(item))


def _require_same_device(name: str, input: Tensor, other: Tensor) -> None:
    if input.device is not other.device:
        raise RuntimeError(f"{name}(): expected tensors on one device, but found {input.device} and {other.device}")


def _require_alike(name: str, input: Tensor, other: Tensor) -> None:
    _require_same_device(name, input, other)
    if input.shape != other.shape or dense_shape(input) != dense_shape(other):
        raise RuntimeError(
            f"{name}(): sparse tensors must agree in size and in their dense dimensions, but these have sizes "
            f"{list(input.shape)} and {list(other.shape)}, and {input.dense_dim()} and {other.dense_dim()} dense ones"
        )


def _walked(left: list[int], right: list[int]) -> tuple[list[int], list[int], list[int]]:
    """Merge by always taking the lesser head, or both if they are equal. Gives the keys, and where each entry went."""
    keys: list[int] = []
    lefts: list[int] = []
    rights: list[int] = []
    while len(lefts) < len(left) or len(rights) < len(right):
        heads = [
            each[len(taken)] if len(taken) < len(each) else None for each, taken in ((left, lefts), (right, rights))
        ]
        keys.append(min(head for head in heads if head is not None))
        for head, taken in zip(heads, (lefts, rights), strict=True):
            if head == keys[-1]:
                taken.append(len(keys) - 1)
    return keys, lefts, rights


def _union(first: Pattern, second: Pattern) -> tuple[Any, Any, Any] | None:
    """As `_walked`, or None if the entries of the second are best put after those of the first."""
    are_coalesced = first.is_coalesced and second.is_coalesced
    if not are_coalesced and (first.device.type != "cpu" or this_thread().capture is not None):
        return None
    left, right = first.host_keys(), second.host_keys()
    if is_rising(left) and is_rising(right):
        keys = np.union1d(left, right)
        return keys, np.searchsorted(keys, left), np.searchsorted(keys, right)
    return _walked(left.tolist(), right.tolist()) if len(left) + len(right) <= _MOST_WALKED else None


def _sum_of_entries(first: Pattern, left: Tensor, second: Pattern, right: Tensor) -> tuple[Pattern, Any]:
    if first.is_same_as(second):
        return first, left + right
    if first.layout is second.layout is COO and not (first.nnz and second.nnz):
        return (first, left) if first.nnz else (second, right)
    if (union := _union(first, second)) is None:
        listed = Pattern(COO, first.shape, [cat([first.coordinates(), second.coordinates()], 1)])
        return in_layout_of(first, listed, cat([left, right]))
    total = left.new_zeros((len(union[0]), *left.shape[1:]))
    for places, entries in zip(union[1:], (left, right), strict=True):
        total = total.index_add(0, index_tensor(places, left.device), entries)
    is_coalesced = first.layout is second.layout is COO and first.is_coalesced and second.is_coalesced
    return in_layout_of(first, coo_of_keys(first.shape, union[0], left.device, is_coalesced=is_coalesced), total)


def _scaled(entries: Tensor, dtype: dtypes.dtype, alpha: Any) -> Any:
    entries = entries.to(dtype)
    if not isinstance(alpha, Tensor) and type(alpha) is int and alpha == 1:
        return entries
    return entries.new_zeros(()).add(entries, alpha=alpha)


def _add_to_dense(dense: Tensor, other: Tensor, alpha: Any) -> Tensor:
    """In place, outside the graph, and touching only the elements that `other` names."""
    _require_same_device("add", dense, other)
    if dense.shape != other.shape:
        raise RuntimeError(f"add(): a sparse tensor does not broadcast: {list(dense.shape)} and {list(other.shape)}")
    pattern = pattern_of(other)
    entries = _scaled(stored_entries(other), dense.dtype, alpha)
    if not pattern.shape:
        dense.add_(entries.sum(0, dtype=dense.dtype))
    elif entries.numel():
        write_rows(dense, pattern.coordinates().unbind(), entries, accumulate=True)
    return dense


def _added(input: Any, other: Any, alpha: Any, node: str) -> Tensor:
    if not isinstance(input, Tensor) or not isinstance(other, Tensor) or (input.is_sparse and not is_sparse(other)):
        raise RuntimeError(
            "Adding a number or a strided tensor to a sparse one would make it dense. Write dense + sparse, or call "
            "to_dense()"
        )
    dtype = result_type(input, other)
    if not is_sparse(input):
        result = _add_to_dense(input.detach().to(dtype, copy=True), other, alpha)
    elif not is_sparse(other):
        result = _add_to_dense(_scaled(other.detach(), dtype, alpha).clone(), input, 1)
    else:
        _require_alike("add", input, other)
        left, right = stored_entries(input).to(dtype), _scaled(stored_entries(other), dtype, alpha)
        result = built(*_sum_of_entries(pattern_of(input), left, pattern_of(other), right))
    return taped(result, node, (input, unchanged), (other, lambda grad: grad * _conjugate(alpha)))


def _negated(input: Any, other: Any, alpha: Any) -> Any:
    if dtypes.bool in (getattr(input, "dtype", None), getattr(other, "dtype", None)):
        raise RuntimeError("Subtraction is not defined for bool tensors")
    return -alpha


@rule()
def add(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    return _added(input, other, alpha, "AddBackward0")


@rule()
def sub(input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    return _added(input, other, _negated(input, other, alpha), "SubBackward0")


def _update_by_sum(input: Tensor, other: Any, alpha: Any, node: str) -> Tensor:
    if is_sparse(input):
        return become(input, converted_for(input, "add_", _added(snapshot(input), other, alpha, node)), in_memory=False)
    if needs_gradient(input, other) or result_type(input, other) is not input.dtype:
        return assign(input, fitted(_added(input, other, alpha, node), input))
    return _add_to_dense(input, other, alpha)


@rule()
def add_(input: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
    return _update_by_sum(input, other, alpha, "AddBackward0")


@rule()
def sub_(input: Tensor, other: Any, *, alpha: Any = 1) -> Tensor:
    return _update_by_sum(input, other, _negated(input, other, alpha), "SubBackward0")


def _product(input: Tensor, other: Any) -> Tensor:
    """Of operands outside the graph, of which the first is sparse."""
    if _is_number(other) and input.ndim:
        return built(pattern_of(input), stored_entries(input) * other)
    dtype = result_type(input, other)
    if not isinstance(other, Tensor):
        return built(pattern_of(input), stored_entries(input).to(dtype) * other)
    if is_sparse(other) and not (input.ndim and other.ndim):
        return _product(input, other.to_dense()) if input.ndim else _product(other, input.to_dense())
    _require_same_device("mul", input, other)
    shape = checks.broadcast(input.shape, other.shape)
    input = broadcast_to(input, shape)
    if not is_sparse(other):
        factors = gathered(other[(None,) * (len(shape) - other.ndim)], pattern_of(input))
        return built(pattern_of(input), stored_entries(input).to(dtype) * factors.to(dtype))
    other = broadcast_to(other, shape)
    _require_alike("mul", input, other)
    left, right = coalesced(input), coalesced(other)
    keys = pattern_of(left).host_keys()
    places, is_there = found_in(pattern_of(right).host_keys(), keys)
    entries = picked(stored_entries(left), np.flatnonzero(is_there)) * picked(stored_entries(right), places[is_there])
    pattern = pattern_of(input)
    return built(*in_layout_of(pattern, coo_of_keys(pattern.shape, keys[is_there], input.device), entries))


def _factor_gradient(grad: Tensor, shape: Any, other: Any) -> Tensor:
    return summed_to(grad * _conjugate(other), shape)


@rule()
def mul(input: Any, other: Any) -> Tensor:
    result = _product(*map(untaped, (input, other) if is_sparse(input) else (other, input)))
    pairs = [(one, rest) for one, rest in ((input, other), (other, input)) if isinstance(one, Tensor)]
    inputs = [(one, functools.partial(_factor_gradient, shape=one.shape, other=rest)) for one, rest in pairs]
    return taped(result, "MulBackward0", *inputs, saves=[rest for one, rest in pairs if needs_gradient(one)])


@rule()
def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if not is_sparse(input) or not _is_number(other):
        raise RuntimeError(
            "A sparse tensor can be divided only by a number or a 0-dim strided tensor, and divides none"
        )
    if rounding_mode is not None:
        return _mapped(input, "DivBackward2", lambda entries: entries.div(other, rounding_mode=rounding_mode))
    dividend = input.detach()
    result = built(pattern_of(dividend), stored_entries(dividend) / untaped(other))
    return taped(
        result,
        "DivBackward0",
        (input, lambda grad: grad / _conjugate(other)),
        (other, lambda grad: -summed_to(grad * (input / other / other).conj(), ())),
        saves=[other, input] if needs_gradient(other) else [other],
    )


@rule()
def true_divide(input: Any, other: Any) -> Tensor:
    return div(input, other)


@rule()
def floor_divide(input: Any, other: Any) -> Tensor:
    return div(input, other, rounding_mode="floor")


for _function in (mul, div, true_divide, floor_divide):
    _add_in_place(_function.__name__, _function)


def _add_fill(name: str) -> None:
    def fill(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Only a compressed tensor has entries that stay where they are."""
        if not is_sparse(input) or input.layout is COO or any(map(is_sparse, args)):
            refuse(name, input, *args)
        blank, entries = cleared(input), getattr(stored_entries(input).clone(), name)(*map(untaped, args), **kwargs)
        return become(input, taped(built(pattern_of(input), entries), "FillBackward2", (input, lambda grad: blank)))

    rule(name)(fill)


_add_fill("fill_")
_add_fill("normal_")
