"""Masked ops whose result has the input's shape."""

from __future__ import annotations

from typing import Any

from clorch._operators.toolkit import Tensor
from clorch.masked._masking import above_all, below_all, filled
from clorch.masked._reductions import DType, norm


def cumsum(input: Tensor, dim: int, *, dtype: DType = None, mask: Tensor | None = None) -> Any:
    return filled(input, mask, 0).cumsum(dim, dtype=dtype or input.dtype)


def cumprod(input: Tensor, dim: int, *, dtype: DType = None, mask: Tensor | None = None) -> Any:
    return filled(input, mask, 1).cumprod(dim, dtype=dtype or input.dtype)


def softmax(input: Tensor, dim: int, *, dtype: DType = None, mask: Tensor | None = None) -> Any:
    return below_all(input, mask).softmax(dim, dtype)


def log_softmax(input: Tensor, dim: int, *, dtype: DType = None, mask: Tensor | None = None) -> Any:
    return below_all(input, mask).log_softmax(dim, dtype)


def softmin(input: Tensor, dim: int, *, dtype: DType = None, mask: Tensor | None = None) -> Any:
    return (-above_all(input, mask)).softmax(dim, dtype)


def normalize(
    input: Tensor, ord: float, dim: int, *, eps: float = 1e-12, dtype: DType = None, mask: Tensor | None = None
) -> Any:
    length = norm(input, ord, dim, keepdim=True, dtype=dtype, mask=mask)
    return filled(input, mask, 0) / length.maximum(length.new_full((), eps))


def logaddexp(
    input: Tensor,
    other: Tensor,
    *,
    dtype: DType = None,
    input_mask: Tensor | None = None,
    other_mask: Tensor | None = None,
) -> Any:
    return below_all(input, input_mask).logaddexp(below_all(other, other_mask)).to(dtype or input.dtype)
