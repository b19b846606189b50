"""Single random numbers from the default CPU generator. Each is what the tensor op named beside it would give."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._core.settings.generator import default_generator
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.arrays import with_numpy
from clorch._runtime.random import distributions


def _one(distribution: Any, *parameters: float) -> Any:
    return with_numpy(distribution, default_generator._stream, 1, dtypes.default, *parameters).item()


def share() -> Any:
    """`rand(1)`, as a NumPy scalar, whose arithmetic rounds as the tensor's would"""
    return with_numpy(distributions.unit_uniform, default_generator._stream, 1, dtypes.default)[0]


def happens(probability: float) -> bool:
    """`rand(1) < probability`"""
    return bool(_one(distributions.unit_uniform) < probability)


def uniform(low: float, high: float) -> float:
    """`empty(1).uniform_(low, high)`"""
    if low > high:
        raise RuntimeError(f"A range must start at its lower end, but got ({low}, {high})")
    return float(_one(distributions.uniform, low, high))


def up_to(last: int) -> int:
    """`randint(last + 1, ())`"""
    return int(_one(distributions.integers, 0, last + 1))


def order(count: int) -> list[int]:
    """`randperm(count)`"""
    return list(with_numpy(distributions.permutation, default_generator._stream, count, dtypes.int64).tolist())


def sides(area: int, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """A rectangle that covers a share of `area` within `scale`. Its first side over its second is within `ratio`."""
    covered = area * uniform(*scale)
    aspect = float(np.exp(np.float32(uniform(*np.log(np.array(ratio, np.float32)).tolist()))))
    return round(math.sqrt(covered * aspect)), round(math.sqrt(covered / aspect))
