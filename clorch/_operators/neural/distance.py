"""Distances and directions of vectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from clorch._core.dispatch.promotion import promote_types
from clorch._operators.algebra.vector_norms import vector_norm
from clorch._operators.neural.activation import activation
from clorch._operators.toolkit import (
    COMPLEX,
    Array,
    Promote,
    Scalar,
    Tensor,
    add_at,
    checks,
    composite,
    dtypes,
    op,
    xp,
)
from clorch._runtime.record.threads import this_thread

__all__ = ["cosine_similarity", "normalize", "pairwise_distance", "pdist"]


@activation(gradient=lambda grad: grad, node="CloneBackward0")
def floored(input: Array, floor: Scalar) -> Array:
    """`input`, raised to `floor` so that it is safe to divide by. The gradient passes as if it had not been."""
    return xp.maximum(input, floor)


@composite()
def normalize(
    input: Tensor, p: float = 2.0, dim: int | tuple[int, ...] = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Any:
    # The gradient's two terms nearly cancel, so half types are rounded only at the end. Autocast has its own rules.
    wide = input if this_thread().autocast is not None or out is not None else input.to(dtypes.widened(input.dtype))
    result = wide.div(wide.norm(p, dim, keepdim=True).clamp_min(eps), out=out)
    return result if wide is input else result.to(input.dtype)


@composite()
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Any:
    dtype, shape = promote_types(x1.dtype, x2.dtype), checks.broadcast(x1.shape, x2.shape)
    if not dtype.is_floating_point:
        raise RuntimeError(f"cosine_similarity: expected floating point inputs, but their common dtype is {dtype}")
    if eps < 0:
        raise RuntimeError(f"cosine_similarity: eps={eps} is negative")
    vectors = (each.to(dtype).expand(shape) for each in (x1, x2))
    first, second = (each / floored(vector_norm(each, 2, dim, True), eps) for each in vectors)
    return (first * second).sum(dim)


@composite()
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Any:
    return vector_norm(x1 - x2 + eps, p, -1, keepdim)


def _pdist_gradient(grad: Array, input: Array, result: Array, p: float) -> Array:
    if p == 0:
        return xp.zeros_like(input)
    first, second = np.triu_indices(len(input), 1)
    gaps = input[first] - input[second]
    ratios = abs(gaps) / xp.where(result == 0, 1, result)[:, None]
    slopes = abs(gaps) == result[:, None] if p == math.inf else xp.where(gaps == 0, 1, ratios) ** (p - 1)
    pulls = grad[:, None] * xp.sign(gaps) * slopes
    return add_at(add_at(xp.zeros_like(input), first, pulls), second, -pulls)


@op(promote=Promote.MATCH, portable=True, refuses=(COMPLEX,), gradient=_pdist_gradient)
def pdist(input: Array, p: float = 2.0) -> Array:
    if input.ndim != 2:
        raise RuntimeError(f"pdist takes a 2-D tensor, but got a {input.ndim}-D one")
    if p < 0:
        raise RuntimeError(f"pdist takes a non-negative p, but got {p}")
    first, second = np.triu_indices(len(input), 1)
    gaps = abs(input[first] - input[second])
    if p == 0:
        return xp.sign(gaps).sum(1)
    return gaps.max(1, initial=0) if p == math.inf else (gaps**p).sum(1) ** (1 / p)
