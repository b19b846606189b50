"""Reading a model's files, from a local folder or the Hugging Face hub."""

from __future__ import annotations

import importlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clorch import serialization
from clorch._core.tensor.base import Tensor
from clorch.hub._fetching import checksum
from clorch.serialization import _safetensors

Location = str | os.PathLike[str]

# In order of preference. An index lists the shards that hold the weights.
_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_LARGEST_JSON_BYTES = 64 << 20
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def from_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, from the pretrained extra: pip install 'clorch[pretrained]'"
        ) from error


class Repository:
    """A folder if one exists by that name, and otherwise a repository on the hub."""

    def __init__(self, location: Location) -> None:
        self.name = os.fspath(location)
        folder = Path(self.name).expanduser()
        self.folder = folder if self.name and folder.is_dir() else None
        if self.folder is None and not (
            isinstance(location, str) and _HUB_NAME.fullmatch(location) and not folder.exists()
        ):
            raise FileNotFoundError(f"{self.name!r} is neither a folder nor the name of a hub repository")

    def file(self, *names: str) -> Path:
        """The first of these files that there is, downloaded if need be."""
        failure = None
        for name in names:
            if self.folder is not None:
                if (self.folder / name).is_file():
                    return _verified(self.folder / name)
                continue
            hub = from_extra("huggingface_hub")
            try:
                return _verified(Path(hub.hf_hub_download(self.name, name)))
            except from_extra("huggingface_hub.errors").EntryNotFoundError as error:
                failure = error
        message = f"Could not find {' or '.join(names)} in {self.name}"
        raise FileNotFoundError(f"{message}: {failure}" if failure else message) from failure

    def config(self) -> dict[str, Any]:
        return _json_object(self.file("config.json"))

    def tensors(self) -> dict[str, Tensor]:
        path = self.file(*_WEIGHT_FILES)
        if path.suffix != ".json":
            return _tensors_in(path)
        shards = _json_object(path).get("weight_map")
        if not (isinstance(shards, dict) and all(isinstance(shard, str) for shard in shards.values())):
            raise ValueError(f"{path} has no weight_map from names of tensors to names of files")
        tensors: dict[str, Tensor] = {}
        for shard in dict.fromkeys(shards.values()):
            if Path(shard).name != shard:
                raise ValueError(f"{path} names a shard outside its folder: {shard}")
            tensors |= _tensors_in(self.file(shard))
        return tensors


def _verified(path: Path) -> Path:
    """In the hub's cache, a file is a link to a blob that is named for its hash. The hub's client checks only sizes."""
    blob = path.parent / path.readlink() if path.is_symlink() else path
    if blob.parent.name != "blobs" or not _HASH.fullmatch(blob.name):
        return path
    algorithm = "sha256" if len(blob.name) == 64 else "sha1"
    # A large file has the hash of its content. A small one has Git's, which starts with a header.
    headers = (b"", b"blob %d\0" % path.stat().st_size)
    if not any(checksum(path, algorithm, header) == blob.name for header in headers):
        raise RuntimeError(
            f"{path} does not have its published {algorithm.upper()} hash. Delete {path.resolve()} to fetch it again"
        )
    return path


def _json_object(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _LARGEST_JSON_BYTES:
        raise ValueError(f"{path} is larger than the limit of {_LARGEST_JSON_BYTES >> 20} MiB")
    try:
        contents = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(contents, dict):
        raise ValueError(f"{path} must hold a JSON object, not {type(contents).__name__}")
    return contents


def _tensors_in(path: Path) -> dict[str, Tensor]:
    if path.suffix != ".safetensors":
        tensors = serialization.load(path, map_location="cpu", weights_only=True)
        if not (isinstance(tensors, Mapping) and all(isinstance(tensor, Tensor) for tensor in tensors.values())):
            raise ValueError(f"{path} must hold a state dict, and nothing but tensors")
        return dict(tensors)
    return _safetensors.read(path)
