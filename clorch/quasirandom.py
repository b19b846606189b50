"""Sobol sequences."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from clorch._core.settings.generator import Generator
from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch._operators.sampling import randint
from clorch._runtime.ir import dtypes

__all__ = ["SobolEngine"]

__getattr__ = missing_names(__name__)

_BITS = 30
_PLACES = 1 << np.arange(_BITS)


def _direction_numbers(dimension: int) -> Any:
    """Joe and Kuo's, a row for each dimension. No public call of SciPy returns its table."""
    from scipy.stats import qmc

    return qmc.Sobol(dimension, scramble=False, bits=_BITS)._sv.astype(np.int64)


class SobolEngine:
    """A low-discrepancy sequence in the unit cube. `scramble` applies a random linear scrambling and digital shift."""

    MAXBIT = _BITS
    MAXDIM = 21201

    def __init__(self, dimension: int, scramble: bool = False, seed: int | None = None) -> None:
        if not 1 <= dimension <= self.MAXDIM:
            raise ValueError(f"SobolEngine: dimension={dimension} is not between 1 and {self.MAXDIM}")
        self.dimension, self.scramble, self.seed, self.num_generated = dimension, scramble, seed, 0
        self._directions, self._shift = _direction_numbers(dimension), np.zeros(dimension, np.int64)
        if scramble:
            self._scramble(None if seed is None else Generator().manual_seed(seed))

    def _scramble(self, generator: Generator | None) -> None:
        def random_bits(*shape: int) -> Any:
            return randint(2, (self.dimension, *shape), generator=generator, device="cpu").numpy()

        self._shift = random_bits(_BITS) @ _PLACES
        mixers = np.tril(random_bits(_BITS, _BITS)) | np.eye(_BITS, dtype=np.int64)
        digits = self._directions[..., None] // _PLACES[::-1] % 2
        self._directions = (digits @ mixers.mT % 2) @ _PLACES[::-1]

    def draw(self, n: int = 1, out: Tensor | None = None, dtype: dtypes.dtype | None = None) -> Any:
        """The next `n` points, one to a row."""
        stop = self.num_generated + n
        if n < 0 or stop > 2**_BITS:
            raise RuntimeError(f"cannot draw {n} points after {self.num_generated}, from a sequence of 2**{_BITS}")
        numbers = np.arange(self.num_generated, stop)
        gray, points = numbers ^ (numbers >> 1), np.tile(self._shift, (n, 1))
        for bit in range(stop.bit_length()):
            points[gray >> bit & 1 == 1] ^= self._directions[:, min(bit, _BITS - 1)]
        self.num_generated = stop
        result = tensor(points / 2**_BITS, dtype=dtype or dtypes.default, device="cpu")
        return result if out is None else out.resize_as_(result).copy_(result)

    def draw_base2(self, m: int, out: Tensor | None = None, dtype: dtypes.dtype | None = None) -> Any:
        """The next `2**m` points, which must bring the total to a power of two."""
        total = self.num_generated + 2**m
        if total & (total - 1):
            raise ValueError(
                f"Sobol points are balanced only in powers of 2, but {self.num_generated} + 2**{m} is {total}. "
                "Use draw() for other counts"
            )
        return self.draw(2**m, out, dtype)

    def reset(self) -> Self:
        self.num_generated = 0
        return self

    def fast_forward(self, n: int) -> Self:
        self.num_generated += n
        return self

    def __repr__(self) -> str:
        options = [", scramble=True" * bool(self.scramble), "" if self.seed is None else f", seed={self.seed}"]
        return f"SobolEngine(dimension={self.dimension}{''.join(options)})"
