"""The functions that change how files are written and read."""

from __future__ import annotations

import contextlib
import enum
import mmap
import sys
from collections.abc import Iterator

from clorch.storage._thread_options import thread_options
from clorch.utils.serialization import config

MAP_PRIVATE, MAP_SHARED = (getattr(mmap, name, None) for name in ("MAP_PRIVATE", "MAP_SHARED"))


class LoadEndianness(enum.Enum):
    NATIVE = 1
    LITTLE = 2
    BIG = 3


def get_default_load_endianness() -> LoadEndianness | None:
    chosen: LoadEndianness | None = config.load.endianness
    return chosen


def set_default_load_endianness(endianness: LoadEndianness | None) -> None:
    """The byte order of files that do not state theirs. None stands for little-endian."""
    if not isinstance(endianness, LoadEndianness | None):
        raise TypeError(f"endianness takes a LoadEndianness or None, not {endianness!r}")
    config.load.endianness = endianness


def assumed_byte_order() -> str:
    chosen = config.load.endianness
    if not isinstance(chosen, LoadEndianness | None):
        raise ValueError(f"config.load.endianness must be a LoadEndianness or None, not {chosen!r}")
    return sys.byteorder if chosen is LoadEndianness.NATIVE else "big" if chosen is LoadEndianness.BIG else "little"


def get_crc32_options() -> bool:
    return config.save.compute_crc32


def set_crc32_options(compute_crc32: bool) -> None:
    """Whether `save` writes checksums. `load` reads a file without them, and zip tools do not."""
    config.save.compute_crc32 = compute_crc32


def get_default_mmap_options() -> int | None:
    return config.load.mmap_flags


class set_default_mmap_options:
    """With `MAP_SHARED`, writes to what `load(mmap=True)` returns reach the file. As a block, it is undone after."""

    def __init__(self, flags: int) -> None:
        if MAP_SHARED is None:
            raise RuntimeError("This system has only one way to map a file")
        if flags not in (MAP_PRIVATE, MAP_SHARED):
            raise ValueError(f"flags takes mmap.MAP_PRIVATE or mmap.MAP_SHARED, not {flags!r}")
        self._before, config.load.mmap_flags = config.load.mmap_flags, flags

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        config.load.mmap_flags = self._before


@contextlib.contextmanager
def skip_data(materialize_fake_tensors: bool = False) -> Iterator[None]:
    """In this thread, `save` leaves zeros in place of the storages' bytes, and `load` does not read them."""
    options = thread_options
    before = options.skip_data, options.materialize_fake_tensors
    options.skip_data, options.materialize_fake_tensors = True, materialize_fake_tensors
    try:
        yield
    finally:
        options.skip_data, options.materialize_fake_tensors = before
