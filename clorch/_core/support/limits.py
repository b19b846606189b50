"""The ranges and precisions of the dtypes."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from clorch._runtime.ir import dtypes


class _Limits:
    __slots__ = ()
    _shown: tuple[str, ...]
    dtype: str

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={getattr(self, name):g}" for name in self._shown)
        return f"{type(self).__name__}({figures}, dtype={self.dtype})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and other.dtype == self.dtype

    def __hash__(self) -> int:
        return hash(self.dtype)


class finfo(_Limits):
    """The limits of a floating-point dtype, by default the default one, or of each half of a complex dtype."""

    __module__ = "clorch"
    _shown = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")

    def __init__(self, type: Any = None) -> None:
        real = dtypes.default if type is None else dtypes.resolve(type).to_real()
        if not real.is_floating_point:
            raise TypeError(f"torch.finfo() describes floating point dtypes, and {real} is not one. Use torch.iinfo")
        if real._refusal:
            raise NotImplementedError(real._refusal)
        limits = ml_dtypes.finfo(real._numpy)
        self.dtype = real._name
        self.bits = 8 * real.itemsize
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        if real is dtypes.float8_e5m2fnuz:  # PyTorch reports half of its spacing at 1.
            self.eps /= 2
        self.tiny = self.smallest_normal = float(limits.smallest_normal)
        self.resolution = 10.0 ** -int(-np.log10(self.eps))


class iinfo(_Limits):
    """The limits of an integer dtype."""

    __module__ = "clorch"
    _shown = ("min", "max")

    def __init__(self, type: Any) -> None:
        integer = dtypes.resolve(type)
        if integer._category != dtypes.INTEGRAL or (integer._refusal and not integer._name.startswith("q")):
            raise TypeError(f"torch.iinfo() describes integer dtypes, and {integer} is not one")
        limits = np.iinfo(integer._numpy)
        self.dtype = integer._name
        self.bits, self.min, self.max = limits.bits, limits.min, limits.max
