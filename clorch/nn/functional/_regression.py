"""Losses on the distance between a prediction and its target."""

from __future__ import annotations

import warnings
from typing import Any

from clorch._ops.toolkit import BOOLEAN, COMPLEX, FUNCTION, INTEGRAL, Array, Promote, Tensor, composite, pointwise
from clorch.nn.functional._reduction import chosen_reduction, reduced

__all__ = ["l1_loss", "mse_loss"]


def warn_if_broadcast(input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        warnings.warn(
            f"Using a target size ({target.shape}) that is different to the input size ({input.shape}). "
            "Broadcasting them will likely give incorrect results.",
            stacklevel=4,
        )


def _weighted(losses: Tensor, weight: Tensor | None, reduction: str) -> Any:
    if weight is None:
        return reduced(losses, reduction)
    if weight.shape != losses.shape:
        raise ValueError(f"Weights and input must have the same size, not {weight.shape} and {losses.shape}")
    return (losses * weight).sum() / weight.sum() if reduction == "mean" else reduced(losses * weight, reduction)


@pointwise(
    forms=FUNCTION,
    promote=Promote.COMMON,
    refuses=(BOOLEAN, INTEGRAL, COMPLEX),
    gradient={
        "input": lambda grad, input, target: 2 * grad * (input - target),
        "target": lambda grad, input, target: 2 * grad * (target - input),
    },
    node="MseLossBackward0",
)
def _squared_error(input: Array, target: Array) -> Array:
    return (input - target) * (input - target)


@composite()
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Any:
    warn_if_broadcast(input, target)
    return _weighted(_squared_error(input, target), weight, chosen_reduction(size_average, reduce, reduction))


@composite()
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Any:
    warn_if_broadcast(input, target)
    return _weighted((input - target).abs(), weight, chosen_reduction(size_average, reduce, reduction))
