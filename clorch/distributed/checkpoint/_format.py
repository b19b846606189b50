"""clorch's own format: JSON metadata, and an Orbax checkpoint for each rank. docs/sharded-checkpoints.md has it."""

from __future__ import annotations

import collections
import contextlib
import json
import os
import re
import shutil
import threading
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from clorch._checkpointing import arrays, disk
from clorch._checkpointing.tree import DTYPES, Array, stored_as
from clorch._runtime.ir import dtypes
from clorch.distributed.checkpoint import _values
from clorch.distributed.checkpoint._boxes import Box
from clorch.distributed.checkpoint._stored import TENSOR, Block, Entry, Stored, Tiled, checked_steps, counts, nbytes

VERSION = 1
METADATA = ".metadata"
# In a draft, the folder of the ranks' folders.
PARTS = "parts"

_FORMAT = "clorch.distributed.checkpoint"
_SAVE_ID = re.compile(r"[0-9a-f]{16}")
_PARTS_OF_A_SAVE = re.compile(f"{PARTS}-{_SAVE_ID.pattern}")
_PYTORCHS_PART = re.compile(r"__[0-9]+_[0-9]+\.distcp")

_orbax_is_writing = threading.Lock()


def _checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


def _text(contents: Any) -> bytes:
    return json.dumps(contents, separators=(",", ":")).encode()


def write_part(draft: Path, rank: int, blocks: Sequence[Array], syncs: bool) -> list[int]:
    """Returns the blocks' checksums."""
    bits = [np.atleast_1d(block.view(stored_as(block.dtype))) for block in blocks]
    if bits:
        folder = draft / PARTS / str(rank)
        try:
            with _orbax_is_writing:
                arrays.write(folder, bits)
        except ValueError as error:  # This is how TensorStore reports a failed write.
            raise OSError(f"Could not write to {draft.parent}: {str(error).partition(' [tensorstore')[0]}") from None
        if syncs:
            disk.sync_all(folder)
    return [*map(_checksum, bits)]


def _entry_json(entry: Entry) -> dict[str, Any]:
    tiled = [
        {"dtype": array.dtype._name, "shape": array.shape, "blocks": [[*place, *box] for box, place in array.blocks]}
        for array in entry.arrays
    ]
    return {"steps": entry.steps, "kind": entry.kind, "tree": entry.tree, "arrays": tiled}


def commit(
    draft: Path, save_id: str, entries: Mapping[str, Entry], checksums: Sequence[Sequence[int]], syncs: bool
) -> None:
    """Make the draft its folder's checkpoint. Until the one rename of the metadata, the old one is untouched."""
    folder, sync = draft.parent, disk.sync if syncs else lambda path: None
    contents = {"id": save_id, "entries": {key: _entry_json(each) for key, each in entries.items()}, "crc32": checksums}
    header = {"format": _FORMAT, "version": VERSION, "crc32": zlib.crc32(_text(contents))}
    (draft / METADATA).write_bytes(_text(header | {"contents": contents}))
    sync(draft / METADATA)
    sync(draft / PARTS)
    with disk.locked(folder):
        parts = (draft / PARTS).rename(folder / f"{PARTS}-{save_id}")
        sync(folder)
        replaces = (folder / METADATA).exists()
        (draft / METADATA).replace(folder / METADATA)
        sync(folder)
        sync(folder.parent)
        for name in os.listdir(folder):
            if _PARTS_OF_A_SAVE.fullmatch(name) and name != parts.name:
                shutil.rmtree(folder / name, ignore_errors=True)
            elif replaces and _PYTORCHS_PART.fullmatch(name):
                with contextlib.suppress(OSError):
                    (folder / name).unlink()


def _parsed_array(node: dict[str, Any]) -> Tiled:
    blocks = [Block(Box(counts(offsets), counts(sizes)), counts(place)) for *place, offsets, sizes in node["blocks"]]
    return Tiled(DTYPES[node["dtype"]], counts(node["shape"]), blocks)


def _parsed_entry(node: dict[str, Any]) -> Entry:
    entry = Entry(checked_steps(node["steps"]), node["kind"], node["tree"], [*map(_parsed_array, node["arrays"])])
    if entry.kind == TENSOR and len(entry.arrays) != 1:
        raise ValueError("a tensor is not one array")
    return entry


class OnOrbax(Stored):
    """A block's place is a rank, and a position among the arrays that it wrote."""

    def __init__(self, folder: Path, metadata: bytes) -> None:
        super().__init__(folder, metadata)
        with self._reading():
            header = json.loads(metadata) if metadata.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"{" else {}
            if header.get("format") != _FORMAT or header["version"] < 1:
                raise ValueError(f"{METADATA} is not a checkpoint's. It starts with {metadata[:40]!r}")
        if header["version"] > VERSION:
            raise RuntimeError(
                f"{folder} is in version {header['version']} of the sharded format, "
                f"but this clorch reads only up to version {VERSION}. Upgrade clorch"
            )
        with self._reading():
            contents = header["contents"]
            if header["crc32"] != zlib.crc32(_text(contents)):
                raise ValueError(f"the checksum of {METADATA} does not match")
            self.save_id, self._checksums = contents["id"], contents["crc32"]
            if not _SAVE_ID.fullmatch(self.save_id):
                raise ValueError(f"{self.save_id!r} is not the id of a save")
            self.entries = {key: _parsed_entry(node) for key, node in contents["entries"].items()}
            self._claimed: collections.Counter[int] = collections.Counter()
            for array in (array for entry in self.entries.values() for array in entry.arrays):
                for box, (rank, _) in array.blocks:
                    self._claimed[rank] += max(nbytes(box.sizes, array.dtype) - arrays.INLINE_BYTES, 0)
        self._readers: dict[int, arrays.Reader] = {}

    def _require_present(self, array: Tiled) -> None:
        for rank in {block.place[0] for block in array.blocks} - self._readers.keys():
            name = f"{PARTS}-{self.save_id}/{rank}"
            present = sum(path.stat().st_size for path in (self.folder / name).rglob("*") if path.is_file())
            if not present or present < self._claimed[rank]:
                raise ValueError(f"{name} is missing or too small: it holds {present} bytes")
            self._readers[rank] = arrays.Reader(self.folder / name)

    def _block(self, block: Block, dtype: dtypes.dtype) -> Array:
        rank, index = block.place
        bits = self._readers[rank].read(index, stored_as(dtype._numpy), block.box.sizes or (1,))
        if _checksum(bits) != self._checksums[rank][index]:
            raise ValueError(f"the checksum of array {index} of rank {rank} does not match")
        return bits.view(dtype._numpy).reshape(block.box.sizes)

    def value(self, key: str) -> Any:
        entry = self.entries[key]
        found = self.read([(array, Box.whole(array.shape)) for array in entry.arrays])
        with self._reading():
            return _values.decoded(entry.kind, entry.tree, found, key)
