"""Softmax with `torch.nn.functional`'s signature, which may leave the dimension out."""

from __future__ import annotations

from typing import Any

from clorch._core.dispatch.define import overridable
from clorch._operators import softmax as ops
from clorch._operators.toolkit import Tensor, dtypes
from clorch._runtime.observe import callsite

__all__ = ["gumbel_softmax", "log_softmax", "softmax", "softmin"]


def _guessed_dim(input: Tensor, name: str) -> int:
    callsite.warn(f"Implicit dimension choice for {name}: guessing the dim is deprecated. Pass dim=")
    return 0 if input.ndim in (0, 1, 3) else 1


@overridable
def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None) -> Any:
    return ops.softmax(input, _guessed_dim(input, "softmax") if dim is None else dim, dtype)


@overridable
def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None) -> Any:
    return ops.softmax(-input, _guessed_dim(input, "softmin") if dim is None else dim, dtype)


@overridable
def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None) -> Any:
    return ops.log_softmax(input, _guessed_dim(input, "log_softmax") if dim is None else dim, dtype)


@overridable
def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1) -> Any:
    if eps != 1e-10:
        callsite.warn("gumbel_softmax ignores eps, which is deprecated.")
    noise = -logits.new_empty(logits.shape).exponential_().log()
    soft = ops.softmax((logits + noise) / tau, dim)
    if not hard:
        return soft
    chosen = soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
    return chosen - soft.detach() + soft
