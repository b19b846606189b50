"""A checkpoint's list of contents, and the reading of boxes from it, whichever library wrote it."""

from __future__ import annotations

import abc
import concurrent.futures
import contextlib
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clorch._checkpointing.tree import Array
from clorch._core.tensor.size import Size
from clorch._runtime.ir import dtypes
from clorch.distributed.checkpoint import metadata as public
from clorch.distributed.checkpoint._boxes import Box, tile
from clorch.distributed.checkpoint._leaves import DEEPEST, Steps
from clorch.serialization._bounded import MALFORMED

TENSOR = "tensor"

_MOST_DIMS = 64
_READING_THREADS = 8


class Block(NamedTuple):
    box: Box
    # Where its bytes are, in the format's own terms.
    place: Any


class Tiled(NamedTuple):
    """An array that is stored in blocks."""

    dtype: dtypes.dtype
    shape: tuple[int, ...]
    blocks: list[Block]


class Entry(NamedTuple):
    """A tensor is one array. Any other kind of value is a tree and the arrays that it refers to."""

    steps: Steps
    kind: str
    tree: Any
    arrays: list[Tiled]


def described(entries: Mapping[str, Entry], folder: Path, save_id: str) -> public.Metadata:
    def describe(array: Tiled) -> public.TensorStorageMetadata:
        chunks = [public.ChunkStorageMetadata(*map(Size, block.box)) for block in array.blocks]
        return public.TensorStorageMetadata(public.TensorProperties(array.dtype), Size(array.shape), chunks)

    return public.Metadata(
        {
            key: describe(entry.arrays[0]) if entry.kind == TENSOR else public.BytesStorageMetadata()
            for key, entry in entries.items()
        },
        planner_data={key: entry.steps for key, entry in entries.items()},
        storage_meta=public.StorageMeta(folder, save_id),
    )


def counts(numbers: Sequence[Any]) -> tuple[int, ...]:
    if len(numbers) > _MOST_DIMS or not all(type(each) is int and each >= 0 for each in numbers):
        raise ValueError(f"a shape or a position is not a list of at most {_MOST_DIMS} counts")
    return tuple(numbers)


def checked_steps(steps: Sequence[Any]) -> Steps:
    is_step = (type(step) is str or (type(step) is int and step >= 0) for step in steps)
    if not 0 < len(steps) <= DEEPEST or not all(is_step):
        raise ValueError(f"the steps to a value are not 1 to {DEEPEST} names and positions")
    return tuple(steps)


class Stored(abc.ABC):
    """Whatever is wrong with its files raises RuntimeError."""

    entries: dict[str, Entry]

    def __init__(self, folder: Path, metadata: bytes) -> None:
        self.folder, self.save_id = folder, f"{zlib.crc32(metadata):08x}"

    @abc.abstractmethod
    def _require_present(self, array: Tiled) -> None:
        """Raise unless the files are large enough for these blocks, before any memory is taken for them."""

    @abc.abstractmethod
    def _block(self, block: Block, dtype: dtypes.dtype) -> Array: ...

    @abc.abstractmethod
    def value(self, key: str) -> Any: ...

    def metadata(self) -> public.Metadata:
        return described(self.entries, self.folder, self.save_id)

    def read(self, requests: Sequence[tuple[Tiled, Box]]) -> list[Array]:
        """Only the blocks that overlap each box are read."""
        with self._reading():
            copies, found = [], []
            for array, box in requests:
                if not tile([block.box for block in array.blocks], array.shape):
                    raise ValueError(f"the blocks of a tensor of shape {list(array.shape)} do not make it up")
                blocks = [block for block in array.blocks if block.box.overlap(box).volume]
                self._require_present(array._replace(blocks=blocks))
                found.append(np.empty(box.sizes, array.dtype._numpy))
                copies += [(block, array.dtype, box, found[-1]) for block in blocks]
            with concurrent.futures.ThreadPoolExecutor(_READING_THREADS) as threads:
                list(threads.map(lambda each: self._copy(*each), copies))
            return found

    def _copy(self, block: Block, dtype: dtypes.dtype, box: Box, target: Array) -> None:
        shared = block.box.overlap(box)
        target[shared.within(box)] = self._block(block, dtype)[shared.within(block.box)]

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (*MALFORMED, FileNotFoundError, RecursionError) as error:
            # TensorStore follows its message with its whole configuration.
            cause = str(error).partition(" [")[0] if _is_tensorstores(error) else error
            cause = cause if isinstance(error, ValueError) else repr(error)
            raise RuntimeError(f"The checkpoint {self.folder} is damaged or incomplete: {cause}") from error


def _is_tensorstores(error: Exception) -> bool:
    return "[source locations=" in str(error)


def nbytes(sizes: Sequence[int], dtype: dtypes.dtype) -> int:
    return math.prod(sizes) * dtype._numpy.itemsize
