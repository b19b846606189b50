"""Fetches a published file, checks it, and unpacks it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from http.client import HTTPException
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any

from clorch._runtime.system.drafts import draft_of
from clorch.hub._fetching import checksum, fetch
from clorch.vision.datasets.vision import Root, Transform, VisionDataset

MIRROR_VARIABLE = "CLORCH_DATA_MIRROR"
# For a download, and for each file in it. The largest real one has 562 MB.
LARGEST_FILE_BYTES = 1 << 30

_Readable = IO[bytes] | BufferedIOBase


class Downloading(VisionDataset):
    """A data set that can fetch its files."""

    _mirror: str | None = None
    # Where the files are not read whole, and so may exceed `LARGEST_FILE_BYTES`.
    _largest_download: int | None = None

    def _published_name(self) -> str:
        """The data set's folder in a mirror."""
        raise NotImplementedError

    def _fetch_from(self, url: str, md5: str | None, path: Path) -> None:
        fetch(url, path, "md5", md5 or "", progress=True, most_bytes=self._largest_download or LARGEST_FILE_BYTES)

    def _fetch(self, urls: Sequence[str], md5: str | None, path: Path) -> None:
        """Make `path` the file with this checksum. A mirror takes the place of all of `urls`."""
        if mirror := self._mirror or os.environ.get(MIRROR_VARIABLE):
            urls = [f"{mirror.rstrip('/')}/{self._published_name()}/{path.name}"]
        if has_checksum(path, md5):
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        failures = []
        for url in urls:
            try:
                self._fetch_from(url, md5, path)
                return
            except (HTTPException, OSError, RuntimeError, ValueError) as error:
                failures.append(f"\n  {url}: {error}")
        raise RuntimeError(
            f"Cannot download {path.name}. If this machine is offline, put the file in {path.parent}, "
            f"or name a mirror in {MIRROR_VARIABLE}. Tried:{''.join(failures)}"
        )


class PublishedDataset(Downloading):
    """A data set with a training part and a test part, whose files are downloaded on request."""

    classes: list[str]
    data: Any
    targets: Any

    def __init__(
        self,
        root: Root,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
        *,
        mirror: str | None = None,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train, self._mirror = train, mirror
        if download:
            self.download()
        try:
            self._read()
        except FileNotFoundError as error:
            raise RuntimeError(f"Dataset not found: there is no {error.filename}. Pass download=True") from error

    def download(self) -> None:
        """Fetch and unpack whatever is not in `root` yet."""
        raise NotImplementedError

    def _read(self) -> None:
        raise NotImplementedError

    def _published_name(self) -> str:
        """The class that lists the files. A subclass that only adds behaviour shares its parent's mirror folder."""
        return next(cls.__name__ for cls in type(self).__mro__ if {"resources", "url"} & vars(cls).keys())

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.data)

    def extra_repr(self) -> str:
        return f"Split: {'Train' if self.train else 'Test'}"


def has_checksum(path: Path, md5: str | None) -> bool:
    """A subclass with files of its own may give None for their checksums."""
    return path.is_file() and (md5 is None or checksum(path, "md5") == md5)


def read_bounded(source: _Readable, name: object) -> bytes:
    pieces, size = [], 0
    while piece := source.read(1 << 24):
        pieces.append(piece)
        size += len(piece)
        if size > LARGEST_FILE_BYTES:
            raise RuntimeError(f"{name} is larger than the limit of {LARGEST_FILE_BYTES:,} bytes")
    return b"".join(pieces)


def unpack(source: _Readable, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with draft_of(path) as draft:
        draft.write_bytes(read_bounded(source, path.name))
