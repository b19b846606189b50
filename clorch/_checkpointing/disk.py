"""Being a folder's only writer, and making what was written last."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

# A file lock belongs to the whole process, so its threads need one of their own.
_writing = threading.Lock()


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


def sync(path: Path) -> None:
    # Some file systems cannot sync a directory.
    with contextlib.suppress(OSError) if path.is_dir() else contextlib.nullcontext():
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_all(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        sync(path)
