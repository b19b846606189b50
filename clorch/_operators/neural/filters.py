"""Which inputs each output of a resized dimension reads, and with what weights. All of it is known before the data.

Positions are worked out in the precision that PyTorch uses, since their rounding decides which elements are read.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from clorch._operators.neural.windows import Table


class Resize(NamedTuple):
    """One dimension going from `size` elements to `length`. `factor` is the caller's, if positions are to follow it."""

    size: int
    length: int
    factor: float | None
    align_corners: bool

    def step(self, dtype: Any) -> Any:
        """The distance between outputs, in input elements."""
        if self.align_corners:
            return dtype((self.size - 1) / (self.length - 1) if self.length > 1 else 0)
        return dtype(1 / self.factor if self.factor else self.size / self.length)

    def positions(self, dtype: Any) -> Table:
        """Where each output lies, with the inputs at the integers."""
        shift = 0 if self.align_corners else 0.5
        positions: Table = (np.arange(self.length) + shift) * float(self.step(dtype)) - shift
        return positions.astype(dtype)


def nearest_taps(resize: Resize, exact: bool, dtype: Any) -> Table:
    positions = (np.arange(resize.length) + (0.5 if exact else 0)) * float(resize.step(dtype))
    taps: Table = np.minimum(positions.astype(np.float32).astype(np.int64), resize.size - 1)
    return taps


def cubic_lobes(distance: Any, sharpness: float) -> tuple[Any, Any]:
    """Keys' cubic kernel, as it is for distances up to 1 and as it is from 1 to 2."""
    inner = ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1
    return inner, ((sharpness * distance - 5 * sharpness) * distance + 8 * sharpness) * distance - 4 * sharpness


def cubic_weights(fraction: Any) -> list[Any]:
    """The weights of four neighbours, for a point that lies `fraction` past the second."""
    rest = 1 - fraction
    bulge = -0.75 * fraction * rest  # Factored, the outer lobes lose no digits, and nor do their derivatives.
    return [bulge * rest, cubic_lobes(fraction, -0.75)[0], cubic_lobes(rest, -0.75)[0], bulge * fraction]


def interpolating_taps(resize: Resize, cubic: bool, dtype: Any) -> tuple[Table, Table]:
    """Taps and weights, with a row for each output. The edge elements continue outwards."""
    positions = resize.positions(dtype) if cubic else np.maximum(resize.positions(dtype), 0)
    below = np.minimum(np.floor(positions), resize.size - 1)
    fraction = np.clip(positions - below, 0, 1)
    offsets, weights = ((-1, 0, 1, 2), cubic_weights(fraction)) if cubic else ((0, 1), [1 - fraction, fraction])
    return np.clip(below.astype(np.int64)[:, None] + offsets, 0, resize.size - 1), np.stack(weights, 1)


def half_weights(weights: Table, half: Any) -> Table:
    """Interpolation weights as PyTorch's CPU kernel stores them for a half type. Of two, it derives the first."""
    stored = weights.astype(half).astype(weights.dtype)
    if weights.shape[1] == 2:
        stored[:, 0] = (1 - stored[:, 1]).astype(half)
    return stored


def _triangle(distance: Table) -> Any:
    return 1 - distance


def _cubic(distance: Table) -> Any:
    return np.where(distance < 1, *cubic_lobes(distance, -0.5))


def _lanczos(distance: Table) -> Any:
    return np.sinc(distance) * np.sinc(distance / 3)


_FILTERS = {"bilinear": (_triangle, 1), "bicubic": (_cubic, 2), "lanczos": (_lanczos, 3)}


def antialiasing_taps(resize: Resize, mode: str, dtype: Any) -> tuple[Table, Table]:
    """The filter is stretched when shrinking, and cut off at the edges. Unused taps point past the end."""
    shape, radius = _FILTERS[mode]
    step = resize.step(dtype)
    stretch = max(step, dtype(1))
    centres = ((np.arange(resize.length)[:, None] + 0.5) * float(step)).astype(dtype)
    starts = np.maximum((centres - radius * stretch + 0.5).astype(np.int64), 0)
    stops = np.minimum((centres + radius * stretch + 0.5).astype(np.int64), resize.size)
    taps = starts + np.arange((stops - starts).max())
    distances = np.abs((taps.astype(dtype) - centres + 0.5) * (1 / stretch))
    weights = np.where((taps < stops) & (distances < radius), shape(distances), 0)
    totals = functools.reduce(np.add, weights.T)[:, None]
    return np.where(taps < stops, taps, resize.size), weights / np.where(totals == 0, 1, totals)


def fixed_point(taps: Table, weights: Table) -> tuple[Table, int]:
    """The weights that bytes are resized with: 16-bit integers, and the number of their bits after the point."""
    weights = weights.copy()
    for column in reversed(range(1, taps.shape[1])):  # An edge element's weights are added up before they are rounded.
        repeated = taps[:, column] == taps[:, column - 1]
        weights[repeated, column - 1] += weights[repeated, column]
        weights[repeated, column] = 0
    largest = weights.max()
    bits = next((bits for bits in range(22) if largest * 2 ** (bits + 1) + 0.5 >= 2**15), 22)
    return (weights * 2**bits + np.copysign(0.5, weights)).astype(np.int32), bits
