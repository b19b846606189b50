"""Products. Dividing a dimension that is summed over leaves each rank a term."""

from __future__ import annotations

import string
from collections.abc import Hashable, Sequence
from typing import Any

from clorch.distributed.tensor._choosing import Dims
from clorch.distributed.tensor._placing import SUM
from clorch.distributed.tensor._rules.registry import Call, broadcast_labels, rule


def _product(call: Call, factors: Sequence[tuple[Any, Sequence[Hashable]]], addend: Any = None) -> Dims:
    shape = call.results[0].shape
    added = [] if addend is None else [addend]
    operands = [*factors, *[(each, broadcast_labels(each.shape, shape)) for each in added]]
    return Dims(operands, range(len(shape)), SUM, added, linear=[[factor, *added] for factor, _ in factors])


def _matrices(call: Call, left: Any, right: Any, addend: Any = None) -> Dims:
    shape = call.results[0].shape
    batch = shape[: len(shape) - (left.ndim > 1) - (right.ndim > 1)]
    rows, columns = [len(batch)] * (left.ndim > 1), [len(shape) - 1] * (right.ndim > 1)
    of_left = [*broadcast_labels(left.shape[:-2], batch), *rows, "inner"]
    return _product(
        call, [(left, of_left), (right, [*broadcast_labels(right.shape[:-2], batch), "inner", *columns])], addend
    )


@rule("__matmul__ bmm dot matmul mm mv")
def _matmul(call: Call, input: Any, *args: Any, **kwargs: Any) -> Dims:
    return _matrices(call, input, *[each for each in call.operands if each is not input])


@rule("addmm addmv baddbmm")
def _added_matmul(call: Call, input: Any, left: Any, right: Any, **kwargs: Any) -> Dims:
    return _matrices(call, left, right, input)


@rule("linear")
def _linear(call: Call, input: Any, weight: Any, bias: Any = None) -> Dims:
    rows = range(input.ndim - 1)
    return _product(call, [(input, [*rows, "inner"]), (weight, [*[len(rows)] * (weight.ndim - 1), "inner"])], bias)


@rule("outer")
def _outer(call: Call, input: Any, vec2: Any) -> Dims:
    return _product(call, [(input, [0]), (vec2, [1])])


def _letters(term: str, ndim: int) -> list[Hashable]:
    """The dimensions of an ellipsis are numbered from its end."""
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - ndim, 0), *after]


@rule("einsum")
def _einsum(call: Call, equation: Any, *operands: Any) -> Dims | None:
    if not isinstance(equation, str):
        return None
    terms, has_result, result = equation.replace(" ", "").partition("->")
    if not has_result:
        result = "..." + "".join(sorted(each for each in string.ascii_letters if terms.count(each) == 1))
    labels = [_letters(term, each.ndim) for term, each in zip(terms.split(","), call.operands, strict=True)]
    sized = [[*zip(own, each.shape, strict=True)] for own, each in zip(labels, call.operands, strict=True)]
    factors = [
        (each, [None if size == 1 else label for label, size in own])
        for each, own in zip(call.operands, sized, strict=True)
    ]
    return Dims(factors, tuple(_letters(result, call.results[0].ndim)), SUM, linear=[[each] for each in call.operands])


@rule("conv1d conv2d conv3d")
def _convolution(
    call: Call,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Dims:
    batch, places = [0] * (input.ndim == weight.ndim), [None] * (weight.ndim - 2)
    inner, outer = ("inner", "outer") if groups == 1 else (None, None)
    operands: Any = [(input, [*batch, inner, *places]), (weight, [outer, inner, *places]), (bias, [outer])]
    return Dims(operands, (*batch, outer, *places), SUM, [bias], needs_every_part=True)
