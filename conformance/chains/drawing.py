"""Draws a chain and its data from a seed."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance.chains.steps import STEPS

# XLA changes how it reduces at 32 and at 4,096 elements, and spreads large loops over its threads.
_SHAPES = ((3, 5), (2, 41), (20, 7), (64, 128), (3, 4099), (260, 301))
_DTYPES = ("float32", "float32", "float32", "float64", "bfloat16")
_NUMBERS = (0.1, 3.0, 7.0, 41.0, 1 / 0.07, 200.0, 1e10, 1e-20, 1e-40, 0.0, -1.0)
_SPECIALS = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 8.5, -90.0, 1e-40, 1e30, -1e9)


@dataclasses.dataclass(frozen=True)
class Chain:
    seed: int
    dtype: str
    data: Sequence[np.ndarray[Any, Any]]
    # A step's name, the places of its operands among the data and the earlier results, and its number.
    links: Sequence[tuple[str, int, int, float]]

    def result(self, lib: Any, inputs: Sequence[Any]) -> Any:
        values = list(inputs)
        for name, first, second, number in self.links:
            values.append(STEPS[name](lib, values[first], values[second], number))
        return values[-1]

    def __str__(self) -> str:
        links = (f"[{name}](x=v{x}, y=v{y}, c={c:g})" for name, x, y, c in self.links)
        steps = "; ".join(f"v{place} = {link}" for place, link in enumerate(links, len(self.data)))
        return f"chain {self.seed}, {self.dtype} {list(self.data[0].shape)}: {steps}"


def drawn(seed: int) -> Chain:
    rng = np.random.default_rng(seed)
    shape, dtype = _SHAPES[rng.integers(len(_SHAPES))], _DTYPES[rng.integers(len(_DTYPES))]
    data, links = [_data(rng, shape) for _ in range(2)], []
    for latest in range(1, rng.integers(3, 7)):
        operands = [latest, int(rng.integers(latest + 1))]
        # Seeds take the steps in turn, so that any run of them has every step.
        name = list(STEPS)[seed % len(STEPS) if latest == 1 else rng.integers(len(STEPS))]
        first, second = operands if rng.random() < 0.8 else operands[::-1]
        links.append((name, first, second, _NUMBERS[rng.integers(len(_NUMBERS))]))
    return Chain(seed, dtype, data, links)


def _data(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray[Any, Any]:
    kind = rng.integers(6)
    if kind == 0:  # Each row is one whole number.
        data = np.broadcast_to(rng.integers(-20, 42, (shape[0], 1)), shape).astype(float)
    elif kind == 1:
        data = np.full(shape, rng.choice([0.1, 1.0, 41.0]))
    elif kind == 2:
        data = rng.standard_normal(shape) * 10.0 ** rng.integers(-42, 30, shape)
    else:
        data = rng.standard_normal(shape) * rng.choice([1, 8, 60])
    count = rng.choice([0, 1, 1, 1 + data.size // 20])
    data.flat[rng.integers(data.size, size=count)] = rng.choice(_SPECIALS[: 3 if count == 1 else None], count)
    return data
