"""Requests and replies are lists of byte strings. When packed, each part and the whole follow their size."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from clorch.distributed._errors import DistStoreError

LARGEST_VALUE = 64 << 20
# There is room for `compare_set`, which carries two values.
LARGEST_MESSAGE = 2 * LARGEST_VALUE + (1 << 20)
MOST_PARTS = 1 << 20
SIZE = struct.Struct("!I")


def size_of(parts: Sequence[bytes]) -> int:
    size = sum(map(len, parts)) + SIZE.size * len(parts)
    if size > LARGEST_MESSAGE or len(parts) > MOST_PARTS:
        raise DistStoreError(
            f"One call of a store carries at most {LARGEST_MESSAGE >> 20} MiB in {MOST_PARTS:,} keys and values, "
            f"but this one has {size >> 20} MiB in {len(parts):,}"
        )
    return size


def packed(parts: Sequence[bytes]) -> bytes:
    return b"".join([SIZE.pack(size_of(parts)), *(piece for part in parts for piece in (SIZE.pack(len(part)), part))])


def take(received: bytearray) -> list[bytes] | None:
    """Remove the first message and return it, or None if it has not all come. Raises ValueError for anything else."""
    if len(received) < SIZE.size:
        return None
    start, end = SIZE.size, SIZE.size + SIZE.unpack_from(received)[0]
    if not SIZE.size <= end - start <= LARGEST_MESSAGE:
        raise ValueError("a message has an impossible size")
    if len(received) < end:
        return None
    parts: list[bytes] = []
    while start + SIZE.size <= end and len(parts) < MOST_PARTS:
        first = start + SIZE.size
        start = first + SIZE.unpack_from(received, start)[0]
        parts.append(bytes(received[first : min(start, end)]))
    if start != end:
        raise ValueError("the parts of a message do not fill it")
    del received[:end]
    return parts
