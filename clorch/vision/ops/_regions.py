"""Weighted sums and maxima over the bins of regions, on arrays.

NumPy takes one region at a time, so its work follows each region's own size. XLA takes one tap of all the bins at a
time. Either way nothing larger than the input or the result is held.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from clorch._operators.toolkit import Array, on_numpy, xp
from clorch._runtime.loops.arrays import channels_last
from clorch._runtime.system.deferred import jax
from clorch.vision.ops._bins import Taps


class Regions(NamedTuple):
    """Each region's image and taps. If `is_position_sensitive`, each bin reads channels of its own."""

    images: Array
    rows: Taps
    columns: Taps
    bins: tuple[int, int]
    is_position_sensitive: bool = False

    def result_shape(self, channels: int) -> tuple[int, ...]:
        shares = self.bins[0] * self.bins[1] if self.is_position_sensitive else 1
        return self.images.shape[0], channels // shares, *self.bins


def _every_tap(taps: Taps) -> tuple[Array, Array]:
    return taps.at(np.arange(taps.most)[:, None, None])


def _matrices(taps: Taps, length: int) -> Iterator[tuple[Array, Array]]:
    """For each region, the pixels that it reads, and each bin's weight for each of them."""
    pixels, weights = _every_tap(taps)
    _, count, bins = pixels.shape
    dense = np.zeros((count, bins, length), weights.dtype)
    np.add.at(dense.reshape(-1), pixels + length * np.arange(count * bins).reshape(count, bins), weights)
    for matrix, is_read in zip(dense, np.asarray(dense.any(1)), strict=True):
        (read,) = is_read.nonzero()
        yield read, matrix[:, read]


def _windows(regions: Regions, height: int, width: int) -> Iterator[tuple[int, tuple[Any, ...], Array, Array]]:
    """For each region that reads anything: its number, its index into [N, H, W], and its two matrices."""
    parts = zip(regions.images, _matrices(regions.rows, height), _matrices(regions.columns, width), strict=True)
    for number, (image, (rows, down), (columns, across)) in enumerate(parts):
        if len(rows) and len(columns):
            spans = [slice(read[0], read[-1] + 1) for read in (rows, columns)]
            is_solid = [span.stop - span.start for span in spans] == [len(rows), len(columns)]
            yield number, (image, *spans) if is_solid else (image, rows[:, None], columns), down, across


def _over_taps(regions: Regions, shape: tuple[int, ...], step: Callable[..., Any], start: Any) -> Any:
    """Fold `step(carry, rows, weights)` over the taps in reading order. `rows` index `_table`."""
    (bins_down, bins_across), (height, width) = regions.bins, shape[2:]

    def take(number: Array, carry: Any) -> Any:
        y, down = regions.rows.at(number // regions.columns.most)
        x, across = regions.columns.at(number % regions.columns.most)
        rows = (regions.images[:, None, None] * height + y[:, :, None]) * width + x[:, None, :]
        if regions.is_position_sensitive:
            rows = rows * (bins_down * bins_across) + np.arange(bins_down * bins_across).reshape(regions.bins)
        return step(carry, rows, (down[:, :, None] * across[:, None, :])[..., None])

    return jax.lax.fori_loop(0, regions.rows.most * regions.columns.most, take, start)


def _table(input: Array, channels: int) -> Array:
    """A row of `channels` for each pixel, or for each bin at each pixel."""
    batch, _, height, width = input.shape
    return input.reshape(batch, channels, -1, height, width).transpose(0, 3, 4, 2, 1).reshape(-1, channels)


def weighted_sums(input: Array, regions: Regions) -> Array:
    count, channels, *bins = shape = regions.result_shape(input.shape[1])
    if 0 in shape or 0 in input.shape:
        return xp.zeros(shape, input.dtype)
    if not on_numpy():
        table, zeros = _table(input, channels), xp.zeros((count, *bins, channels), input.dtype)
        sums = _over_taps(regions, input.shape, lambda total, rows, weights: total + table[rows] * weights, zeros)
        return sums.transpose(0, 3, 1, 2)
    planes, result = channels_last(input), np.zeros(shape, input.dtype)
    for number, window, down, across in _windows(regions, *input.shape[2:]):
        pixels = planes[window]
        if regions.is_position_sensitive:
            weights = down.T[:, None, :, None] * across.T[:, None, :]
            result[number] = np.einsum("hwpq,hwcpq->cpq", weights, pixels.reshape(*pixels.shape[:2], *shape[1:]))
        else:
            by_row = (down @ pixels.reshape(len(pixels), -1)).reshape(bins[0], -1, channels)
            result[number] = (across @ by_row).transpose(2, 0, 1)
    return result


def spread(grad: Array, shape: tuple[int, ...], regions: Regions) -> Array:
    """The transpose of `weighted_sums`, for an input of `shape`."""
    (batch, depth, height, width), channels = shape, grad.shape[1]
    if 0 in shape or 0 in grad.shape:
        return xp.zeros(shape, grad.dtype)
    if not on_numpy():
        by_bin, zeros = grad.transpose(0, 2, 3, 1), _table(xp.zeros(shape, grad.dtype), channels)
        table = _over_taps(regions, shape, lambda total, rows, weights: total.at[rows].add(by_bin * weights), zeros)
        return table.reshape(batch, height, width, -1, channels).transpose(0, 4, 3, 1, 2).reshape(shape)
    planes = np.zeros((batch, height, width, depth), grad.dtype)
    for number, window, down, across in _windows(regions, height, width):
        if regions.is_position_sensitive:
            shares = down.T[:, None, None, :, None] * across.T[:, None, None, :] * grad[number]
        else:
            shares = down.T @ (across.T @ grad[number].transpose(1, 2, 0).copy()).reshape(len(down), -1)
        planes[window] += shares.reshape(down.shape[1], across.shape[1], depth)
    return planes.transpose(0, 3, 1, 2)


def maxima(input: Array, regions: Regions) -> tuple[Array, Array]:
    """Each bin's maximum, and its first place in [N * H * W]. An empty bin gives 0 and -1. NaN is passed over."""
    count, channels, *bins = shape = regions.result_shape(input.shape[1])
    if 0 in shape or 0 in input.shape:
        return xp.zeros(shape, input.dtype), xp.full(shape, -1, np.int64)
    lowest = xp.full((count, *bins, channels), np.finfo(np.float32).min, input.dtype)
    start = lowest, xp.full(lowest.shape, -1, np.int64)
    if on_numpy():
        values, places = _maxima_by_region(channels_last(input), regions, *start)
    else:
        table = _table(input, channels)

        def challenge(best: tuple[Array, Array], rows: Array, weights: Array) -> tuple[Array, Array]:
            wins = table[rows] > best[0]
            return xp.where(wins, table[rows], best[0]), xp.where(wins, rows[..., None], best[1])

        values, places = _over_taps(regions, input.shape, challenge, start)
    has_pixels = (regions.rows.at(0)[1] > 0)[:, None, :, None] & (regions.columns.at(0)[1] > 0)[:, None, None, :]
    values, places = values.transpose(0, 3, 1, 2), places.transpose(0, 3, 1, 2)
    return xp.where(has_pixels, values, 0), xp.where(has_pixels, places, -1)


def _maxima_by_region(planes: Array, regions: Regions, values: Array, places: Array) -> tuple[Array, Array]:
    (rows, down), (columns, across) = _every_tap(regions.rows), _every_tap(regions.columns)
    _, height, width, channels = planes.shape
    table, counts = planes.reshape(-1, channels), (down.any(2).sum(0), across.any(2).sum(0))
    for number, (image, tall, wide) in enumerate(zip(regions.images, *counts, strict=True)):
        if tall and wide:
            read = (image * height + rows[:tall, number, None, :, None]) * width + columns[:wide, number, None, :]
            read = read.reshape(-1, *regions.bins)
            pixels = table[read]
            values[number] = np.fmax(np.fmax.reduce(pixels), values[number])
            # Places rise in reading order, so the first of equals has the highest rank.
            ranks = (len(table) - read[..., None]).astype(np.min_scalar_type(len(table)))
            best = ((pixels == values[number]) * ranks).max(0).astype(np.int64)
            places[number] = np.where(best > 0, len(table) - best, -1)
    return values, places
