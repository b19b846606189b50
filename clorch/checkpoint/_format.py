"""One checkpoint on disk: a manifest, and a numbered folder for each object. docs/checkpoint.md has the layout."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from clorch._checkpointing import arrays
from clorch._checkpointing.tree import Array, Decoder, Encoder

VERSION = 1

_FORMAT = "clorch.checkpoint"
_MANIFEST, _STATE, _ARRAYS = "checkpoint.json", "state.json", "arrays"
_CHUNK_BYTES = 1 << 20
# How reading fails on nonsense. TensorStore raises ValueError.
_MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


@dataclasses.dataclass(frozen=True)
class Progress:
    """The numbers that a checkpoint was saved with."""

    __module__ = "clorch.checkpoint"

    step: int
    epoch: int | None
    metrics: dict[str, float]


@dataclasses.dataclass(frozen=True)
class Part:
    """One object's state, ready to be written."""

    tree: Any
    arrays: list[Array]

    @classmethod
    def of(cls, state: Any, name: str, encoder: Encoder) -> Part:
        return cls(encoder.encode(state, name), encoder.arrays)

    def checksum(self) -> int:
        return functools.reduce(lambda so_far, array: zlib.crc32(array.data, so_far), self.arrays, _checksum(self.tree))


class Own(NamedTuple):
    """What belongs to one rank."""

    objects: dict[str, Part]
    random: Part


def write(folder: Path, progress: Progress, shared: dict[str, Part], ranks: Sequence[Own]) -> None:
    numbers = itertools.count()

    def written(part: Part) -> dict[str, Any]:
        return _write_part(folder / str(next(numbers)), part)

    contents = {
        "step": progress.step,
        "epoch": progress.epoch,
        "metrics": {name: repr(value) for name, value in progress.metrics.items()},
        "objects": {name: written(part) for name, part in shared.items()},
        "ranks": [
            {"objects": {name: written(part) for name, part in own.objects.items()}, "random": written(own.random)}
            for own in ranks
        ],
    }
    manifest = {"format": _FORMAT, "version": VERSION, "crc32": _checksum(contents), "contents": contents}
    (folder / _MANIFEST).write_text(json.dumps(manifest, indent=1))


def _write_part(folder: Path, part: Part) -> dict[str, Any]:
    folder.mkdir()
    (folder / _STATE).write_text(json.dumps(part.tree, separators=(",", ":")))
    if part.arrays:
        arrays.write(folder / _ARRAYS, part.arrays)
    files = {
        name: {"bytes": path.stat().st_size, "crc32": _file_checksum(path)} for name, path in _files(folder).items()
    }
    return {"folder": int(folder.name), "arrays": len(part.arrays), "files": files}


def _files(folder: Path) -> dict[str, Path]:
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def _checksum(contents: Any) -> int:
    return zlib.crc32(json.dumps(contents, sort_keys=True, separators=(",", ":")).encode())


def _file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


class Stored:
    """A checkpoint whose manifest has been checked. Whatever is wrong with it raises RuntimeError."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with self._reading():
            manifest = json.loads((folder / _MANIFEST).read_bytes())
            if manifest["format"] != _FORMAT or manifest["version"] < 1:
                raise ValueError(f"{_MANIFEST} is not a manifest")
        if manifest["version"] > VERSION:
            raise RuntimeError(
                f"{folder} is in version {manifest['version']} of the checkpoint format, "
                f"but this clorch reads only up to version {VERSION}. Upgrade clorch"
            )
        with self._reading():
            contents = manifest["contents"]
            if manifest["crc32"] != _checksum(contents):
                raise ValueError(f"the checksum of {_MANIFEST} does not match")
            metrics = {name: float(value) for name, value in contents["metrics"].items()}
            self.progress = Progress(contents["step"], contents["epoch"], metrics)
            self.shared: dict[str, Any] = {**contents["objects"]}
            self._own = [({**own["objects"]}, own["random"]) for own in contents["ranks"]]
            self.ranks = len(self._own)
            if not self.ranks:
                raise ValueError("it lists no rank")

    def states(self, names: Iterable[str], rank: int) -> dict[str, Any]:
        """The state dicts that these objects had on one rank."""
        parts = self.shared | self._own[rank][0]
        if missing := [name for name in names if name not in parts]:
            raise KeyError(f"{self.folder} has no state for {missing}. It holds {list(parts)}")
        return {name: self._read(parts[name]) for name in names}

    def random(self, rank: int) -> Any:
        return self._read(self._own[rank][1])

    def _read(self, part: dict[str, Any]) -> Any:
        arrays.prepare()
        with self._reading():
            return self._verified(part)

    def _verified(self, part: dict[str, Any]) -> Any:
        folder = self.folder / str(int(part["folder"]))
        present = _files(folder)
        for name, expected in part["files"].items():
            if name not in present or present[name].stat().st_size != expected["bytes"]:
                raise ValueError(f"{folder.name}/{name} is missing, or does not have {expected['bytes']} bytes")
            if _file_checksum(present[name]) != expected["crc32"]:
                raise ValueError(f"the checksum of {folder.name}/{name} does not match")
        stored_bytes = sum(each["bytes"] for each in part["files"].values())
        found = arrays.read(folder / _ARRAYS, part["arrays"], stored_bytes) if part["arrays"] else []
        return Decoder(found).decode(json.loads(present[_STATE].read_bytes()))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (*_MALFORMED, FileNotFoundError) as error:
            cause = error if type(error) is ValueError else repr(error)
            raise RuntimeError(f"The checkpoint {self.folder} is damaged or incomplete: {cause}") from error
