"""The order in which PyTorch's CPU sort leaves equal lengths. It decides which sequence gets which dropout mask."""

from __future__ import annotations

from collections.abc import Sequence

_LONGEST_UNSPLIT = 16


def longest_first(lengths: Sequence[int]) -> list[int]:
    """Introsort (Musser, 1997): quicksort's partitions down to short runs, and then a stable sort."""
    order = list(range(len(lengths)))
    runs = [(0, len(order))]
    while runs:
        start, end = runs.pop()
        if end - start > _LONGEST_UNSPLIT:
            split = _partition(order, lengths, start, end)
            runs += [(start, split), (split, end)]
    return sorted(order, key=lambda index: -lengths[index])


def _partition(order: list[int], lengths: Sequence[int], start: int, end: int) -> int:
    candidates = (start + 1, (start + end) // 2, end - 1)
    median = candidates[_median_of(*(lengths[order[position]] for position in candidates))]
    order[start], order[median] = order[median], order[start]
    pivot, left, right = lengths[order[start]], start + 1, end - 1
    while True:
        while lengths[order[left]] > pivot:
            left += 1
        while lengths[order[right]] < pivot:
            right -= 1
        if left >= right:
            return left
        order[left], order[right] = order[right], order[left]
        left, right = left + 1, right - 1


def _median_of(first: int, second: int, third: int) -> int:
    if first > second:
        return 1 if second > third else 2 if first > third else 0
    return 0 if first > third else 2 if second > third else 1
