"""Fetches files from the web and checks them, for the hub and for data sets."""

from __future__ import annotations

import hashlib
import math
from pathlib import Path
from typing import Any
from urllib.request import HTTPRedirectHandler, Request, build_opener, urlopen

from clorch._runtime.system.drafts import draft_of

_SILENCE_SECONDS = 60
_PIECE_BYTES = 1 << 17


class _FewRedirects(HTTPRedirectHandler):
    def __init__(self, most: int) -> None:
        self.most, self.followed = most, 0

    def redirect_request(self, req: Request, *args: Any, **kwargs: Any) -> Request | None:
        self.followed += 1
        if self.followed > self.most:
            raise RecursionError(f"{req.full_url} redirects again, past the limit of {self.most}")
        return super().redirect_request(req, *args, **kwargs)


def open_url(url: str, most_redirects: int | None = None, /, **headers: str) -> Any:
    opener = urlopen if most_redirects is None else build_opener(_FewRedirects(most_redirects)).open
    return opener(Request(url, headers={"User-Agent": "torch.hub", **headers}), timeout=_SILENCE_SECONDS)


def fetch(
    url: str,
    target: Path,
    algorithm: str,
    hash_prefix: str,
    *,
    progress: bool,
    most_bytes: float = math.inf,
    most_redirects: int | None = None,
) -> None:
    """Save `url` as `target`, which changes only if all of it came and its hash starts with `hash_prefix`."""
    from tqdm import tqdm

    digest, size = hashlib.new(algorithm, usedforsecurity=False), 0
    with draft_of(target) as draft, open_url(url, most_redirects) as response, draft.open("wb") as file:
        length = response.headers.get("Content-Length", "")
        promised = int(length) if length.isdecimal() else None
        with tqdm(desc=target.name, total=promised, disable=not progress, unit="B", unit_scale=True) as bar:
            while piece := response.read(_PIECE_BYTES):
                size += len(piece)
                if max(size, promised or 0) > most_bytes:
                    raise RuntimeError(f"{url} is larger than the limit of {most_bytes:,} bytes")
                file.write(piece)
                digest.update(piece)
                bar.update(len(piece))
        if promised not in (None, size):
            raise RuntimeError(f"{url} broke off after {size:,} of {promised:,} bytes")
        if not digest.hexdigest().startswith(hash_prefix):
            raise RuntimeError(
                f"The {algorithm.upper()} hash of {url} should start with {hash_prefix}, but is {digest.hexdigest()}"
            )


def checksum(path: Path, algorithm: str, header: bytes = b"") -> str:
    """The hash of `header` followed by the file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, header, usedforsecurity=False)).hexdigest()
