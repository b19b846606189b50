"""Where a checkpoint is."""

from __future__ import annotations

import enum
import os
from pathlib import Path
from typing import Any

from clorch.distributed.checkpoint import _format, _options, _pending, _pytorch_format
from clorch.distributed.checkpoint._stored import Stored
from clorch.distributed.checkpoint.metadata import Metadata
from clorch.distributed.checkpoint.staging import BlockingAsyncStager

__all__ = ["FileSystemReader", "FileSystemWriter", "SerializationFormat"]

_LARGEST_METADATA = 512 << 20


class SerializationFormat(enum.Enum):
    TORCH_SAVE = "torch_save"
    SAFETENSORS = "safetensors"


class _Folder:
    path: Path

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id:
            self.path = _options.local_path(checkpoint_id)

    @property
    def checkpoint_id(self) -> Path:
        return self.path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return "://" not in os.fspath(checkpoint_id)


class FileSystemWriter(_Folder, BlockingAsyncStager):
    """Without `sync_files`, a checkpoint outlives its job but perhaps not its machine. Orbax chooses the files."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        single_file_per_rank: bool = True,
        sync_files: bool = True,
        thread_count: int = 1,
        per_thread_copy_ahead: int = 10_000_000,
        cache_staged_state_dict: bool = False,
        overwrite: bool = True,
        _extensions: Any = None,
        serialization_format: SerializationFormat = SerializationFormat.TORCH_SAVE,
    ) -> None:
        if _extensions or serialization_format is not SerializationFormat.TORCH_SAVE:
            raise NotImplementedError("clorch writes only its own format. Drop _extensions and serialization_format")
        super().__init__(cache_staged_state_dict)
        self.path, self.sync_files, self.overwrite = _options.local_path(path), sync_files, overwrite
        self.single_file_per_rank, self.thread_count = single_file_per_rank, thread_count
        self.per_thread_copy_ahead = per_thread_copy_ahead


class FileSystemReader(_Folder):
    """Reads the checkpoints of clorch, and those of PyTorch."""

    def __init__(self, path: str | os.PathLike[str], _extension_registry: Any = None) -> None:
        if _extension_registry is not None:
            raise NotImplementedError("clorch reads no checkpoint that needs extensions. Drop _extension_registry")
        self.path = _options.local_path(path)

    def read_metadata(self) -> Metadata:
        return self._open().metadata()

    def _open(self) -> Stored:
        folder = self.path.absolute()
        _pending.wait_for(folder)
        file = folder / _format.METADATA
        if not file.is_file():
            raise FileNotFoundError(f"There is no checkpoint at {folder}: {_why_absent(folder)}")
        if file.stat().st_size > _LARGEST_METADATA:
            raise RuntimeError(f"{file} is larger than the limit of {_LARGEST_METADATA >> 20} MiB")
        contents = file.read_bytes()
        kind = _pytorch_format.Pickled if contents.startswith(b"\x80") else _format.OnOrbax
        return kind(folder, contents)


def _why_absent(folder: Path) -> str:
    if not folder.is_dir():
        return "it is a file. If torch.save wrote it, use torch.load" if folder.exists() else "there is no such folder"
    if inner := sorted(path.parent.name for path in folder.glob(f"*/{_format.METADATA}")):
        return f"its checkpoints are in the folders {inner[:8]}"
    if any(folder.glob(f"__*{_format.METADATA}")):
        return "PyTorch saved it with use_collectives=False. Load it there, and save it again without that"
    return f"it has no {_format.METADATA}. No save to it has finished, or it was copied without its hidden files"
