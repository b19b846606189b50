"""Which pixels each bin of each region reads along one axis, and with what weights. Kernels call this."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from clorch._operators.toolkit import Array, xp


class Taps(NamedTuple):
    """`at(n)` gives the n-th pixel of every bin and its weight, as [regions, bins]. Spare taps weigh 0."""

    most: Array
    at: Callable[[Array], tuple[Array, Array]]


def _largest(counts: Array) -> Array:
    return xp.where(xp.isfinite(counts), counts, 0).max(initial=0).astype(np.int64)


def sampled(start: Array, size: Array, bins: int, length: int, sampling_ratio: int) -> Taps:
    """Evenly spaced samples in each bin, of two pixels each. Without a ratio they are at most a pixel apart."""
    step = (size / bins)[:, None]
    samples = xp.full_like(step, sampling_ratio) if sampling_ratio > 0 else xp.ceil(step)
    edges = start[:, None] + np.arange(bins, dtype=start.dtype) * step

    def at(number: Array) -> tuple[Array, Array]:
        sample, is_upper = xp.asarray(number // 2).astype(start.dtype), number % 2 == 1
        position = edges + (sample + 0.5) * step / samples
        exists = (sample < samples) & (position >= -1) & (position <= length)
        position = xp.clip(xp.where(exists, position, 0), 0, length - 1)
        lower = xp.floor(position)
        share = xp.where(is_upper, position - lower, 1 - (position - lower))
        return xp.minimum(lower.astype(np.int64) + is_upper, length - 1), xp.where(exists, share / samples, 0)

    return Taps(2 * (sampling_ratio if sampling_ratio > 0 else _largest(samples)), at)


def rounded(coordinate: Array) -> Array:
    """Halves go away from zero."""
    whole = xp.trunc(coordinate)
    return whole + xp.where(abs(coordinate - whole) >= 0.5, xp.sign(coordinate), 0)


def covered(start: Array, size: Array, bins: int, length: int) -> Taps:
    """Every whole pixel below `length` that a bin touches, weighted equally. Spare taps repeat the last."""
    edges = np.arange(bins + 1, dtype=start.dtype) * (xp.maximum(size, 1) / bins)[:, None]
    first = xp.clip(xp.floor(edges[:, :-1]) + start[:, None], 0, length)
    counts = xp.clip(xp.ceil(edges[:, 1:]) + start[:, None], 0, length) - first

    def at(number: Array) -> tuple[Array, Array]:
        pixel = xp.where(counts > 0, first + xp.minimum(number, counts - 1), 0)
        return pixel.astype(np.int64), xp.where(number < counts, 1 / counts, 0)

    return Taps(_largest(counts), at)
