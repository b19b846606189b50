"""Reads the folders that PyTorch's `save` writes: pickled metadata, and files of `torch.save` records end to end."""

from __future__ import annotations

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from clorch import serialization
from clorch._checkpointing.tree import DTYPES, Array
from clorch._core.tensor.making import on_host
from clorch._runtime.ir import dtypes
from clorch.distributed.checkpoint import _values
from clorch.distributed.checkpoint._boxes import Box
from clorch.distributed.checkpoint._stored import TENSOR, Block, Entry, Stored, Tiled, checked_steps, counts, nbytes
from clorch.serialization._bounded import BoundedUnpickler


class _Record:
    """Stands for each object of the metadata, and only remembers what it would have been made from."""

    __slots__ = ("arguments", "state")

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(BoundedUnpickler):
    """It imports nothing, and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        return name if module == "torch" and name in DTYPES else _Record


def _size(record: _Record) -> tuple[int, ...]:
    return counts(record.arguments[0])


class Pickled(Stored):
    """A block's place is a file's name, a position in it and a length."""

    def __init__(self, folder: Path, metadata: bytes) -> None:
        super().__init__(folder, metadata)
        with self._reading():
            try:
                root = _InertUnpickler(metadata).load().state
            except pickle.UnpicklingError as error:
                raise ValueError(f"its metadata cannot be unpickled: {error}") from None
            self._places = {}
            for index, place in root["storage_data"].items():
                offsets = index.state.get("offset")
                self._places[index.state["fqn"], offsets and _size(offsets)] = self._place(place.state)
            steps = root.get("planner_data") or {}
            self.entries = {
                key: self._entry(key, checked_steps(steps.get(key, (key,))), getattr(record, "state", None))
                for key, record in root["state_dict_metadata"].items()
            }

    def _place(self, fields: dict[str, Any]) -> tuple[Any, ...]:
        if fields.get("transform_descriptors"):
            raise self._unreadable("extensions, such as compression")
        if Path(name := fields["relative_path"]).name != name:
            raise ValueError(f"its metadata names {name!r}, which is not in its folder")
        return name, *counts([fields["offset"], fields["length"]])

    def _entry(self, key: str, steps: Any, fields: dict[str, Any] | None) -> Entry:
        if not fields:
            return Entry(steps, "pickle", None, [])
        properties = fields["properties"].state
        name = properties["dtype"] if isinstance(properties, dict) else properties[0]
        if not isinstance(name, str):
            raise RuntimeError(f"{key!r} in {self.folder} has a dtype that clorch lacks")
        boxes = [Box(_size(chunk.state["offsets"]), _size(chunk.state["sizes"])) for chunk in fields["chunks"]]
        blocks = [Block(box, self._places[key, box.offsets]) for box in boxes if box.volume]
        return Entry(steps, TENSOR, None, [Tiled(DTYPES[name], _size(fields["size"]), blocks)])

    def _unreadable(self, feature: str) -> RuntimeError:
        return RuntimeError(
            f"PyTorch saved {self.folder} with {feature}, which clorch does not read. Load it in PyTorch, and "
            "save it again with FileSystemWriter's defaults, or with torch.save"
        )

    def _require_present(self, array: Tiled) -> None:
        claimed: dict[str, int] = {}
        for box, (name, _, _) in array.blocks:
            claimed[name] = claimed.get(name, 0) + nbytes(box.sizes, array.dtype)
        for name, size in claimed.items():
            self._require_bytes(name, size)

    def _require_bytes(self, name: str, size: int) -> None:
        if not (self.folder / name).is_file() or (self.folder / name).stat().st_size < size:
            raise ValueError(f"{name} is missing, or has fewer than {size} bytes")

    def _bytes(self, name: str, start: int, length: int) -> bytes:
        self._require_bytes(name, start + length)
        with open(self.folder / name, "rb") as file:
            file.seek(start)
            return file.read(length)

    def _block(self, block: Block, dtype: dtypes.dtype) -> Array:
        data = self._bytes(*block.place)
        if not data.startswith(b"PK"):
            raise self._unreadable("a serialization_format other than TORCH_SAVE")
        tensor = serialization.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        if (tensor.dtype, tuple(tensor.shape)) != (dtype, block.box.sizes):
            raise ValueError(f"{block.place[0]} holds another tensor than the metadata says")
        return np.array(on_host(tensor), copy=None)

    def value(self, key: str) -> Any:
        with self._reading():
            return _values.unpickled(self._bytes(*self._places[key, None]), key)
