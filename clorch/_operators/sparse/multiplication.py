"""Elementwise products and quotients with a sparse operand."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from clorch._operators.inspection import result_type
from clorch._operators.sparse.addition import conjugate, require_alike, require_same_device
from clorch._operators.sparse.entries import (
    built,
    coalesced,
    found_in,
    gathered,
    in_layout_of,
    picked,
    stored_entries,
)
from clorch._operators.sparse.pattern import coo_of_keys
from clorch._operators.sparse.rearranging import broadcast_to
from clorch._operators.sparse.reductions import summed_to
from clorch._operators.sparse.taping import needs_gradient, taped, untaped
from clorch._operators.sparse.tensor import is_sparse, pattern_of, rule
from clorch._operators.sparse.unary import add_in_place, mapped
from clorch._operators.toolkit import Tensor, checks


def _is_number(item: Any) -> bool:
    return not isinstance(item, Tensor) or not (item.ndim or is_sparse(item))


def _product(input: Tensor, other: Any) -> Tensor:
    """Of operands outside the graph, of which the first is sparse."""
    if _is_number(other) and input.ndim:
        return built(pattern_of(input), stored_entries(input) * other)
    dtype = result_type(input, other)
    if not isinstance(other, Tensor):
        return built(pattern_of(input), stored_entries(input).to(dtype) * other)
    if is_sparse(other) and not (input.ndim and other.ndim):
        return _product(input, other.to_dense()) if input.ndim else _product(other, input.to_dense())
    require_same_device("mul", input, other)
    shape = checks.broadcast(input.shape, other.shape)
    input = broadcast_to(input, shape)
    if not is_sparse(other):
        factors = gathered(other[(None,) * (len(shape) - other.ndim)], pattern_of(input))
        return built(pattern_of(input), stored_entries(input).to(dtype) * factors.to(dtype))
    other = broadcast_to(other, shape)
    require_alike("mul", input, other)
    left, right = coalesced(input), coalesced(other)
    keys = pattern_of(left).host_keys()
    places, is_there = found_in(pattern_of(right).host_keys(), keys)
    entries = picked(stored_entries(left), np.flatnonzero(is_there)) * picked(stored_entries(right), places[is_there])
    pattern = pattern_of(input)
    return built(*in_layout_of(pattern, coo_of_keys(pattern.shape, keys[is_there], input.device), entries))


def _factor_gradient(grad: Tensor, shape: Any, other: Any) -> Tensor:
    return summed_to(grad * conjugate(other), shape)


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
        return mapped(input, "DivBackward2", lambda entries: entries.div(other, rounding_mode=rounding_mode))
    dividend = input.detach()
    result = built(pattern_of(dividend), stored_entries(dividend) / untaped(other))
    return taped(
        result,
        "DivBackward0",
        (input, lambda grad: grad / conjugate(other)),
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
    add_in_place(_function.__name__, _function)
