"""Dropout."""

from __future__ import annotations

from typing import Any

from clorch._ops.factories import empty_like
from clorch._ops.toolkit import Array, Raw, Scalar, Tensor, composite, dtypes
from clorch.nn.functional._activation import activate, activation

__all__ = ["dropout"]


def require_probability(p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")


@activation(gradient=lambda grad, keep, scale: grad * (keep * scale), node="MulBackward0")
def _dropped(input: Array, keep: Raw, scale: Scalar) -> Array:
    return input * (keep * scale)


@composite()
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    require_probability(p)
    if not training or p == 0 or input.numel() == 0:
        return input
    if p == 1:
        return input.mul_(0) if inplace else input * 0
    return activate(_dropped, inplace, input, empty_like(input, dtype=dtypes.bool).bernoulli_(1 - p), 1 / (1 - p))
