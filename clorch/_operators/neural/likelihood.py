"""Losses that are a likelihood or a divergence."""

from __future__ import annotations

import math
from typing import Any

from clorch._operators.neural.activation import activation
from clorch._operators.neural.reduction import chosen_reduction, reduced
from clorch._operators.toolkit import Array, Scalar, Tensor, composite, xp
from clorch._runtime.observe import callsite

__all__ = ["gaussian_nll_loss", "kl_div", "poisson_nll_loss"]


def divergences(input: Tensor, target: Tensor, log_target: bool) -> Any:
    if not (input.is_floating_point() and target.is_floating_point()):
        raise RuntimeError(f"kl_div: expected floating point tensors, but got {input.dtype} and {target.dtype}")
    if log_target:
        return target.exp() * (target - input)
    cross = target * input  # First, so that the target's gradients are added up in PyTorch's order.
    return target.xlogy(target) - cross


@composite()
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Any:
    by_batch = reduction == "batchmean"
    if reduction == "mean" and size_average is None and reduce is None:
        message = "kl_div: reduction='mean' divides by the number of elements. The KL divergence is 'batchmean'."
        callsite.warn(message)
    reduction = chosen_reduction(size_average, reduce, "sum" if by_batch else reduction)
    loss = reduced(divergences(input, target, log_target), reduction)
    return loss / input.shape[0] if by_batch and input.ndim else loss


@composite()
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Any:
    reduction = chosen_reduction(size_average, reduce, reduction)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        correction = 0.5 * (2 * math.pi * target).log()
        log_factorial = target * target.log() - target + correction  # By Stirling's formula.
        losses = (losses + log_factorial.masked_fill(target <= 1, 0)).to(losses.dtype)
    return reduced(losses, reduction)


def _check_variance(var: Array) -> None:
    if (var < 0).any():
        raise ValueError(f"var has negative entries, such as {var.min()}")


@activation(gradient=lambda grad: grad, check=_check_variance, node="CloneBackward0")
def _usable_variance(var: Array, eps: Scalar) -> Array:
    return xp.maximum(var, eps)


@composite()
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Any:
    reduction = chosen_reduction(None, None, reduction)
    variance: Any = var if isinstance(var, Tensor) else input.new_full(input.shape, var)
    if variance.shape != input.shape and variance.shape == input.shape[:-1]:
        variance = variance.unsqueeze(-1)
    differing = [own for own, size in zip(variance.shape, input.shape, strict=False) if own != size]
    if variance.ndim != input.ndim or differing not in ([], [1]):
        raise ValueError(
            f"var of shape {list(variance.shape)} must have the input's shape {list(input.shape)}, "
            "or that with one size of 1, or that without its last dimension"
        )
    variance = _usable_variance(variance, eps)
    losses = 0.5 * (variance.log() + (input - target) ** 2 / variance)
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)
