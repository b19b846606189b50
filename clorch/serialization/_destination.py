"""Opens the path that `save` writes to, so that a save that fails leaves the old file as it was."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from clorch._runtime.system.drafts import scratch_folder

_Path = str | os.PathLike[str]
# How a rename fails over a file that is mounted on its own, is another user's, or lies in an object store.
_CANNOT_RENAME = (errno.EBUSY, errno.EXDEV, errno.EACCES, errno.EPERM, errno.ENOSYS, errno.ENOTSUP)


@contextlib.contextmanager
def replacing(path: _Path) -> Iterator[IO[bytes]]:
    """A file whose contents become those of `path` once they are complete."""
    target = Path(os.path.realpath(path))
    old = os.stat(path) if os.path.exists(path) else None
    if old is None and not os.path.isdir(target.parent):
        raise RuntimeError(f"Parent directory {os.path.dirname(path) or target.parent} does not exist.")
    if old is not None and not os.access(path, os.W_OK):
        raise RuntimeError(f"File {os.fspath(path)} cannot be opened: it is read-only")
    with contextlib.ExitStack() as stack:
        # A pipe, a device and a file with no name or in a closed folder have no place for a draft beside them.
        if old is not None and not (stat.S_ISREG(old.st_mode) and old.st_nlink and os.access(target.parent, os.W_OK)):
            with _opening(path):
                file = stack.enter_context(open(path, "wb"))
            yield file
            return
        with _opening(path):
            draft = stack.enter_context(scratch_folder(target.parent)) / "draft"
            file = stack.enter_context(open(draft, "wb"))
        yield file
        _close_synced(file)
        if (old is not None and _must_stay_the_same_file(old)) or not _renamed(draft, target):
            with open(draft, "rb") as source, open(path, "wb") as file:
                shutil.copyfileobj(source, file)
                _close_synced(file)


@contextlib.contextmanager
def _opening(path: _Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RuntimeError(f"File {os.fspath(path)} cannot be opened: {error.strerror}") from error


def _close_synced(file: IO[bytes]) -> None:
    with file:
        file.flush()
        os.fsync(file.fileno())


def _renamed(draft: Path, target: Path) -> bool:
    with contextlib.suppress(OSError):  # There may be no old file, or no modes on this file system.
        shutil.copymode(target, draft)
    try:
        draft.replace(target)
    except OSError as error:
        if error.errno not in _CANNOT_RENAME:
            raise
        return False
    return True


def _must_stay_the_same_file(old: os.stat_result) -> bool:
    """A rename would leave other links and open handles with the old contents.

    An empty file was most likely made to receive the save, as by `tempfile`, and another process may hold it open.
    """
    return old.st_nlink > 1 or old.st_size == 0 or _is_open_for_writing(old)


def _is_open_for_writing(status: os.stat_result) -> bool:
    """Handles for reading do not count: a mapped checkpoint has one, and its tensors must keep their values."""
    if sys.platform == "win32" or not os.path.isdir("/dev/fd"):
        return False
    import fcntl

    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # It has been closed since.
            if os.path.samestat(os.fstat(descriptor), status) and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE:
                return True
    return False
