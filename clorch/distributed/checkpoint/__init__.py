"""Checkpoints of which each rank writes its own part, and which any number of ranks can load."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.distributed.checkpoint.api import CheckpointException
from clorch.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner
from clorch.distributed.checkpoint.filesystem import FileSystemReader, FileSystemWriter
from clorch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    TensorStorageMetadata,
)
from clorch.distributed.checkpoint.optimizer import load_sharded_optimizer_state_dict
from clorch.distributed.checkpoint.state_dict_loader import load, load_state_dict
from clorch.distributed.checkpoint.state_dict_saver import async_save, save, save_state_dict

__all__ = [
    "BytesStorageMetadata",
    "CheckpointException",
    "ChunkStorageMetadata",
    "DefaultLoadPlanner",
    "DefaultSavePlanner",
    "FileSystemReader",
    "FileSystemWriter",
    "Metadata",
    "TensorStorageMetadata",
    "async_save",
    "load",
    "load_sharded_optimizer_state_dict",
    "load_state_dict",
    "save",
    "save_state_dict",
]

__getattr__ = _missing_names(__name__, {name: name for name in ("format_utils", "state_dict")})
