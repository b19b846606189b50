"""Checks of the hyperparameters that several optimizers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor


def require(holds: Any, name: str, value: Any) -> None:
    if not holds:
        raise ValueError(f"Invalid {name}: {value}")


def require_nonnegative(lr: Any, **others: Any) -> None:
    if isinstance(lr, Tensor) and lr.numel() != 1:
        raise ValueError("Tensor lr must be 1-element")
    require(lr >= 0, "learning rate", lr)
    for name, value in others.items():
        require(value >= 0, f"{name} value", value)


def require_betas(betas: Sequence[Any]) -> None:
    for index in (0, 1):
        if isinstance(betas[index], Tensor) and betas[index].numel() != 1:
            raise ValueError(f"Tensor betas[{index}] must be 1-element")
        require(0 <= betas[index] < 1, f"beta parameter at index {index}", betas[index])


def require_compatible_hints(fused: bool | None, foreach: bool | None, differentiable: bool) -> None:
    if fused and differentiable:
        raise RuntimeError("`fused` does not support `differentiable`")
    if fused and foreach:
        raise RuntimeError("Choose `fused` or `foreach`, not both.")
