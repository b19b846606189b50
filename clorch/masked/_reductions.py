"""Masked reductions. Those that pick an element return the input's dtype, even for an index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from clorch._operators.algebra.vector_norms import vector_norm
from clorch._operators.toolkit import FLOATING, Tensor, checks, dtypes
from clorch.masked._masking import above_all, below_all, filled, selected

Dims = int | Sequence[int] | None
DType = dtypes.dtype | None


def sum(
    input: Tensor, dim: Dims = None, *, keepdim: bool | None = False, dtype: DType = None, mask: Tensor | None = None
) -> Any:
    return filled(input, mask, 0).sum(dim, bool(keepdim), dtype=dtype)


def prod(
    input: Tensor, dim: Dims = None, *, keepdim: bool | None = False, dtype: DType = None, mask: Tensor | None = None
) -> Any:
    result = filled(input, mask, 1)
    for axis in sorted(checks.wrap_dims(() if dim is None else dim, input.ndim) or range(input.ndim), reverse=True):
        result = result.prod(axis, bool(keepdim), dtype=dtype)
    return result.to(dtype or (input.dtype if input.dtype._category >= FLOATING else dtypes.int64))


def amax(
    input: Tensor, dim: Dims = None, *, keepdim: bool | None = False, dtype: DType = None, mask: Tensor | None = None
) -> Any:
    return below_all(input, mask).amax(dim, bool(keepdim)).to(dtype or input.dtype)


def amin(
    input: Tensor, dim: Dims = None, *, keepdim: bool | None = False, dtype: DType = None, mask: Tensor | None = None
) -> Any:
    return above_all(input, mask).amin(dim, bool(keepdim)).to(dtype or input.dtype)


def argmax(
    input: Tensor,
    dim: int | None = None,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Tensor | None = None,
) -> Any:
    return below_all(input, mask).argmax(dim, bool(keepdim)).to(dtype or input.dtype)


def argmin(
    input: Tensor,
    dim: int | None = None,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Tensor | None = None,
) -> Any:
    return above_all(input, mask).argmin(dim, bool(keepdim)).to(dtype or input.dtype)


def logsumexp(
    input: Tensor, dim: Dims = None, *, keepdim: bool = False, dtype: DType = None, mask: Tensor | None = None
) -> Any:
    terms = below_all(input, mask)
    # The gradient's weights come from the result, which half precision would leave too coarse.
    return terms.to(dtypes.widened(terms.dtype)).logsumexp(dim, keepdim).to(dtype or input.dtype)


def mean(
    input: Tensor, dim: Dims = None, *, keepdim: bool | None = False, dtype: DType = None, mask: Tensor | None = None
) -> Any:
    if dtypes.resolve(dtype or input.dtype)._category < FLOATING:
        raise ValueError(f"mean(): the dtype is {dtype or input.dtype}, but it needs to be floating point or complex")
    return sum(input, dim, keepdim=keepdim, dtype=dtype, mask=mask) / selected(input, mask).sum(dim, bool(keepdim))


def median(
    input: Tensor, dim: int = -1, *, keepdim: bool = False, dtype: DType = None, mask: Tensor | None = None
) -> Any:
    numbers = input if input.is_floating_point() else input.float()
    result = filled(numbers, mask, math.nan).nanmedian(dim, keepdim).values
    if not input.is_floating_point() and result.isnan().any():
        raise ValueError(f"masked median: the mask leaves a row empty, and {input.dtype} has no NaN for its median")
    return result.to(dtype or input.dtype)


def norm(
    input: Tensor,
    ord: float | None = 2.0,
    dim: Dims = None,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Tensor | None = None,
) -> Any:
    neutral = math.inf if ord == -math.inf and input.dtype._category >= FLOATING else 0
    return vector_norm(filled(input, mask, neutral), 2.0 if ord is None else ord, dim, bool(keepdim), dtype=dtype)


def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Tensor | None = None,
) -> Any:
    if unbiased is not None and correction is not None:
        raise AssertionError("Give unbiased or correction, not both")
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    if dtype is None:
        dtype = input.dtype if input.dtype._category >= FLOATING else dtypes.float32
    working = dtype if dtype._category >= FLOATING else dtypes.float32
    deviations = input - mean(input, dim, keepdim=True, dtype=working, mask=mask)
    total = sum(deviations * deviations.conj(), dim, keepdim=keepdim, dtype=working, mask=mask)
    freedom = (selected(input, mask).sum(dim, bool(keepdim)).to(working.to_real()) - correction).clamp(min=0)
    return (total / freedom).to(dtype)


def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Tensor | None = None,
) -> Any:
    return var(input, dim, unbiased, correction=correction, keepdim=keepdim, dtype=dtype, mask=mask).sqrt()
