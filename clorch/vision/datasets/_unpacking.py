"""Unpacks archives. Nothing appears until all of an archive is out, so a folder that exists is whole."""

from __future__ import annotations

import bz2
import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from clorch._runtime.system.drafts import scratch_folder

# An archive may unpack to the larger of these. Photographs hardly shrink, and MNIST shrinks to a fifth.
ALWAYS_ALLOWED_BYTES = 4 << 30
LARGEST_GROWTH = 200
# ImageNet's training set has 1.3 million files.
MOST_MEMBERS = 5_000_000

DECOMPRESSORS: dict[str, Callable[..., Any]] = {".bz2": bz2.open, ".gz": gzip.open, ".xz": lzma.open}
_TAR_ENDINGS = (".tar", ".tar.bz2", ".tar.gz", ".tar.xz", ".tbz", ".tbz2", ".tgz")
_DAMAGED = (EOFError, gzip.BadGzipFile, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


class _Allowance:
    def __init__(self, archive: Path) -> None:
        self.archive, self.members, self.size = archive, 0, 0
        self.largest = max(ALWAYS_ALLOWED_BYTES, LARGEST_GROWTH * archive.stat().st_size)

    def spend(self, size: int, members: int = 1) -> None:
        self.members, self.size = self.members + members, self.size + max(size, 0)
        if self.size > self.largest or self.members > MOST_MEMBERS:
            raise RuntimeError(
                f"{self.archive} unpacks to more than the limit of {self.largest:,} bytes in {MOST_MEMBERS:,} files"
            )


def _untar(archive: Path, folder: Path, allowance: _Allowance) -> None:
    if not hasattr(tarfile, "data_filter"):
        raise RuntimeError(f"This Python cannot unpack {archive} safely. Use 3.11.4 or later, or unpack it with tar")

    def admitted(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        allowance.spend(member.size)
        return tarfile.data_filter(member, path)

    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter=admitted)


def _unzip(archive: Path, folder: Path, allowance: _Allowance) -> None:
    with zipfile.ZipFile(archive) as opened:
        allowance.spend(sum(member.file_size for member in opened.infolist()), len(opened.infolist()))
        opened.extractall(folder)


def _decompress(archive: Path, folder: Path, allowance: _Allowance) -> None:
    with DECOMPRESSORS[archive.suffix](archive) as source, (folder / archive.stem).open("wb") as target:
        while piece := source.read(1 << 24):
            allowance.spend(len(piece), 0)
            target.write(piece)


def _merge(source: Path, target: Path) -> None:
    for entry in list(source.iterdir()):
        if entry.is_dir() and not entry.is_symlink() and (target / entry.name).is_dir():
            _merge(entry, target / entry.name)
        else:
            shutil.move(entry, target / entry.name)


def is_one_file(archive: Path) -> bool:
    return archive.suffix in DECOMPRESSORS and not archive.name.endswith(_TAR_ENDINGS)


def unpack_into(archive: Path, folder: Path) -> None:
    if not archive.name.endswith((*_TAR_ENDINGS, *DECOMPRESSORS, ".zip")):
        raise RuntimeError(f"The name of {archive} does not end in .zip, {', '.join([*_TAR_ENDINGS, *DECOMPRESSORS])}")
    extract = _decompress if is_one_file(archive) else _unzip if archive.suffix == ".zip" else _untar
    allowance = _Allowance(archive)
    folder.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder) as scratch:
        (draft := scratch / "unpacked").mkdir()
        try:
            extract(archive, draft, allowance)
        except _DAMAGED as error:
            raise RuntimeError(f"Cannot unpack {archive}: {error}") from error
        _merge(draft, folder)
