"""Losses on the distance between a prediction and its target."""

from __future__ import annotations

from typing import Any

from clorch._operators.neural.activation import activation
from clorch._operators.neural.reduction import chosen_reduction, reduced
from clorch._operators.toolkit import (
    BOOLEAN,
    COMPLEX,
    FUNCTION,
    INTEGRAL,
    Array,
    Promote,
    Scalar,
    Tensor,
    composite,
    pointwise,
    xp,
)
from clorch._runtime.observe import callsite

__all__ = ["huber_loss", "l1_loss", "mse_loss", "smooth_l1_loss"]


def warn_if_broadcast(input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        callsite.warn(
            f"Using a target size ({target.shape}) unlike the input's ({input.shape}): the two are broadcast, "
            "which is rarely meant. Reshape one to match the other."
        )


def _require_weights(losses: Tensor, weight: Tensor) -> None:
    if weight.shape != losses.shape:
        raise ValueError(f"weight has shape {weight.shape}, but the losses have shape {losses.shape}")


def _weighted(losses: Tensor, weight: Tensor | None, reduction: str) -> Any:
    if weight is None:
        return reduced(losses, reduction)
    _require_weights(losses, weight)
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


def _huber(gap: Array, delta: Array) -> Array:
    return xp.where(abs(gap) < delta, 0.5 * gap * gap, delta * (abs(gap) - 0.5 * delta))


def _huber_gradients(grad: Array, input: Array, target: Array, delta: Array) -> tuple[Array, Array]:
    gap = input - target
    pull = grad * xp.where(abs(gap) < delta, gap, xp.sign(gap) * delta)
    return pull, -pull


@activation(gradient={("input", "target"): _huber_gradients})
def _huber_loss(input: Array, target: Array, delta: Scalar) -> Array:
    return _huber(input - target, delta)


@composite()
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Any:
    warn_if_broadcast(input, target)
    reduction = chosen_reduction(None, None, reduction)
    if delta <= 0:
        raise RuntimeError(f"huber_loss: delta must be positive, but got {delta}")
    losses = _huber_loss(input, target, delta).to(input.dtype if input.is_floating_point() else target.dtype)
    if weight is None:
        return reduced(losses, reduction)
    _require_weights(losses, weight)
    return reduced(losses * weight, reduction)


@activation(
    gradient={("input", "target"): lambda grad, input, target, beta: _huber_gradients(grad / beta, input, target, beta)}
)
def _smooth_l1_loss(input: Array, target: Array, beta: Scalar) -> Array:
    return _huber(input - target, beta) / beta


@composite()
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Any:
    warn_if_broadcast(input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: beta must not be negative, but got {beta}")
    return reduced(_smooth_l1_loss(input, target, beta) if beta else (input - target).abs(), reduction)
