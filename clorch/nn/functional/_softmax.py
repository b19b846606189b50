"""Softmax with `torch.nn.functional`'s signature, which may leave the dimension out."""

from __future__ import annotations

import warnings
from typing import Any

from clorch._ops import softmax as ops
from clorch._ops.toolkit import Tensor, dtypes

__all__ = ["log_softmax", "softmax", "softmin"]


def _chosen_dim(dim: int | None, input: Tensor, name: str, stacklevel: int) -> int:
    if dim is not None:
        return dim
    warnings.warn(f"Implicit dimension choice for {name} has been deprecated. Pass dim=", stacklevel=stacklevel)
    return 0 if input.ndim in (0, 1, 3) else 1


def softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None) -> Any:
    return ops.softmax(input, _chosen_dim(dim, input, "softmax", _stacklevel), dtype)


def softmin(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None) -> Any:
    return ops.softmax(-input, _chosen_dim(dim, input, "softmin", _stacklevel), dtype)


def log_softmax(input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: dtypes.dtype | None = None) -> Any:
    return ops.log_softmax(input, _chosen_dim(dim, input, "log_softmax", _stacklevel), dtype)
