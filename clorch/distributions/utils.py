"""Helpers for writing distributions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

from clorch._core.support.limits import finfo
from clorch._core.tensor.base import Tensor
from clorch._operators.arranging.diagonals import tril_indices
from clorch._operators.arranging.grids import broadcast_tensors
from clorch._operators.construction import tensor
from clorch._operators.sampling import randn
from clorch._runtime.ir import dtypes
from clorch.autograd.grad_mode import enable_grad
from clorch.overrides import is_tensor_like

__all__ = [
    "broadcast_all",
    "clamp_probs",
    "euler_constant",
    "lazy_property",
    "logits_to_probs",
    "probs_to_logits",
    "tril_matrix_to_vec",
    "vec_to_tril_matrix",
]


euler_constant = 0.5772156649015329


def broadcast_all(*values: Any) -> tuple[Any, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    for value in values:
        if not isinstance(value, Tensor | Number) and not is_tensor_like(value):
            raise ValueError(f"Input arguments must all be numbers or tensors, but got {type(value).__name__}")
    first = next((value for value in values if isinstance(value, Tensor)), None)
    dtype, device = (dtypes.get_default_dtype(), None) if first is None else (first.dtype, first.device)
    tensors = [tensor(value, dtype=dtype, device=device) if isinstance(value, Number) else value for value in values]
    return tuple(broadcast_tensors(*tensors))


def _standard_normal(shape: Sequence[int], dtype: Any, device: Any) -> Any:
    return randn(shape, dtype=dtype, device=device)


def _sum_rightmost(value: Any, dim: int) -> Any:
    return value.sum(tuple(range(-min(dim, value.ndim), 0))) if dim else value


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Any:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def clamp_probs(probs: Tensor) -> Any:
    """Keep probabilities far enough from 0 and 1 for their logits to be finite."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Any:
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


class lazy_property:
    """An attribute that is computed on first use, with gradients on, and then kept."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: Any, obj_type: Any = None) -> Any:
        if instance is None:
            return self
        with enable_grad():
            value = self.wrapped(instance)
        setattr(instance, self.wrapped.__name__, value)
        return value


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Any:
    """The elements on and below a diagonal, row by row."""
    size = mat.shape[-1]
    if not -size <= diag < size:
        raise ValueError(f"diag ({diag}) provided is outside [{-size}, {size - 1}].")
    rows, columns = tril_indices(size, size, diag, device=mat.device)
    return mat[..., rows, columns]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Any:
    """The inverse of `tril_matrix_to_vec`, with zeros above the diagonal."""
    # With the corner that a positive `diag` cuts off, the elements make a triangle whose side is size + diag.
    count = vec.shape[-1] + (diag * (diag + 1) if diag > 0 else 0)
    side = (math.isqrt(8 * count + 1) - 1) // 2
    if side * (side + 1) != 2 * count:
        raise ValueError(f"{vec.shape[-1]} elements do not fill the lower triangle of any square matrix")
    size = side - diag
    rows, columns = tril_indices(size, size, diag, device=vec.device)
    matrix = vec.new_zeros((*vec.shape[:-1], size, size))
    matrix[..., rows, columns] = vec
    return matrix
