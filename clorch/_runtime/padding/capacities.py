"""How large the buffers for sizes that vary are. The less work the padding adds, the fewer capacities there are."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple


class _Ladder(NamedTuple):
    """Capacities are `first` times a power of `ratio`, or times one of `between` too."""

    first: int
    ratio: int
    # A size within this factor of the next larger one shares its capacity, so that n and n + 1 move up together.
    near: float
    between: tuple[float, ...] = (1,)


_LADDERS = (_Ladder(256, 4, 4), _Ladder(64, 2, 2), _Ladder(16, 2, 1.25), _Ladder(2, 2, 1.1, (1, 1.5)))
# Padding may add this share of the work, and for each step as many elements as a GPU moves while the host records it.
_SHARE, _FREE_ELEMENTS = 0.5, 1 << 18


def _capacity(size: int, ladder: _Ladder) -> int:
    rung = ladder.first
    while rung * ladder.between[-1] < size:
        rung *= ladder.ratio
    return next(math.ceil(rung * factor) for factor in ladder.between if rung * factor >= size)


def _table(sizes: Collection[int], ladder: _Ladder) -> dict[int, int]:
    table: dict[int, int] = {}
    larger = None
    for size in sorted(sizes, reverse=True):
        table[size] = table[larger] if larger and size * ladder.near >= larger else _capacity(size, ladder)
        larger = size
    return table


def chosen(sizes: Collection[int], elements: Callable[[Mapping[int, int]], int], steps: int) -> dict[int, int]:
    """The capacity for each size. `elements` says how many a program of `steps` moves under such a table."""
    allowed = (1 + _SHARE) * elements({size: size for size in sizes}) + steps * _FREE_ELEMENTS
    for ladder in _LADDERS:
        table = _table(sizes, ladder)
        if elements(table) <= allowed:
            break
    return table
