"""Replacing the elements that a mask leaves out by one that does not affect the result."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from clorch._operators.arguments import require_tensors
from clorch._operators.toolkit import INTEGRAL, Tensor, dtypes


def selected(input: Tensor, mask: Tensor | None) -> Any:
    """The mask as booleans in the input's shape."""
    if mask is None:
        return input.new_ones((), dtype=dtypes.bool).expand(input.shape)
    require_tensors("masked", mask=mask)
    if mask.ndim > input.ndim:
        raise IndexError(f"a mask of shape {list(mask.shape)} does not broadcast to the input's {list(input.shape)}")
    return mask.bool().expand(input.shape)


def filled(input: Tensor, mask: Tensor | None, neutral: float) -> Any:
    require_tensors("masked", input=input)
    return input if mask is None else input.where(selected(input, mask), input.new_full((), neutral))


def below_all(input: Tensor, mask: Tensor | None) -> Any:
    return _filled_with_bound(input, mask, highest=False)


def above_all(input: Tensor, mask: Tensor | None) -> Any:
    return _filled_with_bound(input, mask, highest=True)


def _filled_with_bound(input: Tensor, mask: Tensor | None, highest: bool) -> Any:
    require_tensors("masked", input=input)
    if mask is not None and input.dtype is dtypes.bool:
        raise NotImplementedError("a mask is not supported for this op on torch.bool input")
    if input.dtype._category == INTEGRAL:
        limits = np.iinfo(input.dtype._numpy)
        return filled(input, mask, limits.max if highest else limits.min)
    return filled(input, mask, math.inf if highest else -math.inf)
