"""Helpers for writing a data set: downloads, checksums, archives and checks of arguments."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlparse

from clorch._core.support.missing import missing_names
from clorch._runtime.system.drafts import draft_of
from clorch.hub._fetching import checksum, fetch
from clorch.vision.datasets._unpacking import is_one_file, unpack_into
from clorch.vision.datasets.vision import Root

__all__ = [
    "calculate_md5",
    "check_integrity",
    "check_md5",
    "download_and_extract_archive",
    "download_file_from_google_drive",
    "download_url",
    "extract_archive",
    "iterable_to_str",
    "list_dir",
    "list_files",
    "verify_str_arg",
]

T = TypeVar("T", str, bytes)

# ImageNet's training set has 148 GB.
LARGEST_DOWNLOAD_BYTES = 1 << 40


def calculate_md5(fpath: Root, chunk_size: int = 1 << 20) -> str:
    """`chunk_size` is only a hint."""
    return checksum(Path(fpath), "md5")


def check_md5(fpath: Root, md5: str, **kwargs: Any) -> bool:
    return calculate_md5(fpath, **kwargs) == md5


def check_integrity(fpath: Root, md5: str | None = None) -> bool:
    """Whether the file exists, and has the checksum if one is given."""
    return os.path.isfile(fpath) and (md5 is None or check_md5(fpath, md5))


def _place(root: Root, filename: Root) -> Path:
    path = Path(root, filename).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def download_url(
    url: str, root: Root, filename: Root | None = None, md5: str | None = None, max_redirect_hops: int = 3
) -> None:
    """Save `url` in `root`, unless it is there already. A file with another checksum is not kept."""
    path = _place(root, filename or os.path.basename(url))
    if check_integrity(path, md5):
        return
    address = urlparse(url)
    if address.netloc in ("drive.google.com", "docs.google.com") and (
        found := re.match("/file/d/([^/]+)", address.path)
    ):
        download_file_from_google_drive(found[1], path.parent, path.name, md5)
    else:
        fetch(
            url,
            path,
            "md5",
            md5 or "",
            progress=True,
            most_bytes=LARGEST_DOWNLOAD_BYTES,
            most_redirects=max_redirect_hops,
        )


def download_file_from_google_drive(
    file_id: str, root: Root, filename: Root | None = None, md5: str | None = None
) -> None:
    """`download_url` for a file on Google Drive. It needs the package gdown."""
    path = _place(root, filename or file_id)
    if check_integrity(path, md5):
        return
    try:
        import gdown
    except ModuleNotFoundError as error:
        raise RuntimeError("A download from Google Drive needs gdown: pip install gdown") from error
    with draft_of(path) as draft:
        gdown.download(id=file_id, output=str(draft), quiet=False)
        if not check_integrity(draft, md5):
            raise RuntimeError(f"Google Drive did not give {path.name} with the checksum {md5}")


def extract_archive(from_path: Root, to_path: Root | None = None, remove_finished: bool = False) -> Root:
    """Unpack a zip, a tar or one compressed file, by default beside itself. Returns the folder, or the one file."""
    archive = Path(from_path)
    folder = archive.parent if to_path is None else Path(to_path)
    unpack_into(archive, folder)
    if remove_finished:
        archive.unlink()
    result = folder / archive.stem if is_one_file(archive) else folder
    return os.fspath(result) if isinstance(from_path, str) else result


def download_and_extract_archive(
    url: str,
    download_root: Root,
    extract_root: Root | None = None,
    filename: Root | None = None,
    md5: str | None = None,
    remove_finished: bool = False,
) -> None:
    path = _place(download_root, filename or os.path.basename(url))
    download_url(url, path.parent, path.name, md5)
    extract_archive(path, os.path.expanduser(download_root) if extract_root is None else extract_root, remove_finished)


def list_dir(root: Root, prefix: bool = False) -> list[str]:
    """The folders in `root`. With `prefix` they are paths and not only names."""
    with os.scandir(os.path.expanduser(root)) as entries:
        return [entry.path if prefix else entry.name for entry in entries if entry.is_dir()]


def list_files(root: Root, suffix: str | tuple[str, ...], prefix: bool = False) -> list[str]:
    """The files in `root` that end in `suffix`. With `prefix` they are paths and not only names."""
    with os.scandir(os.path.expanduser(root)) as entries:
        return [each.path if prefix else each.name for each in entries if each.is_file() and each.name.endswith(suffix)]


def iterable_to_str(iterable: Iterable[Any]) -> str:
    return "'{}'".format("', '".join(map(str, iterable)))


def verify_str_arg(
    value: T, arg: str | None = None, valid_values: Iterable[T] | None = None, custom_msg: str | None = None
) -> T:
    """`value`, if it is a string and one of `valid_values`."""
    if not isinstance(value, str):
        raise ValueError(f"{arg or 'The argument'} takes a string, not {type(value).__name__}")
    if valid_values is not None and value not in (choices := list(valid_values)):
        raise ValueError(custom_msg or f"{arg or 'It'} should be one of {iterable_to_str(choices)}, but is {value!r}")
    return value


__getattr__ = missing_names(__name__)
