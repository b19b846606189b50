"""How a loss turns its elements into one number."""

from __future__ import annotations

from typing import Any

from clorch._operators.toolkit import Tensor
from clorch._runtime.record.threads import this_thread
from clorch.nn._reduction import REDUCTIONS, _with_flags, get_enum


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    reduction = _with_flags(size_average, reduce, reduction)
    return REDUCTIONS[get_enum(reduction)]


def reduced(losses: Tensor, reduction: str) -> Any:
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def require_constant(tensor: Tensor | None, name: str) -> None:
    if tensor is not None and tensor.requires_grad and this_thread().grad:
        raise RuntimeError(f"{name} requires grad, but this loss gives it no gradient. Detach it")
