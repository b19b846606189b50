"""Ops that map each entry of a sparse tensor, and keep zeros as they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clorch._core.dispatch.destinations import fitted
from clorch._core.tensor.mutation import assign
from clorch._core.transforms.tangents import unchanged
from clorch._operators.mathematics import complex_numbers
from clorch._operators.sparse.copies import cleared
from clorch._operators.sparse.entries import (
    assembled,
    built,
    dense_shape,
    entries_of,
    for_linear_op,
    stored_entries,
    without_duplicates,
)
from clorch._operators.sparse.pattern import COO
from clorch._operators.sparse.taping import taped, untaped
from clorch._operators.sparse.tensor import become, converted_for, is_sparse, pattern_of, refuse, rule, snapshot
from clorch._operators.toolkit import Tensor

_ZERO_PRESERVING = """
    abs asin asinh atan atanh ceil erf erfinv expm1 floor frac log1p nan_to_num relu round sgn sign sin sinh sqrt tan
    tanh trunc
"""
_PREDICATES = "isinf isnan isneginf isposinf signbit"


def add_in_place(name: str, function: Callable[..., Any], *, is_linear: bool = True) -> None:
    def update(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not is_sparse(input):
            result = function(input.clone(), *args, **kwargs)
            dense = taped(result.detach().to_dense(), result.grad_fn and result.grad_fn.name(), (result, unchanged))
            return assign(input, fitted(dense, input))
        if not is_linear and input.layout is COO and not input.is_coalesced():
            raise RuntimeError(f"{name}_() needs a coalesced tensor. Call coalesce() first")
        if name == "abs" and input.is_complex():
            raise RuntimeError("abs_() cannot write its real result to a complex tensor")
        earlier = snapshot(input)
        result = function(earlier, *[earlier if each is input else each for each in args], **kwargs)
        if result.shape != input.shape:
            raise RuntimeError(f"{name}_(): a result of {list(result.shape)} does not fit {list(input.shape)}")
        return become(input, converted_for(input, f"{name}_", result), in_memory=name != "mul")

    rule(f"{name}_")(update)


def mapped(input: Tensor, node: str, function: Callable[[Tensor], Tensor]) -> Tensor:
    input = without_duplicates(input)
    return assembled(pattern_of(input), function(entries_of(input)), node)


def _add_unary(name: str) -> None:
    node = {"log1p": "Log1P", "nan_to_num": "NanToNum"}.get(name, name.capitalize()) + "Backward0"

    def unary(input: Tensor, *args: Any, **kwargs: Any) -> Any:
        if name == "relu" and (any(args) or kwargs.get("inplace")):
            return input.relu_()
        options = {} if name == "relu" else kwargs
        return mapped(input, node, lambda entries: getattr(entries, name)(*args * (name != "relu"), **options))

    rule(name)(unary)
    if name not in _PREDICATES.split():
        add_in_place(name, unary, is_linear=False)


for _name in (*_ZERO_PRESERVING.split(), *_PREDICATES.split()):
    _add_unary(_name)


def _add_linear(name: str, node: str) -> None:
    """These commute with a sum, and are their own transposes."""

    def linear(input: Tensor) -> Tensor:
        if name == "conj_physical" and not input.is_complex():
            return input
        own = without_duplicates(input.detach()) if name in ("deg2rad", "rad2deg") else input
        result = built(pattern_of(own), getattr(stored_entries(own), name)())
        return taped(result, node, (input, lambda grad: getattr(grad, name)()))

    rule(name)(linear)
    add_in_place(name, linear)


_add_linear("neg", "NegBackward0")
_add_linear("deg2rad", "Deg2RadBackward0")
_add_linear("rad2deg", "Rad2DegBackward0")
_add_linear("conj_physical", "ConjPhysicalBackward0")


@rule()
def conj(input: Tensor) -> Any:
    return input.conj_physical() if input.is_complex() else input


rule("resolve_conj", "resolve_neg")(lambda input: input)


@rule()
def real(input: Tensor) -> Tensor:
    return mapped(input, "SelectBackward0", lambda entries: entries.real) if input.is_complex() else input


@rule()
def imag(input: Tensor) -> Tensor:
    return mapped(input, "SelectBackward0", lambda entries: entries.imag)


@rule()
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if training and p:
        refuse("dropout", input)
    return input


@rule()
def angle(input: Tensor) -> Tensor:
    return mapped(input, "AngleBackward0", lambda entries: entries.angle())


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
    return mapped(input, "PowBackward0", lambda entries: entries**exponent)


@rule()
def square(input: Tensor) -> Tensor:
    return power(input, 2)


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
