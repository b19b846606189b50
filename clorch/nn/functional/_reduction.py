"""How a loss turns its elements into one number."""

from __future__ import annotations

import warnings
from typing import Any

from clorch._core.modes import modes
from clorch._ops.toolkit import Tensor


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """`reduction`, unless the two deprecated flags say otherwise."""
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
        warnings.warn(f"size_average and reduce are deprecated. Use reduction='{reduction}' instead.", stacklevel=4)
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{reduction} is not a valid value for reduction")
    return reduction


def reduced(losses: Tensor, reduction: str) -> Any:
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def require_constant(tensor: Tensor | None, name: str) -> None:
    if tensor is not None and tensor.requires_grad and modes.grad:
        raise RuntimeError(f"The loss is not differentiable with respect to argument '{name}'. Detach it")
