"""Common losses that PyTorch lacks."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._operators.neural.classification import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    require_class_weights,
    require_same_size,
)
from clorch._operators.neural.reduction import chosen_reduction, reduced
from clorch._operators.toolkit import Tensor, checks, composite, dtypes
from clorch._runtime.record.threads import this_thread

__all__ = ["focal_loss", "hinge_loss"]

_SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)


def _focused(entropies: Tensor, errors: Tensor, gamma: float) -> Tensor:
    # For gamma below 1 the power is infinitely steep at 0, which a confident prediction rounds to.
    return entropies * errors.clamp(min=_SMALLEST_NORMAL) ** gamma


def _binary_focal(logits: Tensor, target: Tensor, gamma: float, alpha: float | Tensor | None) -> Tensor:
    target = target.to(logits.dtype)
    errors = target * (-logits).sigmoid() + (1 - target) * logits.sigmoid()
    losses = _focused(binary_cross_entropy_with_logits(logits, target, reduction="none"), errors, gamma)
    if alpha is None:
        return losses
    if isinstance(alpha, Tensor):
        checks.require_broadcastable_to(alpha.shape, losses.shape)
    elif not 0 <= alpha <= 1:
        raise ValueError(f"focal_loss: alpha must be between 0 and 1, but got {alpha}")
    return losses * (alpha * target + (1 - alpha) * (1 - target))


def _class_weights(alpha: float | Tensor, classes: int) -> Tensor:
    if not isinstance(alpha, Tensor):
        raise TypeError(f"focal_loss: with class indices, alpha must be a tensor of {classes} weights, not {alpha}")
    require_class_weights(alpha, classes)
    return alpha


@composite()
def focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float | Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Any:
    """The cross entropy of logits times `(1 - p) ** gamma`, where `p` is the target's probability (Lin et al., 2017).

    A `target` of the input's shape makes each element a binary problem, in which `alpha` weighs the positives and
    `1 - alpha` the negatives. Otherwise it holds class indices as for `cross_entropy`, and `alpha` weighs each class.
    Targets equal to `ignore_index` have no loss, and do not count in the mean.
    """
    reduction = chosen_reduction(None, None, reduction)
    if gamma < 0:
        raise ValueError(f"focal_loss: gamma must not be negative, but got {gamma}")
    if not input.is_floating_point():
        raise RuntimeError(f"focal_loss: expected floating point logits, but got {input.dtype}")
    is_binary = input.shape == target.shape
    if not is_binary and target.is_floating_point():
        require_same_size(input, target)
    if target.dtype in (dtypes.bool, dtypes.uint8):  # They cannot be compared with a negative `ignore_index`.
        target = target.long()
    logits = input.to(dtypes.widened(input.dtype))
    weights = counted = target != ignore_index
    labels = target.where(counted, 0)
    if is_binary:
        losses = _binary_focal(logits, labels, gamma, alpha).where(counted, 0)
    else:
        entropies = cross_entropy(logits, target, ignore_index=ignore_index, reduction="none")
        losses = _focused(entropies, -(-entropies).expm1(), gamma)
        if alpha is not None:
            weights = _class_weights(alpha, input.size(min(input.ndim - 1, 1)))[labels] * counted
            losses = losses * weights
    loss = losses.sum() / weights.sum() if reduction == "mean" else reduced(losses, reduction)
    return loss.to(input.dtype if this_thread().autocast is None else logits.dtype)


@composite()
def hinge_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, squared: bool = False, reduction: str = "mean"
) -> Any:
    """`max(0, margin - target * input)` for targets of -1 and 1, or its square."""
    require_same_size(input, target)
    shortfalls = (margin - target * input).relu()
    return reduced(shortfalls.square() if squared else shortfalls, chosen_reduction(None, None, reduction))
