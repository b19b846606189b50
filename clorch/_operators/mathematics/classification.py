"""Tests for infinities, NaNs and closeness."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from clorch._core.dispatch.destinations import Form
from clorch._core.tensor.making import on_host
from clorch._operators.drawing import real
from clorch._operators.mathematics.portable import from_parts
from clorch._operators.toolkit import (
    ALL,
    COMPLEX,
    FUNCTION,
    METHOD,
    OUT,
    Array,
    Raw,
    Tensor,
    cast,
    composite,
    dtypes,
    in_place,
    pointwise,
    xp,
)

__all__ = [
    "allclose",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isreal",
    "nan_to_num",
    "nan_to_num_",
]


@pointwise(forms=METHOD)
def isnan(input: Array) -> Array:
    return xp.isnan(input)


@pointwise(forms=METHOD)
def isinf(input: Array) -> Array:
    return xp.isinf(input)


@pointwise(forms=METHOD)
def isfinite(input: Array) -> Array:
    return xp.isfinite(input)


@pointwise(forms=METHOD | OUT | Form.EXACT_OUT, refuses=(COMPLEX,))
def isposinf(input: Array) -> Array:
    return xp.isinf(input) & (input > 0)


@pointwise(forms=METHOD | OUT | Form.EXACT_OUT, refuses=(COMPLEX,))
def isneginf(input: Array) -> Array:
    return xp.isinf(input) & (input < 0)


@pointwise(forms=METHOD)
def isreal(input: Array) -> Array:
    return input.imag == 0 if input.dtype.kind == "c" else xp.ones(input.shape, np.bool_)


def _replace_non_finite(input: Array, nan: Raw | None, posinf: Raw | None, neginf: Raw | None) -> Array:
    limits = ml_dtypes.finfo(input.dtype)
    nan, posinf, neginf = (
        xp.asarray(default, input.dtype) if given is None else cast(given, input.dtype)
        for given, default in ((nan, 0), (posinf, limits.max), (neginf, limits.min))
    )
    return xp.where(xp.isnan(input), nan, xp.where(xp.isinf(input), xp.where(input > 0, posinf, neginf), input))


def _require_single_replacements(input: Any, **replacements: Any) -> None:
    for name, given in replacements.items():
        if isinstance(given, Tensor) and given.ndim:
            raise TypeError(f"nan_to_num(): argument '{name}' must be float, not a {given.ndim}D Tensor")


@pointwise(
    forms=ALL | Form.EXACT_OUT,
    gradient=lambda grad, input: grad * xp.isfinite(input),
    validate=_require_single_replacements,
)
def nan_to_num(input: Array, nan: Raw | None = None, posinf: Raw | None = None, neginf: Raw | None = None) -> Array:
    if input.dtype.kind in "biu":
        return input
    if input.dtype.kind != "c":
        return _replace_non_finite(input, nan, posinf, neginf)
    parts = (_replace_non_finite(part, nan, posinf, neginf) for part in (input.real, input.imag))
    return from_parts(*parts)


@pointwise(forms=FUNCTION)
def _isclose(input: Array, other: Array, rtol: Raw, atol: Raw, equal_nan: bool) -> Array:
    if input.dtype != other.dtype:
        raise RuntimeError(f"{dtypes.of(input)} did not match {dtypes.of(other)}")
    same = input == other
    if equal_nan:
        same = same | (xp.isnan(input) & xp.isnan(other))
    own = dtypes.default if input.dtype.kind in "biu" else dtypes.of(input)
    part, wide = own.to_real(), dtypes.widened(own.to_real())
    input, other = cast(input, own), cast(other, own)
    error = xp.abs(input - other)
    relative = cast(cast(rtol, wide) * cast(xp.abs(other), wide), part)
    return same | (xp.isfinite(error) & (error <= cast(atol, part) + relative) & ((rtol != 0) | (atol != 0)))


@composite(METHOD)
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Any:
    rtol, atol = real(rtol, "rtol"), real(atol, "atol")
    for name, tolerance in (("rtol", rtol), ("atol", atol)):
        if not tolerance >= 0:
            raise RuntimeError(f"{name}={tolerance} is not zero or more")
    return _isclose(input, other, rtol, atol, equal_nan)


@composite(METHOD)
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> bool:
    return bool(np.all(on_host(isclose(input, other, rtol, atol, equal_nan))))


nan_to_num_ = in_place(nan_to_num)
