"""Tells one state of clorch's own code from another. Its version does not, in a checkout or between releases."""

from __future__ import annotations

import functools
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
_CODE = (".py", ".so", ".pyd")
_imported = time.time_ns()


def _files(folder: str) -> Iterator[tuple[str, int, int, int]]:
    for entry in os.scandir(folder):
        if entry.name.endswith(_CODE):
            status = entry.stat()
            yield entry.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _files(entry.path)


@functools.cache
def fingerprint() -> str | None:
    """None if a file has changed since the import, so that this process may hold either form of it."""
    try:
        files = sorted(_files(str(_PACKAGE)))
    except OSError:
        return None
    is_settled = files and max(changed for *_, changed in files) < _imported
    return hashlib.sha256(repr(files).encode()).hexdigest() if is_settled else None
