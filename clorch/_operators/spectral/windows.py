"""Windows. They depend on no tensor, so they are computed on the host in double precision and rounded once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from clorch._core.dispatch.define import overridable
from clorch._operators.construction import tensor
from clorch._operators.factories import Options, Request
from clorch._operators.toolkit import Tensor, checks

__all__ = ["bartlett_window", "blackman_window", "hamming_window", "hann_window", "kaiser_window"]

Curve = Callable[[Any], Any]
"""A window as a function on [-1, 1]."""

BLACKMAN = (0.42, 0.5, 0.08)


def triangle(x: Any) -> Any:
    return 1 - np.abs(x)


def cosine_sum(weights: Sequence[float]) -> Curve:
    return lambda x: sum(weight * np.cos(order * np.pi * x) for order, weight in enumerate(weights))


def kaiser_curve(beta: float) -> Curve:
    def curve(x: Any) -> Any:
        from scipy.special import i0e

        # The scaled Bessel function stays finite for a large beta.
        peak = abs(beta)
        height = peak * np.sqrt(1 - x**2)
        return i0e(height) / i0e(peak) * np.exp(height - peak)

    return curve


def sampled(curve: Curve, length: int, periodic: bool) -> Any:
    """A periodic window is a symmetric one that is one longer, without its last point."""
    return np.ones(length) if length < 2 else curve(np.linspace(-1, 1, length + bool(periodic))[:length])


def from_points(points: Any, request: Request) -> Tensor:
    return request.finish(tensor(points, dtype=request.dtype, device=request.device))


def _window(name: str, curve: Curve, length: int, periodic: bool, options: Options) -> Tensor:
    request = Request(options)
    if not request.dtype.is_floating_point:
        raise RuntimeError(f"{name} expects floating point dtypes, got: {request.dtype}")
    if checks.integer(length, "window_length") < 0:
        raise RuntimeError(f"{name}: window_length={length} is negative")
    return from_points(sampled(curve, int(length), periodic), request)


@overridable
def bartlett_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    return _window("bartlett_window", triangle, window_length, periodic, options)


@overridable
def blackman_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    return _window("blackman_window", cosine_sum(BLACKMAN), window_length, periodic, options)


@overridable
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Unpack[Options]
) -> Tensor:
    return _window("hamming_window", cosine_sum((float(alpha), float(beta))), window_length, periodic, options)


@overridable
def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    return _window("hann_window", cosine_sum((0.5, 0.5)), window_length, periodic, options)


@overridable
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]) -> Tensor:
    return _window("kaiser_window", kaiser_curve(float(beta)), window_length, periodic, options)
