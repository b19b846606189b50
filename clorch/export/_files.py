"""An exported program's file: a zip archive of JSON, JAX's serialized program, and the raw bytes of each tensor."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from clorch._core.tensor.making import on_host, wrap
from clorch._runtime.ir import dtypes
from clorch._runtime.memory.value import from_host_as
from clorch._runtime.system.deferred import jax
from clorch._runtime.system.drafts import draft_of
from clorch.export.exported_program import ExportedProgram
from clorch.nn.parameter import Parameter

File = str | os.PathLike[str] | IO[bytes]

_FORMAT, _VERSION = "clorch.export", 1
_MANIFEST, _PROGRAM, _EXTRA = "manifest.json", "program.jax", "extra/"
_MOST_BYTES = {_MANIFEST: 64 << 20, _PROGRAM: 2 << 30, _EXTRA: 256 << 20, "state/": 1 << 40}
_PYTORCHS_MEMBERS = ("archive_format", "serialized_exported_program.json")
# Such a call would jump to an address that the file gives.
_CALLBACK = re.compile(r"custom_call\s+@\"?\w*(python|callback)")


def save(
    ep: ExportedProgram,
    f: File,
    *,
    extra_files: dict[str, Any] | None = None,
    opset_version: dict[str, int] | None = None,
    pickle_protocol: int = 2,
) -> None:
    """A path is replaced only once the file is whole. Nothing is pickled, whatever the protocol."""
    if not isinstance(ep, ExportedProgram):
        raise TypeError(f"save() takes an ExportedProgram, not a {type(ep).__name__}")
    if opset_version is not None:
        raise NotImplementedError("The file holds StableHLO, which has no opset of aten. Leave out opset_version")
    members = {_MANIFEST: json.dumps({"format": _FORMAT, "version": _VERSION, **ep._manifest}).encode()}
    members[_PROGRAM] = bytes(ep.exported.serialize())
    members |= {_EXTRA + name: text.encode() for name, text in (extra_files or {}).items()}
    _require_within_limits({name: len(data) for name, data in members.items()})
    with _writing(f) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
        for index, tensor in enumerate(ep._tensors):
            with archive.open(f"state/{index}", "w", force_zip64=True) as member:
                member.write(np.ascontiguousarray(on_host(tensor)).reshape(-1).view(np.uint8).data)


@contextlib.contextmanager
def _writing(f: File) -> Iterator[IO[bytes]]:
    if isinstance(f, str | os.PathLike):
        with draft_of(Path(os.path.realpath(f))) as draft, open(draft, "wb") as file:
            yield file
    else:
        yield f


def _require_within_limits(sizes: dict[str, int]) -> None:
    for prefix, most in _MOST_BYTES.items():
        if (total := sum(size for name, size in sizes.items() if name.startswith(prefix))) > most:
            raise RuntimeError(f"An exported program's {prefix} may have {most:,} bytes, and this has {total:,}")


def load(
    f: File, *, extra_files: dict[str, Any] | None = None, expected_opset_version: dict[str, int] | None = None
) -> ExportedProgram:
    """Loading runs nothing that the file holds. `extra_files` is filled with the texts that were saved with it."""
    if expected_opset_version is not None:
        raise NotImplementedError("The file holds StableHLO, which has no opset of aten. Leave out the version")
    name = os.fspath(f) if isinstance(f, str | os.PathLike) else getattr(f, "name", "The file")
    try:
        with zipfile.ZipFile(f) as archive:
            manifest = _manifest(archive, name)
            program = _program(archive, manifest)
            extras = [each for each in archive.namelist() if each.startswith(_EXTRA)]
            if extra_files is not None:
                extra_files |= {each.removeprefix(_EXTRA): archive.read(each).decode() for each in extras}
            return program
    except (RuntimeError, FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:  # The readers of zip, JSON and flatbuffers raise many kinds.
        raise RuntimeError(f"{name} is damaged, or is not an exported program: {error!r}") from error


def _manifest(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    members = archive.infolist()
    if any(each.filename.rpartition("/")[2] in _PYTORCHS_MEMBERS for each in members):
        raise RuntimeError(
            f"{name} is a .pt2 archive from PyTorch, which clorch cannot read. "
            "Save the model's state_dict() there, and export it again here"
        )
    _require_within_limits({each.filename: each.file_size for each in members})
    if any(each.compress_type != zipfile.ZIP_STORED for each in members):  # So it takes no more memory than disk.
        raise RuntimeError(f"{name} has been compressed, or is not an exported program. Its members must be stored")
    manifest: dict[str, Any] = json.loads(archive.read(_MANIFEST))
    if manifest.pop("format") != _FORMAT:
        raise ValueError("its manifest names another format")
    if (version := manifest.pop("version")) != _VERSION:
        raise RuntimeError(
            f"{name} has version {version!r} of the format, and this clorch reads {_VERSION}. Upgrade it"
        )
    return manifest


def _program(archive: zipfile.ZipFile, manifest: dict[str, Any]) -> ExportedProgram:
    with jax.enable_x64(True):
        exported = jax.export.deserialize(bytearray(archive.read(_PROGRAM)))
    if _CALLBACK.search(exported.mlir_module()):
        raise RuntimeError("The program calls back into Python, which no exported model does")
    tensors = []
    for index, (entry, kind) in enumerate(zip(manifest["state"], exported.in_avals, strict=False)):
        array = np.frombuffer(archive.read(f"state/{index}"), kind.dtype).reshape(kind.shape)
        tensor = wrap(from_host_as(array.copy(), dtypes.of(kind)))
        tensors.append(Parameter(tensor, entry["requires_grad"]) if entry["kind"] == "parameter" else tensor)
    return ExportedProgram(exported, manifest, tensors)


def as_bytes(program: ExportedProgram) -> bytes:
    save(program, file := io.BytesIO())
    return file.getvalue()


def from_bytes(data: bytes) -> ExportedProgram:
    return load(io.BytesIO(data))
