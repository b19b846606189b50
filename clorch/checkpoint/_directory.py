"""A run's directory. A checkpoint appears in it, and leaves it, by one rename."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from clorch._runtime.system.drafts import scratch_folder

_NAME = re.compile(r"([0-9]+)-step-([0-9]+)")

# A file lock belongs to the whole process, so its threads need one of their own.
_writing = threading.Lock()


class Entry(NamedTuple):
    """`number` counts the saves, so that the latest is known even after a run went back to an earlier step."""

    number: int
    step: int
    path: Path


def entries(directory: Path) -> list[Entry]:
    """The checkpoints, oldest first."""
    names = os.listdir(directory) if directory.exists() else []
    matches = filter(None, map(_NAME.fullmatch, names))
    return sorted(Entry(int(match[1]), int(match[2]), directory / match[0]) for match in matches)


@contextlib.contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Be the only writer."""
    directory.mkdir(parents=True, exist_ok=True)
    with _writing, open(directory / ".lock", "wb") as lock:
        if sys.platform != "win32":
            import fcntl

            # Unlike `flock`, this lock is not held on by workers that fork meanwhile.
            with contextlib.suppress(OSError):  # Some network file systems have no locks.
                fcntl.lockf(lock, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def adding(directory: Path, step: int) -> Iterator[Path]:
    """An empty folder, which becomes the latest checkpoint once all that is in it has reached the disk."""
    with scratch_folder(directory) as scratch:
        draft = scratch / "draft"
        draft.mkdir()
        yield draft
        for path in (*draft.rglob("*"), draft):
            _sync(path)
        number = max((entry.number for entry in entries(directory)), default=0) + 1
        draft.rename(directory / f"{number:06}-step-{step}")
        _sync(directory)


def remove(entry: Entry) -> None:
    with scratch_folder(entry.path.parent) as scratch:
        entry.path.rename(scratch / "removed")


def _sync(path: Path) -> None:
    # Some file systems cannot sync a directory.
    with contextlib.suppress(OSError) if path.is_dir() else contextlib.nullcontext():
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
