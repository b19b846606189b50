"""Recordings on disk. Importing PyTorch's database takes seconds, and a run that finds them here imports neither."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import importlib.metadata
import os
import pickle
import re
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import platformdirs

from clorch._runtime.system.drafts import draft_of
from conformance.records import Entry, Recording
from conformance.suites import SUITES

_SHARED_BY_RECORDERS = ("freezing", "oracle", "portable", "records", "snapshots", "trials")
HERE = Path(__file__).parent


def folder() -> Path:
    return Path(os.environ.get("CLORCH_CONFORMANCE_DIR") or platformdirs.user_cache_path("clorch-conformance"))


def digest(files: Iterable[Path], *packages: str) -> str:
    versions = [sys.version, *map(importlib.metadata.version, packages)]
    return hashlib.sha256(repr(versions).encode() + b"\0".join(map(Path.read_bytes, files))).hexdigest()[:16]


@functools.cache
def version(suite: str) -> str:
    modules = (suite, *SUITES[suite].sources, *_SHARED_BY_RECORDERS)
    return f"{suite}-" + digest((HERE / f"{module}.py" for module in modules), "torch", "numpy")


def file_name(*parts: object) -> str:
    """Capitals are marked, since `Tensor` and `tensor` are one file on some systems."""
    return re.sub("([A-Z])", r"+\1", "-".join(map(str, parts)))


def read(path: Path) -> Any:
    """What `write` stored, or None if the file is absent, damaged or another user's."""
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
        if not hasattr(os, "getuid") or path.stat().st_uid == os.getuid():  # Unpickling runs code.
            return pickle.loads(path.read_bytes())
    return None


def write(path: Path, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with draft_of(path) as draft, draft.open("wb") as file:
        pickle.dump(content, file)


def entries() -> list[Entry]:
    return [entry for suite in SUITES for entry in _entries_of(suite)]


def _entries_of(suite: str) -> list[Entry]:
    path = folder() / "recordings" / version(suite) / "entries"
    found: list[Entry] | None = read(path)
    if found is None:
        with warnings.catch_warnings(action="ignore"):
            found = importlib.import_module(f"conformance.{suite}").entries()
        write(path, found)
    assert found is not None
    return found


def recording(entry: Entry, dtype: str, seed: int, count: int | None) -> Recording:
    """A recording with at least the first `count` cases, or with all of them."""
    path = folder() / "recordings" / version(entry.suite) / file_name(entry.name, dtype, seed)
    found: Recording | None = read(path)
    if found is None or len(found.cases) < min(found.total, count or found.total):
        with warnings.catch_warnings(action="ignore"):
            found = importlib.import_module(f"conformance.{entry.suite}").record(entry.name, dtype, seed, count)
        write(path, found)
    assert found is not None
    return found
