"""Counts what this rank hands to collectives."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple


class Transfer(NamedTuple):
    """`kind` is all_reduce, all_gather, reduce_scatter or all_to_all. `nbytes` is the size of this rank's operand."""

    kind: str
    nbytes: int


_counts: dict[int, list[Transfer]] = {}


@contextlib.contextmanager
def counted() -> Iterator[list[Transfer]]:
    """The collectives that start during the block."""
    transfers: list[Transfer] = []
    _counts[id(transfers)] = transfers
    try:
        yield transfers
    finally:
        del _counts[id(transfers)]


def note(kind: str, nbytes: int) -> None:
    for transfers in _counts.values():
        transfers.append(Transfer(kind, nbytes))
