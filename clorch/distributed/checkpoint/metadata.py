"""What a checkpoint holds, as `save` and `FileSystemReader.read_metadata` tell it."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

from clorch._core.tensor import formats
from clorch._core.tensor.size import Size
from clorch._runtime.ir import dtypes

__all__ = [
    "BytesStorageMetadata",
    "ChunkStorageMetadata",
    "Metadata",
    "StorageMeta",
    "TensorProperties",
    "TensorStorageMetadata",
]

STATE_DICT_TYPE = dict[str, Any]


@dataclasses.dataclass
class ChunkStorageMetadata:
    offsets: Size
    sizes: Size


@dataclasses.dataclass
class TensorProperties:
    dtype: dtypes.dtype = dtypes.float32
    layout: formats.layout = formats.strided
    requires_grad: bool = False
    memory_format: formats.memory_format = formats.contiguous_format
    pin_memory: bool = False


@dataclasses.dataclass
class TensorStorageMetadata:
    properties: TensorProperties
    size: Size
    chunks: list[ChunkStorageMetadata]


@dataclasses.dataclass
class BytesStorageMetadata:
    """Stands for a value that is not a tensor."""


@dataclasses.dataclass
class StorageMeta:
    checkpoint_id: str | os.PathLike[str] | None = None
    save_id: str | None = None
    load_id: str | None = None
    modules: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Metadata:
    """Keys are joined by dots. `planner_data` has the steps that lead to each in the nested state dict."""

    state_dict_metadata: dict[str, TensorStorageMetadata | BytesStorageMetadata]
    planner_data: Any = None
    storage_data: Any = None
    storage_meta: StorageMeta | None = None
    version: str | None = None
