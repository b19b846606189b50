"""Distances between the rows of two matrices."""

from __future__ import annotations

import math
from typing import Any

from clorch._operators.arguments import require_matrices
from clorch._operators.mathematics.portable import ratio_or_zero
from clorch._operators.toolkit import (
    Array,
    Promote,
    Tensor,
    checks,
    composite,
    on_numpy,
    op,
    xp,
)

# Beyond this many rows, PyTorch finds Euclidean distances from a matrix product.
_MOST_ROWS_TO_SUBTRACT = 25
_MOST_DIFFERENCES = 1 << 20
_COMPUTE_MODES = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")


def _differences(x1: Array, x2: Array) -> Array:
    return x1[..., None, :] - x2[..., None, :, :]


def _row_blocks(x1: Array, x2: Array) -> list[slice]:
    """NumPy would hold every difference at once, so it takes a few rows at a time. XLA fuses them away."""
    if not on_numpy():
        return [slice(None)]
    per_row = math.prod(checks.broadcast(x1.shape[:-2], x2.shape[:-2])) * math.prod(x2.shape[-2:])
    step = max(_MOST_DIFFERENCES // max(per_row, 1), 1)
    return [slice(start, start + step) for start in range(0, max(x1.shape[-2], 1), step)]


def _lengths(differences: Array, p: float) -> Array:
    magnitudes = xp.abs(differences)
    if p == math.inf:
        return magnitudes.max(-1, initial=0)
    if p == 0:
        return xp.sign(magnitudes).sum(-1)
    return xp.sqrt((magnitudes * magnitudes).sum(-1)) if p == 2 else (magnitudes**p).sum(-1) ** (1 / p)


def _slopes(differences: Array, distances: Array, p: float) -> Array:
    if p == math.inf:
        return xp.sign(differences) * (xp.abs(differences) == distances)
    if p in (0, 1):
        return xp.sign(differences) * p
    if p == 2:
        return ratio_or_zero(differences, distances)
    shares = ratio_or_zero(xp.abs(differences), distances)
    return xp.sign(differences) * xp.where(shares == 0, 1, shares) ** (p - 1)


def _cdist_gradient(grad: Array, x1: Array, x2: Array, result: Array, p: float) -> tuple[Array, Array]:
    by_x1, by_x2 = [], 0
    for rows in _row_blocks(x1, x2):
        slopes = _slopes(_differences(x1[..., rows, :], x2), result[..., rows, :, None], p)
        weighted = grad[..., rows, :, None] * slopes
        by_x1.append(weighted.sum(-2))
        by_x2 = by_x2 - weighted.sum(-3)
    return xp.concatenate(by_x1, -2), by_x2


@op(promote=Promote.MATCH, portable=True, gradient={("x1", "x2"): _cdist_gradient})
def _cdist(x1: Array, x2: Array, p: float) -> Array:
    return xp.concatenate([_lengths(_differences(x1[..., rows, :], x2), p) for rows in _row_blocks(x1, x2)], -2)


def _euclidean_gradient(grad: Array, x1: Array, x2: Array, result: Array) -> tuple[Array, Array]:
    weights = ratio_or_zero(grad, result)
    return x1 * weights.sum(-1)[..., None] - weights @ x2, x2 * weights.sum(-2)[..., None] - weights.mT @ x1


@op(promote=Promote.MATCH, portable=True, gradient={("x1", "x2"): _euclidean_gradient})
def _euclidean_dist(x1: Array, x2: Array) -> Array:
    squares = -2 * (x1 @ x2.mT) + (x1 * x1).sum(-1)[..., None] + (x2 * x2).sum(-1)[..., None, :]
    return xp.sqrt(xp.maximum(squares, 0))


@composite()
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _COMPUTE_MODES[0]) -> Any:
    if compute_mode not in _COMPUTE_MODES:
        raise ValueError(f"cdist: unknown compute_mode {compute_mode}")
    for points in (x1, x2):
        require_matrices("cdist", points)
        if not points.is_floating_point():
            raise RuntimeError(f"cdist: the points must be floating point, not {points.dtype}")
    if x1.shape[-1] != x2.shape[-1]:
        raise RuntimeError(
            f"cdist: the points of x1 have {x1.shape[-1]} coordinates, and those of x2 have {x2.shape[-1]}"
        )
    if not p >= 0:
        raise RuntimeError(f"cdist: p={p} is not zero or more")
    checks.broadcast(x1.shape[:-2], x2.shape[:-2])
    many = max(x1.shape[-2], x2.shape[-2]) > _MOST_ROWS_TO_SUBTRACT
    if p == 2 and (compute_mode == _COMPUTE_MODES[1] or (compute_mode == _COMPUTE_MODES[0] and many)):
        return _euclidean_dist(x1, x2)
    return _cdist(x1, x2, float(p))
