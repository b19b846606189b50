"""Linux allows a process only so many memory mappings. XLA takes some for each CPU kernel, and crashes with none."""

from __future__ import annotations

import functools
from pathlib import Path


@functools.cache
def allowed() -> int | None:
    """None where the system does not say."""
    try:
        return int(Path("/proc/sys/vm/max_map_count").read_bytes())
    except OSError:
        return None


def in_use() -> int:
    return Path("/proc/self/maps").read_bytes().count(b"\n")


def are_scarce() -> bool:
    """The other half is for the next program, and for the rest of the process."""
    most = allowed()
    return most is not None and 2 * in_use() > most
