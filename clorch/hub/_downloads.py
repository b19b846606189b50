"""Fetches files into the hub's folder."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from clorch import serialization
from clorch._runtime.system.drafts import scratch_folder
from clorch.hub._fetching import checksum, fetch
from clorch.serialization._archive import require_modest_expansion

# A file that is named as "resnet18-f37072fd.pth" has the start of its SHA-256 after the dash.
HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")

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


def download_url_to_file(url: str, dst: str, hash_prefix: str | None = None, progress: bool = True) -> None:
    """Save `url` as `dst`, which changes only if all of it came and its SHA-256 starts with `hash_prefix`."""
    fetch(url, Path(dst).expanduser(), "sha256", hash_prefix or "", progress=progress)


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

    With `check_hash`, the file must match the hash in its name. Unless `weights_only`, the file can run any code.
    """
    name = os.path.basename(urlparse(url).path) if file_name is None else file_name
    folder = Path(get_dir(), "checkpoints") if model_dir is None else Path(model_dir)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / name
    named_hash = HASH_REGEX.search(name) if check_hash else None
    if not path.exists():
        print(f"Fetching {url} to {path}", file=sys.stderr)
        download_url_to_file(url, str(path), named_hash[1] if named_hash else None, progress)
    elif named_hash and not (found := checksum(path, "sha256")).startswith(named_hash[1]):
        raise RuntimeError(
            f"The SHA256 hash of {path} should start with {named_hash[1]}, but is {found}. Delete it to fetch it again"
        )
    with _unzipped(path) as saved:
        loaded: dict[str, Any] = serialization.load(saved, map_location, weights_only=weights_only)
    return loaded


@contextlib.contextmanager
def _unzipped(path: Path) -> Iterator[Path]:
    """Some publishers zip a saved file. What `save` writes is a zip too, but has several members."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if len(members) == 1 and not members[0].is_dir():
                require_modest_expansion(members[0].file_size, path.stat().st_size)
                with scratch_folder() as scratch:
                    yield Path(archive.extract(members[0], scratch / "unpacked"))
                return
    yield path
