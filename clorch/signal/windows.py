"""Window functions. With `sym=False` a window is periodic, as spectral analysis needs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

from clorch._core.support.missing import missing_names
from clorch._operators.factories import Options, Request
from clorch._operators.spectral.windows import BLACKMAN, Curve, cosine_sum, from_points, kaiser_curve, sampled, triangle
from clorch._operators.toolkit import Tensor, checks, dtypes, formats

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]

__getattr__ = missing_names(__name__)

_NUTTALL = (0.3635819, 0.4891775, 0.1365995, 0.0106411)


def _request(name: str, M: int, options: Options) -> Request:
    if options.get("layout") not in (None, formats.strided):
        raise ValueError(f"{name} makes only strided tensors, not {options['layout']}")
    request = Request(options)
    if checks.integer(M, "M") < 0:
        raise ValueError(f"{name}: the length M={M} is negative")
    if request.dtype not in (dtypes.float32, dtypes.float64):
        raise ValueError(f"{name}: dtype takes float32 or float64, not {request.dtype}")
    return request


def _window(name: str, curve: Curve, M: int, sym: bool, options: Options) -> Tensor:
    request = _request(name, M, options)
    return from_points(sampled(curve, M, not sym), request)


def _span(M: int, sym: bool) -> int:
    """The length of the symmetric window whose first `M` points are taken."""
    return M if sym or M < 2 else M + 1


def _from_middle(M: int, sym: bool) -> Any:
    return np.arange(M) - (_span(M, sym) - 1) / 2


def bartlett(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    return _window("bartlett", triangle, M, sym, options)


def blackman(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    return _window("blackman", cosine_sum(BLACKMAN), M, sym, options)


def cosine(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    request = _request("cosine", M, options)
    return from_points(np.cos(np.pi * _from_middle(M, sym) / _span(M, sym)), request)


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    request = _request("exponential", M, options)
    if tau <= 0:
        raise ValueError(f"tau={tau} is not positive")
    if sym and center is not None:
        raise ValueError("center applies only with sym=False")
    distance = _from_middle(M, sym) if center is None else np.arange(M) - float(center)
    return from_points(np.exp(-np.abs(distance) / float(tau)), request)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    request = _request("gaussian", M, options)
    if std <= 0:
        raise ValueError(f"std={std} is not positive")
    return from_points(np.exp(-((_from_middle(M, sym) / float(std)) ** 2) / 2), request)


def general_cosine(M: int, *, a: Iterable[float], sym: bool = True, **options: Unpack[Options]) -> Tensor:
    if not isinstance(a, Iterable):
        raise TypeError(f"Pass the coefficients `a` in a list or tuple, not {type(a).__name__}")
    weights = [float(weight) for weight in a]
    if not weights:
        raise ValueError("Coefficients cannot be empty")
    return _window("general_cosine", cosine_sum(weights), M, sym, options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    return _window("general_hamming", cosine_sum((float(alpha), 1 - float(alpha))), M, sym, options)


def hamming(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    return _window("hamming", cosine_sum((0.54, 0.46)), M, sym, options)


def hann(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    return _window("hann", cosine_sum((0.5, 0.5)), M, sym, options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    if beta < 0:
        raise ValueError(f"beta={beta} is negative")
    return _window("kaiser", kaiser_curve(float(beta)), M, sym, options)


def nuttall(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    return _window("nuttall", cosine_sum(_NUTTALL), M, sym, options)
