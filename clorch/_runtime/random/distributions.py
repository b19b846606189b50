"""Distributions. Each takes a stream, a count, a dtype and its parameters, and gives that many samples in a row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from clorch._runtime.ir import dtypes
from clorch._runtime.ir.arrays import cast, on_numpy, xp
from clorch._runtime.random.streams import FEW, Stream

# From this many possible values up, the remainder of a 32-bit word would be visibly biased.
LONG_RANGE = 2**28


def unit_uniform(stream: Stream, count: int, dtype: dtypes.dtype) -> Any:
    wide = dtypes.widened(dtype)
    return stream.uniform(count, dtype) if wide is dtype else uniform(stream, count, dtype, 0.0, 1.0)


def uniform(stream: Stream, count: int, dtype: dtypes.dtype, low: Any, high: Any) -> Any:
    wide = dtypes.widened(dtype)
    low, high = xp.asarray(low, wide._numpy), xp.asarray(high, wide._numpy)
    samples = cast(_scaled(stream.uniform(count, wide), high - low, low), dtype)
    # Rounding may reach the excluded end.
    return xp.where(samples == cast(high, dtype), cast(low, dtype), samples)


def _scaled(samples: Any, factor: Any, shift: Any) -> Any:
    """`samples * factor + shift`. PyTorch rounds float32 once, with a fused multiply-add."""
    return samples * (np.float64(factor) if on_numpy() else factor) + shift


def standard_normal(stream: Stream, count: int, dtype: dtypes.dtype) -> Any:
    return stream.normal(count, dtype, in_blocks=True)


def normal(stream: Stream, count: int, dtype: dtypes.dtype, mean: Any, std: Any) -> Any:
    return standard_normal(stream, count, dtype) * std + mean


def strided_normal(stream: Stream, count: int, dtype: dtypes.dtype, mean: Any, std: Any) -> Any:
    """PyTorch fills a tensor that is not contiguous one element at a time."""
    return stream.normal(count, stream.precision(dtype), in_blocks=False) * std + mean


def log_normal(stream: Stream, count: int, dtype: dtypes.dtype, mean: Any, std: Any) -> Any:
    return xp.exp(strided_normal(stream, count, dtype, mean, std))


def bernoulli(stream: Stream, count: int, dtype: dtypes.dtype, p: Any) -> Any:
    return stream.trials(count, dtype, p)


def exponential(stream: Stream, count: int, dtype: dtypes.dtype, rate: Any) -> Any:
    samples = -xp.log1p(-stream.uniform(count, stream.precision(dtype)))
    # Callers divide by these, and a float32 uniform is zero often enough to matter.
    return xp.maximum(samples, xp.finfo(samples.dtype).eps / 4) / rate


def geometric(stream: Stream, count: int, dtype: dtypes.dtype, p: Any) -> Any:
    return xp.ceil(xp.log(stream.uniform(count, dtypes.float64)) / xp.log1p(-p))


def cauchy(stream: Stream, count: int, dtype: dtypes.dtype, median: Any, sigma: Any) -> Any:
    return median + sigma * xp.tan(math.pi * (stream.uniform(count, stream.precision(dtype)) - 0.5))


def integers(stream: Stream, count: int, dtype: dtypes.dtype, low: Any, span: Any) -> Any:
    """For fewer than `LONG_RANGE` possible values."""
    if type(low) is type(span) is int and count <= FEW:
        return np.array([word % span + low for word in stream.words(count).tolist()], np.int64)
    return (stream.words(count) % span).astype(np.int64) + low


def long_integers(stream: Stream, count: int, dtype: dtypes.dtype, low: Any, span: Any) -> Any:
    """`span` is given as a signed 64-bit integer, and is read as unsigned."""
    return (stream.long_words(count) % xp.asarray(span, np.int64).astype(np.uint64)).astype(np.int64) + low


def any_int64(stream: Stream, count: int, dtype: dtypes.dtype) -> Any:
    return stream.long_words(count).astype(np.int64)


def permutation(stream: Stream, count: int, dtype: dtypes.dtype) -> Any:
    return stream.permutation(count)
