"""Keeps copies of GitHub repositories, once the user trusts them."""

from __future__ import annotations

import itertools
import json
import os
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import HTTPError

from clorch._runtime.system.drafts import scratch_folder
from clorch.hub._downloads import download_url_to_file, get_dir
from clorch.hub._fetching import open_url

_SITE = "https://github.com"
_API = "https://api.github.com"
_TRUSTED_OWNERS = ("facebookincubator", "facebookresearch", "fairinternal", "pytorch")

Trust = bool | str | None


class Repository(NamedTuple):
    owner: str
    name: str
    ref: str | None

    @classmethod
    def parse(cls, text: str) -> Repository:
        found = re.fullmatch(r"([\w.-]+)/([\w.-]+)(?::([^:\\]+))?", text)
        if found is None:
            raise ValueError(f"{text!r} is not 'owner/name' or 'owner/name:ref'. For a folder, pass source='local'")
        return cls(*found.groups())

    def __str__(self) -> str:
        return f"{self.owner}/{self.name}"

    def folder(self, ref: str) -> Path:
        return Path(get_dir(), f"{self.owner}_{self.name}_{ref.replace('/', '_')}")


def local_copy(repository: Repository, force_reload: bool, skip_validation: bool, trust: Trust, verbose: bool) -> Path:
    if trust not in (True, False, None, "check"):
        raise ValueError(f"trust_repo must be True, False or 'check', not {trust!r}")
    ref = repository.ref or _default_branch(repository)
    folder = repository.folder(ref)
    folder.parent.mkdir(parents=True, exist_ok=True)
    _require_trust(repository, trust, is_cached=folder.exists())
    if force_reload or not folder.exists():
        if not skip_validation:
            _require_own_ref(repository, ref)
        _fetch(f"{_SITE}/{repository}/zipball/{ref}", folder)
    elif verbose:
        print(f"Using the copy of {repository} in {folder}", file=sys.stderr)
    return folder


def _default_branch(repository: Repository) -> str:
    try:
        open_url(f"{_SITE}/{repository}/tree/main/").close()
    except HTTPError as error:
        if error.code != 404:
            raise
        return "master"
    except OSError as error:
        for branch in ("main", "master"):
            if repository.folder(branch).exists():
                return branch
        raise RuntimeError(f"Cannot reach {_SITE}, and {get_dir()} has no copy of {repository}") from error
    return "main"


def _require_trust(repository: Repository, trust: Trust, is_cached: bool) -> None:
    record, entry = Path(get_dir(), "trusted_list"), f"{repository.owner}_{repository.name}"
    is_listed = record.exists() and entry in record.read_text().split()
    is_known = is_listed or is_cached or repository.owner in _TRUSTED_OWNERS
    if trust is False or (trust == "check" and not is_known):
        answer = input(f"Loading from {repository} runs its code. Trust it from now on? [y/N] ")
        if answer.strip().lower() not in ("y", "yes"):
            raise RuntimeError(f"{repository} is not trusted. To allow it, pass trust_repo=True")
    elif is_known:
        return
    if not is_listed:
        with record.open("a") as file:
            file.write(f"{entry}\n")


def _require_own_ref(repository: Repository, ref: str) -> None:
    """GitHub serves the commits of any fork under the original's name, so trust in the name does not cover them."""
    if not any(head["name"] == ref or head["commit"]["sha"].startswith(ref) for head in _heads(repository)):
        raise ValueError(
            f"{ref} is no branch or tag of {repository}. If it is in a fork, name the fork. "
            "For an older commit, pass skip_validation=True"
        )


def _heads(repository: Repository) -> Iterator[dict[str, Any]]:
    token = os.environ.get("GITHUB_TOKEN")
    headers = {"Authorization": f"token {token}"} if token else {}
    for kind in ("branches", "tags"):
        for page in itertools.count(1):
            with open_url(f"{_API}/repos/{repository}/{kind}?per_page=100&page={page}", **headers) as response:
                heads = json.load(response)
            if not heads:
                break
            yield from heads


def _fetch(url: str, folder: Path) -> None:
    """An older copy stays until the new one is whole."""
    print(f"Fetching {url} to {folder}", file=sys.stderr)
    with scratch_folder(folder.parent) as scratch:
        packed, unpacked = scratch / "packed.zip", scratch / "unpacked"
        download_url_to_file(url, str(packed), progress=False)
        with zipfile.ZipFile(packed) as archive:
            archive.extractall(unpacked)
        (root,) = unpacked.iterdir()
        if folder.exists():
            folder.rename(scratch / "old")
        root.rename(folder)
