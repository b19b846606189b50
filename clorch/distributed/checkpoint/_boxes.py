"""Rectangular parts of an array."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_MOST_DIVIDED_DIMS = 16


class Box(NamedTuple):
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]

    @classmethod
    def whole(cls, shape: Sequence[int]) -> Box:
        return cls((0,) * len(shape), tuple(shape))

    @property
    def ends(self) -> tuple[int, ...]:
        return tuple(map(sum, zip(self.offsets, self.sizes, strict=True)))

    @property
    def volume(self) -> int:
        return math.prod(self.sizes)

    def overlap(self, other: Box) -> Box:
        starts, ends = tuple(map(max, self.offsets, other.offsets)), map(min, self.ends, other.ends)
        return Box(starts, tuple(max(end - start, 0) for start, end in zip(starts, ends, strict=True)))

    def within(self, outer: Box) -> Any:
        """The index that selects this box from an array that holds `outer`."""
        spans = zip(self.offsets, self.ends, outer.offsets, strict=True)
        return (*(slice(start - origin, end - origin) for start, end, origin in spans), ...)

    def cut(self, most: int) -> Iterator[Box]:
        """Boxes of at most `most` elements. The longest side is halved, so that other divisions read few of them."""
        if self.volume <= most:
            yield self
            return
        dim = self.sizes.index(max(self.sizes))
        half = self.sizes[dim] // 2
        for start, size in ((0, half), (half, self.sizes[dim] - half)):
            offsets, sizes = list(self.offsets), list(self.sizes)
            offsets[dim], sizes[dim] = offsets[dim] + start, size
            yield from Box(tuple(offsets), tuple(sizes)).cut(most)


def tile(boxes: Sequence[Box], shape: Sequence[int]) -> bool:
    """Whether each element lies in exactly one box. If so, their signed corners cancel, but for the origin."""
    whole = Box.whole(shape)
    if any(box.overlap(whole) != box for box in boxes) or sum(box.volume for box in boxes) != whole.volume:
        return False
    corners: collections.Counter[tuple[int, ...]] = collections.Counter()
    for box in boxes:
        spans = zip(box.offsets, box.ends, shape, strict=True)
        edges = [[(start, 1), (end, -1)] if end < size else [(start, 1)] for start, end, size in spans]
        if sum(len(each) == 2 for each in edges) > _MOST_DIVIDED_DIMS:
            return False
        for corner in itertools.product(*edges):
            corners[tuple(at for at, _ in corner)] += math.prod(sign for _, sign in corner)
    return not whole.volume or {at: count for at, count in corners.items() if count} == {whole.offsets: 1}
