"""Files that appear whole or not at all, and scratch folders that a killed process does not leave for ever.

A writer locks its folder, and the system lets go of the lock however the writer ends. Whoever next makes a scratch
folder in the same place removes those that nobody holds.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import secrets
import shutil
import socket
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

_PREFIX = ".unfinished-clorch-"
_NAME = re.compile(re.escape(_PREFIX) + r"(?P<machine>[0-9a-f]{8})-[0-9a-f]{16}")
_LOCK = ".lock"
_ATTEMPTS_TO_LOCK = 20
# Where a lock proves nothing, a folder must also have lain untouched for this long.
_IDLE_SECONDS = 3600
# A script may save a million files into one folder, so a large one is not listed for each of them.
_NAMES_LISTED_PER_SAVE = 256

_saves_until_listing: dict[Path, int] = {}


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if the block succeeds."""
    with scratch_folder(path.parent) as scratch:
        draft = scratch / "draft"
        yield draft
        draft.replace(path)


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A private folder in `parent`, or among the system's temporary files, for the length of the block."""
    parent = Path(tempfile.gettempdir()) if parent is None else parent.absolute()
    _remove_abandoned(parent)
    owner = os.getpid()
    for attempts_left in reversed(range(_ATTEMPTS_TO_LOCK)):
        folder = parent / f"{_PREFIX}{_machine()}-{secrets.token_hex(8)}"
        folder.mkdir(0o700)
        try:
            with contextlib.ExitStack() as held:
                try:
                    held.enter_context(_claimed(folder))
                except (BlockingIOError, FileNotFoundError):  # Another writer took it for abandoned before the lock.
                    if attempts_left:  # If it never works here, it fails for whoever would remove the folder too.
                        continue
                yield folder
                return
        finally:
            if os.getpid() == owner:  # A process that was forked meanwhile may end first.
                shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[bool]:
    """Hold the folder's lock, and say whether this file system has locks. Raises if another holds or has removed it."""
    descriptor = os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o600)
    try:
        has_locks = _lock(descriptor)
        if has_locks and not os.path.samestat(os.fstat(descriptor), os.stat(folder / _LOCK)):
            raise FileNotFoundError(f"The lock of {folder} was removed")
        yield has_locks
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Unlike `lockf`, this also keeps threads apart.
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _remove_abandoned(parent: Path) -> None:
    if remaining := _saves_until_listing.pop(parent, 0):
        _saves_until_listing[parent] = remaining - 1
        return
    try:
        names = os.listdir(parent)
    except OSError:
        return
    if len(names) > _NAMES_LISTED_PER_SAVE:
        _saves_until_listing[parent] = len(names) // _NAMES_LISTED_PER_SAVE
    for match in filter(None, map(_NAME.fullmatch, names)):
        with contextlib.suppress(OSError):  # It is in use, is another user's, or has just gone.
            _remove_if_abandoned(parent / match[0], is_from_here=match["machine"] == _machine())


def _remove_if_abandoned(folder: Path, is_from_here: bool) -> None:
    """Network file systems are often mounted with locks that each machine keeps to itself, or with none."""
    if folder.is_symlink():
        return
    last_change = max(path.lstat().st_mtime for path in (folder, *folder.rglob("*")))
    with _claimed(folder) as has_locks:
        if not (has_locks and is_from_here) and time.time() - last_change < _IDLE_SECONDS:
            return
        shutil.rmtree(folder, ignore_errors=True)
    folder.rmdir()  # NFS keeps the lock's file in it for as long as that is open.


@functools.cache
def _machine() -> str:
    """Names the system that keeps the locks. Containers share it, and two machines may share a host name."""
    try:
        identity = Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        identity = os.fsencode(socket.gethostname())
    return f"{zlib.crc32(identity):08x}"
