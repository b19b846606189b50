"""Fetches files into the hub's folder."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import Request, urlopen

from clorch import serialization

# A file that is named as "resnet18-f37072fd.pth" has the start of its SHA-256 after the dash.
HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_SILENCE_SECONDS = 60

_chosen_dir: str | None = None


def _get_torch_home() -> str:
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(caches, "torch")))


def get_dir() -> str:
    """The folder given to `set_dir`, or else `hub` in `TORCH_HOME`, which is by default `~/.cache/torch`."""
    return os.path.join(_get_torch_home(), "hub") if _chosen_dir is None else _chosen_dir


def set_dir(d: str | os.PathLike[str]) -> None:
    global _chosen_dir
    _chosen_dir = os.path.expanduser(d)


def open_url(url: str, **headers: str) -> Any:
    return urlopen(Request(url, headers={"User-Agent": "torch.hub", **headers}), timeout=_SILENCE_SECONDS)


def download_url_to_file(url: str, dst: str, hash_prefix: str | None = None, progress: bool = True) -> None:
    """Save `url` as `dst`, which changes only if all of it came and its SHA-256 starts with `hash_prefix`."""
    from tqdm import tqdm

    target, digest = Path(dst).expanduser(), hashlib.sha256()
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch, open_url(url) as response:
        draft, length = Path(scratch, target.name), response.headers.get("Content-Length", "")
        promised = int(length) if length.isdecimal() else None
        with draft.open("wb") as file, tqdm(total=promised, disable=not progress, unit="B", unit_scale=True) as bar:
            while piece := response.read(1 << 17):
                file.write(piece)
                digest.update(piece)
                bar.update(len(piece))
        if promised not in (None, draft.stat().st_size):
            raise RuntimeError(f"{url} broke off after {draft.stat().st_size:,} of {promised:,} bytes")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(f"The SHA-256 of {url} should start with {hash_prefix}, but is {digest.hexdigest()}")
        draft.replace(target)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> dict[str, Any]:
    """`load` of the file at `url`, which is fetched once and kept in `model_dir`.

    With `check_hash`, a download must match the hash in its name. Unless `weights_only`, the file can run any code.
    """
    name = os.path.basename(urlparse(url).path) if file_name is None else file_name
    folder = Path(get_dir(), "checkpoints") if model_dir is None else Path(model_dir)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / name
    if not path.exists():
        print(f"Fetching {url} to {path}", file=sys.stderr)
        named_hash = HASH_REGEX.search(name) if check_hash else None
        download_url_to_file(url, str(path), named_hash[1] if named_hash else None, progress)
    with tempfile.TemporaryDirectory() as scratch:
        loaded: dict[str, Any] = serialization.load(_unzipped(path, scratch), map_location, weights_only=weights_only)
    return loaded


def _unzipped(path: Path, scratch: str) -> Path:
    """Some publishers zip a saved file. What `save` writes is a zip too, but has several members."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if len(members) == 1 and not members[0].is_dir():
                return Path(archive.extract(members[0], scratch))
    return path
